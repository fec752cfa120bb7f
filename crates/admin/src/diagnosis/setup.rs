//! Findings about members whose settings make the group skip or repeat messages.

use std::collections::BTreeMap;

use gantry_model::diagnosis::{Conflict, ConflictKind, Member, conflicts};

use super::finding::{Finding, FindingKind, Severity, first_few, members_text};

pub fn findings(members: &[Member]) -> Vec<Finding> {
    conflicts(members).iter().map(|conflict| explain(conflict, members)).collect()
}

fn explain(conflict: &Conflict, members: &[Member]) -> Finding {
    let subject = &*conflict.subject;
    // Members that say the same share a line, so that the one which differs is not lost among them.
    let evidence = |says: &dyn Fn(&Member) -> Option<String>| {
        let mut camps = BTreeMap::<_, Vec<_>>::new();
        members.iter().for_each(|it| says(it).into_iter().for_each(|fact| camps.entry(fact).or_default().push(it)));
        first_few(camps.into_iter().map(|(fact, camp)| format!("{fact}: {}.", members_text(&camp))))
    };
    let critical =
        |kind, evidence, remedy| Finding::new(kind, Severity::Critical, conflict.summary(), evidence, remedy);
    match conflict.kind {
        ConflictKind::DifferentFilters => critical(
            FindingKind::DifferentFilters,
            evidence(&|member| member.subscriptions.get(subject).map(|filter| format!("The filter {filter:?}"))),
            "Give all members the same filter, or give each filter a consumer group of its own. To get the skipped \
             messages, reset the offsets to before the members differed.",
        )
        .about(subject),
        ConflictKind::DifferentTopics => critical(
            FindingKind::DifferentTopics,
            evidence(&|member| {
                let verb = if member.subscriptions.contains_key(subject) { "Subscribed" } else { "Not subscribed" };
                member.shares_queues().then(|| format!("{verb} to {subject}"))
            }),
            "Subscribe all members to the same topics, or give each set of topics a consumer group of its own.",
        )
        .about(subject),
        ConflictKind::DuplicateClientId => critical(
            FindingKind::DuplicateClientId,
            evidence(&|member| (member.client_id == subject).then(|| "Connected and in use at once".into())),
            "Give each consumer an instance name of its own, such as its pod's name, or stop setting one. While they \
             share an id, other queues may also go unread.",
        ),
        ConflictKind::MixedModes => critical(
            FindingKind::MixedModes,
            evidence(&|member| match member.broadcasts {
                true => Some("Broadcasting".into()),
                false => member.shares_queues().then(|| "Clustering".into()),
            }),
            "Give the broadcasting consumers a consumer group of their own.",
        ),
        ConflictKind::NamespaceIgnored => {
            // Members of several namespaces are known to take each other's messages. Of producers nothing is known.
            let is_mixed = members.iter().any(|member| member.namespace != subject && member.topics().next().is_some());
            Finding::new(
                FindingKind::NamespaceIgnored,
                if is_mixed { Severity::Critical } else { Severity::Warning },
                conflict.summary(),
                evidence(&|member| match &*member.namespace {
                    "" => member.topics().next().map(|_| "No namespace".into()),
                    namespace => Some(format!("The namespace {namespace:?}")),
                }),
                "Remove namespaceV2, or the gRPC client's namespace, and put the name in front of the topics and \
                 groups instead, for producers too. The older setNamespace does that in the client.",
            )
        }
    }
}
