//! The state of each broker group's archive, and of a restore from one.

use gantry_model::archive::{ArchiveReport, Backup, Restore};
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Serialize;

use super::input::Nothing;
use crate::failure::Result;
use crate::html::format::{relative, size, time};
use crate::html::layout::{Page, Section};
use crate::html::widgets::*;
use crate::routes::Routes;
use crate::visit::Visit;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Archive {
    /// Those that have an archive, or a source that they are or were restored from.
    broker_groups: Vec<GroupArchive>,
}

#[derive(Serialize, JsonSchema)]
struct GroupArchive {
    name: String,
    #[serde(flatten)]
    report: ArchiveReport,
}

pub fn add(routes: &mut Routes) {
    routes.view("/archive", "Each broker group's archive, and its restore", fetch, draw);
}

async fn fetch(visit: &Visit, _: &Nothing) -> Result<Archive> {
    let groups = visit.broker_groups.iter().filter(|group| group.archive != ArchiveReport::default());
    let groups = groups.map(|it| GroupArchive { name: it.routed.broker_name.clone(), report: it.archive.clone() });
    Ok(Archive { broker_groups: groups.collect() })
}

fn draw(visit: &Visit, _: &Nothing, archive: &Archive) -> Page {
    let advice = html! {
        @if visit.is_all_down() {
            "Members answer only once they serve. The status of the RocketCluster, or the output of "
            code { "gantry up" } ", shows how far a restore or a standby has come."
        } @else {
            "With " code { "spec.archive" } ", brokers copy their log to object storage. Messages then outlive the "
            "disks, and a cluster can be restored to any moment."
        }
    };
    let content = html! {
        @if archive.broker_groups.is_empty() { div.card { (empty("No broker group reports an archive", advice)) } }
        div.columns { @for group in &archive.broker_groups { (group_card(group)) } }
    };
    Section::ARCHIVE.page(content).refreshable()
}

fn group_card(GroupArchive { name, report }: &GroupArchive) -> Markup {
    let (backup, restore) = (report.backup.as_ref(), report.restore.as_ref());
    let problem = backup.and_then(|it| it.problem.as_ref()).or(restore.and_then(|it| it.problem.as_ref()));
    let state = match (backup, restore) {
        _ if problem.is_some() => badge(Tone::Bad, "In trouble"),
        (_, Some(Restore { caught_up_at: Some(_), .. })) => badge(Tone::Info, "Standby"),
        (_, Some(_)) => badge(Tone::Info, "Restoring"),
        (Some(Backup { is_complete: true, .. }), _) => badge(Tone::Good, "Complete"),
        (Some(_), _) => badge(Tone::Good, "Archiving"),
        (None, None) => badge(Tone::Plain, "No archive"),
    };
    let mut lines = Vec::from_iter(problem.map(|problem| ("Problem", html! { span.alert.bad { (problem.message) } })));
    if let Some(Backup { restorable, unarchived_bytes, .. }) = backup {
        lines.extend([
            ("Oldest restorable moment", or_dash(restorable.map(|(oldest, _)| time(oldest)))),
            (
                "Newest restorable moment",
                or_dash(restorable.map(|(_, newest)| html! { (time(newest)) ", " (relative(newest)) })),
            ),
            ("Not yet archived", html! { (size(*unarchived_bytes)) }),
        ]);
    }
    if let Some(restore) = restore {
        lines.extend([
            ("Copied from the source", html! { (restore.percent()) "% of " (size(restore.total_bytes)) }),
            ("Moment reached", or_dash(restore.reached.map(time))),
            ("Last caught up", or_dash(restore.caught_up_at.map(relative))),
        ]);
    }
    lines.extend(report.restored.map(|outcome| ("Restored up to", or_dash(outcome.reached.map(time)))));
    lines.extend(
        report.needs_source.then(|| ("Source", html! { "Some older messages are only in the source's archive." })),
    );
    lines.extend(report.is_read_only.then(|| ("Sends", html! { "Refused, since the cluster is read-only." })));
    card_with(name, state, facts(lines))
}
