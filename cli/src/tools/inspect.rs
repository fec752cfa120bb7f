//! `gantry store verify`, `dump` and `repair`, which work on the store of a broker that is not running.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use gantry_admin::message::MessageView;
use gantry_model::LogOffset;
use gantry_store::Options;
use gantry_store::inspect::{self, Damage, Dumped, Inspection, Loss};
use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::message::{body_text, tag_text};
use super::time::time_text;
use crate::output::{BYTES_LEFT, Output, printable, progress_bar};

#[derive(Args)]
pub struct StoreArgs {
    /// The member's storePathRootDir
    store: PathBuf,
    /// Its storePathCommitLog, if that is set
    #[arg(long, value_name = "DIR")]
    commit_log: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct DumpArgs {
    #[command(flatten)]
    store: StoreArgs,
    /// Begin at this log offset
    #[arg(long, value_name = "OFFSET", default_value_t = 0)]
    from: u64,
    /// End before this log offset
    #[arg(long, value_name = "OFFSET")]
    to: Option<u64>,
    /// Only this topic's messages, and any damage
    #[arg(long)]
    topic: Option<String>,
}

#[derive(Args)]
pub struct RepairArgs {
    #[command(flatten)]
    store: StoreArgs,
    /// Give up the messages in damaged parts of the log. A member with a peer repairs itself without this
    #[arg(long)]
    accept_data_loss: bool,
}

impl StoreArgs {
    fn options(&self) -> Options {
        Options { commit_log_dir: self.commit_log.clone(), ..Options::new(&self.store) }
    }
}

pub fn verify(args: &StoreArgs) -> Result<()> {
    let report = with_progress(|progress| inspect::verify(&args.options(), progress))?;
    args.output.show(&report, || describe(&report).join("\n"))?;
    ensure!(
        report.damage.is_empty(),
        "the log is damaged. A member with a peer repairs itself when started; otherwise restore the file from a \
         copy, or run `gantry store repair` with --accept-data-loss"
    );
    ensure!(report.problems.is_empty(), "the store has problems, which `gantry store repair` puts right");
    Ok(())
}

pub fn repair(RepairArgs { store, accept_data_loss }: &RepairArgs) -> Result<()> {
    let loss = if *accept_data_loss { Loss::Accept } else { Loss::Refuse };
    let repaired = with_progress(|progress| inspect::repair(&store.options(), loss, progress))?;
    store.output.show(&repaired, || {
        let mut lines = describe(&repaired.found);
        lines.extend(
            repaired.set_aside.iter().map(|dir| format!("Gave up the damage, and kept it in {}.", dir.display())),
        );
        lines.extend(repaired.done.then(|| "Rebuilt everything that follows from the log.".to_owned()));
        lines.join("\n")
    })?;
    ensure!(
        repaired.done,
        "nothing was changed, since the log is damaged. A member with a peer repairs itself when started; to give \
         the damaged part up instead, add --accept-data-loss"
    );
    Ok(())
}

pub fn dump(DumpArgs { store, from, to, topic }: &DumpArgs) -> Result<()> {
    let (dump, output) = (inspect::dump(&store.options())?, store.output);
    let whole = dump.span();
    // On one terminal, the lines themselves show the progress.
    let bar = if std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        ProgressBar::hidden()
    } else {
        progress_bar(None, BYTES_LEFT)
    };
    bar.set_length(whole.end - whole.start);
    output.heading(&row("OFFSET", "SIZE", "KIND", "CONTENT"))?;
    let mut damaged = 0;
    dump.for_each(LogOffset(*from)..LogOffset(to.unwrap_or(u64::MAX)), |span, item| {
        bar.set_position(span.end - whole.start);
        damaged += u64::from(matches!(item, Dumped::Damage(_)));
        let is_wanted = match (&item, topic) {
            (Dumped::Damage(_), _) | (_, None) => true,
            (item, Some(topic)) => matches!(item, Dumped::Message(record) if record.topic == topic),
        };
        if is_wanted { print_item(output, span, item) } else { Ok(()) }
    })?;
    ensure!(damaged == 0, "parts of the log cannot be read: {damaged}");
    Ok(())
}

fn print_item(output: Output, span: Range<LogOffset>, item: Dumped) -> Result<()> {
    let (kind, content, text) = match item {
        Dumped::Message(record) => {
            let message = MessageView::new(&record, None);
            let place = format!("{}/{}/{}", printable(record.topic), record.queue_id, record.queue_offset);
            let text =
                format!("{place} {} {} {}", time_text(record.store_timestamp), tag_text(&message), body_text(&message));
            ("message", serde_json::to_value(&message)?, text)
        }
        Dumped::Change(json) => ("change", serde_json::from_slice(json)?, printable(&String::from_utf8_lossy(json))),
        Dumped::Damage(reason) => ("damage", json!(reason), reason),
        Dumped::Other(kind) => (kind, Value::Null, String::new()),
        _ => ("unknown", Value::Null, String::new()),
    };
    let size = span.end - span.start;
    output.show(&json!({"offset": span.start, "size": size, "kind": kind, "content": content}), || {
        row(&span.start.to_string(), &size.to_string(), kind, &text)
    })
}

fn row(offset: &str, size: &str, kind: &str, content: &str) -> String {
    format!("{offset:>14} {size:>10}  {kind:<11}  {content}").trim_end().to_owned()
}

fn describe(report: &Inspection) -> Vec<String> {
    let Inspection { start, end, messages, topics, groups, pending_timers, open_transactions, .. } = report;
    let stop = if report.stopped_cleanly { "stopped cleanly" } else { "not stopped cleanly" };
    let mut lines = vec![
        format!("Log offsets {start}..{end}, {stop}."),
        format!(
            "Messages: {messages}, topics: {topics}, groups: {groups}, delayed: {pending_timers}, open transactions: \
             {open_transactions}."
        ),
    ];
    if report.needs_import {
        lines.push("Apache RocketMQ's broker used this store last. Gantry's will import it when started.".into());
    }
    lines.extend(report.problems.iter().map(|problem| format!("Problem: {}.", printable(problem))));
    lines.extend(report.damage.iter().flat_map(|damage| describe_damage(damage, report.log_file_size)));
    if report.problems.is_empty() && report.damage.is_empty() {
        lines.push("Nothing is wrong.".into());
    }
    lines
}

fn describe_damage(damage: &Damage, file_size: u64) -> impl Iterator<Item = String> {
    let Damage { file, start, end, reason, .. } = damage;
    let heading =
        format!("Damage: {} at byte {} (log offsets {start}..{end}): {reason}.", file.display(), *start % file_size);
    let lost = damage.lost.iter().map(|lost| {
        format!(
            "  Lost: topic {}, queue {}, offsets {} to {}",
            printable(&lost.topic),
            lost.queue,
            lost.from,
            lost.to - 1
        )
    });
    [heading].into_iter().chain(lost)
}

fn with_progress<T>(work: impl FnOnce(&mut dyn FnMut(u64, u64)) -> T) -> T {
    let bar = progress_bar(None, BYTES_LEFT);
    work(&mut |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    })
}
