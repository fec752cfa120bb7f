//! What to do about an error, in terms of flags and commands.

use anyhow::anyhow;
use gantry_admin::{Error, is_denial};
use gantry_protocol::code::response;

use crate::output::error_line;

pub fn with_hint(error: anyhow::Error) -> anyhow::Error {
    let hint = error.chain().find_map(|cause| match cause.downcast_ref::<Error>() {
        Some(error) => hint(error.root()),
        None => denial_hint(&cause.downcast_ref().filter(|cause| is_denial(cause))?.to_string()).map(Into::into),
    });
    match hint {
        Some(hint) => anyhow!("{}; {hint}", error_line(&error)),
        None => error,
    }
}

fn hint(error: &Error) -> Option<String> {
    Some(match error {
        denial if denial.is_denial() => denial_hint(&denial.to_string())?.into(),
        Error::NoNameServer { uses_tunnel: true, .. } => {
            "check that the name servers' pods run, that you may create pods/portforward, and any --tls-cert".into()
        }
        Error::NoNameServer { uses_tls: true, .. } => {
            "check -n or NAMESRV_ADDR, that the cluster has TLS, and that it trusts any --tls-cert".into()
        }
        Error::NoNameServer { .. } => {
            "start a cluster with `gantry up`, or name one with -n, NAMESRV_ADDR or --cluster".into()
        }
        Error::UntrustedNameServer(_) => "check --tls-ca and --tls-server-name".into(),
        Error::BrokerGroupNeeded { .. } => "name one of these with --broker".into(),
        Error::NoSuchTopic(_) => "`gantry topic list` shows those there are".into(),
        Error::TopicNotCreated(topic) => format!("run `gantry topic create {topic}`"),
        Error::NotWritable(_) => "see `gantry status`".into(),
        Error::TooFewReadQueues { .. } => "raise --queues too".into(),
        Error::QueueInUse { goal, .. } => format!(
            "stop sends to it with `--write-queues {goal}`, wait until no group lags, and repeat this; --force gives \
             the messages up"
        ),
        Error::NoSuchConsumerGroup(_) => "`gantry group list` shows those there are".into(),
        Error::MistypedConsumerGroup { group, .. } => {
            format!("`gantry group list` shows those there are, and `gantry group create {group}` adds this one")
        }
        Error::Client(refusal) if refusal.code() == Some(response::GROUP_NOT_EXIST) => {
            "`gantry group create` adds a consumer group".into()
        }
        Error::NoTopicsKnown(group) => format!("name one, as in `gantry group reset {group} TOPIC`"),
        Error::ConsumerGroupExists { group, .. } => format!("change them with `gantry group update {group}`"),
        Error::TopicHasType { topic, .. } => format!("change it with `gantry topic update {topic}`"),
        Error::ConsumersOnline(group) => format!("stop those in `gantry group members {group}`"),
        Error::HasDeadLetters(group) => {
            format!("see `gantry group dead-letters {group}`, or delete them too with --force")
        }
        Error::NoSuchDeadLetter { group, .. } => format!("see `gantry group dead-letters {group} --all`"),
        Error::SwitchoverUnconfirmed { group, .. } => format!("`gantry status` shows whether {group} switched over"),
        _ => return None,
    })
}

/// One code stands for every denial, even for a topic that is closed to sends, so only the words tell them apart.
fn denial_hint(remark: &str) -> Option<&'static str> {
    const CHECK_KEY: &str = "check --access-key and the secret key";
    const HINTS: [(&str, &str); 7] = [
        (" lacks the ", "give the user that right, or use another key"),
        ("another secret key", CHECK_KEY),
        ("AccessKey", "give one with --access-key, and its secret key in GANTRY_SECRET_KEY or --secret-key-file"),
        ("client certificate", "give one with --tls-cert and --tls-key"),
        ("has no certificate", "check that the cluster has TLS, or leave out --tls-ca and --tls-insecure"),
        ("only TLS", "give its authority with --tls-ca, or use --tls-insecure"),
        // Apache's words.
        ("signature", CHECK_KEY),
    ];
    HINTS.iter().find(|(words, _)| remark.contains(words)).map(|(_, hint)| *hint)
}
