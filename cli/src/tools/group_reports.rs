//! What `gantry group` prints about lag, members and findings.

use gantry_admin::consumer_group::ProgressReport;
use gantry_admin::diagnosis::{Diagnosis, Finding, Member, Members};
use gantry_admin::time::age_text;
use gantry_admin::waiting::{Counts, WaitingKind};
use gantry_model::names::RETRY_PREFIX;
use serde::Serialize;

use crate::output::{printable, table};

pub fn diagnosis_text(
    Diagnosis { group, lag, waiting_retries, dead_letters, members, findings, gaps }: &Diagnosis,
) -> String {
    let figures = format!(
        "Members: {}. Lag: {lag}. Waiting for a retry: {waiting_retries}. Dead letters: {dead_letters}.",
        members.len()
    );
    let verdict = match gaps.is_empty() {
        true => format!("Nothing is wrong with {group}."),
        false => format!("Nothing is wrong with {group} in what could be looked at."),
    };
    let findings = findings.iter().map(finding_text).chain(findings.is_empty().then_some(verdict));
    paragraphs([figures].into_iter().chain(findings), gaps)
}

fn finding_text(Finding { severity, summary, evidence, remedy, .. }: &Finding) -> String {
    let facts: String = evidence.iter().map(|fact| format!("  - {}\n", printable(fact))).collect();
    format!("{}: {}\n{facts}  Remedy: {}", severity.name().to_uppercase(), printable(summary), printable(remedy))
}

/// With a last one on what is missing, if anything is.
pub fn paragraphs(parts: impl IntoIterator<Item = String>, gaps: &[String]) -> String {
    let gaps = Vec::from_iter(gaps.iter().map(|gap| printable(gap))).join("\n");
    Vec::from_iter(parts.into_iter().chain([gaps]).filter(|part| !part.is_empty())).join("\n\n")
}

pub fn members_text(online: &Members) -> String {
    if online.members.is_empty() {
        return paragraphs([format!("No consumer of {} is online.", online.group)], &online.gaps);
    }
    let rows = online.members.iter().map(|member| {
        let Member { client_id, client_addr, language, namespace, .. } = member.clone();
        let mode = match member {
            Member { broadcasts: true, .. } => "BROADCASTING",
            Member { only_pops: true, .. } => "POP",
            _ => "CLUSTERING",
        };
        let filter = |topic| format!("{topic}: {}", member.subscriptions[topic]);
        let filters = Vec::from_iter(member.topics().map(filter)).join("; ");
        let queues = member.queues.iter().filter(|queue| !queue.topic.starts_with(RETRY_PREFIX)).count();
        let queues = if queues == 0 { String::new() } else { queues.to_string() };
        [client_id, client_addr, language, mode.into(), queues, namespace, filters]
    });
    let members = table(["CLIENT", "ADDRESS", "LANGUAGE", "MODE", "QUEUES", "NAMESPACE", "OWN FILTERS"], rows);
    let filters = online.subscriptions.iter().map(|(topic, filter)| [topic.clone(), filter.clone()]);
    let warnings = online.findings().into_iter().map(|finding| format!("Warning: {}", printable(&finding.summary)));
    paragraphs([members, table(["TOPIC", "FILTER"], filters), Vec::from_iter(warnings).join("\n")], &online.gaps)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    #[serde(flatten)]
    report: ProgressReport,
    /// `None` if some broker could not count them.
    waiting_retries: Option<u64>,
}

impl Progress {
    pub fn new(report: ProgressReport, waiting: &Counts) -> Self {
        Self { report, waiting_retries: waiting.gaps.is_empty().then(|| waiting.total(WaitingKind::Retry)) }
    }

    pub fn text(&self) -> String {
        progress_text(&self.report, self.waiting_retries)
    }
}

fn progress_text(progress: &ProgressReport, retrying: Option<u64>) -> String {
    if progress.queues.is_empty() {
        return format!("{} has no offsets on the brokers. Broadcasting consumers keep their own.", progress.group);
    }
    let rows = progress.queues.iter().map(|queue| {
        let [id, offset, end, lag, in_flight] =
            [queue.queue_id.into(), queue.offset, queue.max_offset, queue.lag, queue.in_flight]
                .map(|number| number.to_string());
        let oldest = age_text(queue.waiting_since);
        [queue.topic.clone(), queue.broker_name.clone(), id, offset, end, lag, in_flight, oldest]
    });
    let table = table(["TOPIC", "BROKER", "QUEUE", "OFFSET", "END", "LAG", "IN FLIGHT", "OLDEST"], rows);
    let missed = match progress.queues.iter().map(|queue| queue.missed).sum() {
        0_u64 => String::new(),
        missed => format!(" Expired before they were consumed: {missed}."),
    };
    let retrying = match retrying {
        Some(0) => String::new(),
        Some(count) => format!(
            "\nFailed, and waiting for a retry outside the lag: {count}. See `gantry group diagnose {}`.",
            progress.group
        ),
        None => "\nMessages that wait for a retry are outside the lag, and could not be counted.".into(),
    };
    format!(
        "{table}\n\nLag: {}. Pulled in the last minute: {:.1}/s.{missed}{retrying}",
        progress.lag, progress.messages_per_second
    )
}
