//! Writes what has been counted, without the topics and groups that have been deleted since.

use std::collections::HashSet;

use gantry_metrics::{Metric, Page};
use gantry_store::Reader;

use super::labels::is_system;
use crate::stats::{Correction, Counters, RefusalCause, Series, Stats};

const MESSAGES_IN: Metric = Metric::counter("rocketmq_messages_in_total", "Messages that were sent and acknowledged.");
const BYTES_IN: Metric = Metric::counter("rocketmq_throughput_in_total", "Bytes of those messages, as stored.");
const SIZES: Metric = Metric::histogram("rocketmq_message_size", "Sizes of acknowledged messages, in bytes as stored.");
const MESSAGES_OUT: Metric = Metric::counter("rocketmq_messages_out_total", "Messages handed to consumers.");
const BYTES_OUT: Metric = Metric::counter("rocketmq_throughput_out_total", "Bytes handed to consumers.");
const DEAD_LETTERS: Metric =
    Metric::counter("rocketmq_send_to_dlq_messages_total", "Messages that became dead letters.");
const COMMITS: Metric = Metric::counter("rocketmq_commit_messages_total", "Transactions that producers committed.");
const ROLLBACKS: Metric =
    Metric::counter("rocketmq_rollback_messages_total", "Transactions that producers rolled back.");

const REFUSALS: Metric = Metric::counter("gantry_broker_refusals_total", "Requests that were refused, by cause.");
const CORRECTIONS: Metric =
    Metric::counter("gantry_broker_offset_corrections_total", "Consumers' offsets that were outside their queues.");
const ACK_WAIT: Metric =
    Metric::histogram("gantry_broker_ack_wait_seconds", "From appending a send to having it flushed and replicated.");
const SYNC: Metric = Metric::histogram("gantry_broker_sync_duration_seconds", "How long a sync of the log took.");

/// A copy of the counters, so that no request waits while a page is written. It asks the catalog what is gone, since a
/// slave learns of a deletion only through its log. `groups` are those of the last call, and then of this one.
pub fn current(stats: &Stats, reader: &Reader, groups: &mut HashSet<String>) -> Counters {
    let mut copy = stats.counters().clone();
    let names = reader.snapshot().groups().map(|group| group.group_name.clone()).collect();
    let earlier = std::mem::replace(groups, names);
    let has_topic = |topic: &str, _: &str| reader.catalog().topic(topic).is_some();
    // A reader need not ever become a group. The statistics keep such a one for as long as it reads.
    let is_guest = |topic: &str, group: &str| !earlier.contains(group) && stats.served().of(topic, group).is_some();
    let has_both =
        |topic: &str, group: &str| has_topic(topic, group) && (groups.contains(group) || is_guest(topic, group));
    prune(stats, &mut copy, |counters| &mut counters.messages_in, has_topic);
    prune(stats, &mut copy, |counters| &mut counters.messages_out, has_both);
    prune(stats, &mut copy, |counters| &mut counters.dead_letters, has_both);
    prune(stats, &mut copy, |counters| &mut counters.commits, has_topic);
    prune(stats, &mut copy, |counters| &mut counters.rollbacks, has_topic);
    copy
}

fn prune<V: Default>(
    stats: &Stats,
    copy: &mut Counters,
    table: fn(&mut Counters) -> &mut Series<V>,
    exists: impl Fn(&str, &str) -> bool,
) {
    let gone = table(copy).named().filter(|(topic, label, _)| !exists(topic, label));
    let gone: Vec<_> = gone.map(|(topic, label, _)| (topic.to_owned(), label.to_owned())).collect();
    for (topic, label) in gone {
        table(copy).remove(&topic, &label);
        table(&mut stats.counters()).remove(&topic, &label);
    }
}

pub fn write_own(counters: &Counters, page: &mut Page) {
    for (cause, count) in RefusalCause::LABELS.iter().zip(counters.refusals) {
        page.put(REFUSALS, &[("cause", cause)], count);
    }
    for (cause, count) in Correction::LABELS.iter().zip(counters.corrections) {
        page.put(CORRECTIONS, &[("cause", cause)], count);
    }
    page.put_histogram(ACK_WAIT, &[], &counters.ack_waits);
    page.put_histogram(SYNC, &[], &counters.syncs);
}

/// `readers` are the topics and groups that may come to have dead letters.
pub fn write_apaches(counters: &Counters, readers: &[(&str, &str)], page: &mut Page) {
    for (topic, kind, counted) in counters.messages_in.all() {
        let labels = [("topic", topic), ("message_type", kind), ("is_system", is_system(topic, ""))];
        page.put(MESSAGES_IN, &labels, counted.sizes.count());
        page.put(BYTES_IN, &labels, counted.bytes);
        page.put_histogram(SIZES, &labels, &counted.sizes);
    }
    let of_reader =
        |topic, group| [("topic", topic), ("consumer_group", group), ("is_system", is_system(topic, group))];
    for (topic, group, output) in counters.messages_out.all() {
        page.put(MESSAGES_OUT, &of_reader(topic, group), output.messages);
        page.put(BYTES_OUT, &of_reader(topic, group), output.bytes);
    }
    let dead_letters = counters.dead_letters.clone().with_zeros(readers);
    for (topic, group, count) in dead_letters.all() {
        page.put(DEAD_LETTERS, &of_reader(topic, group), *count);
    }
    for (metric, table) in [(COMMITS, &counters.commits), (ROLLBACKS, &counters.rollbacks)] {
        table.all().for_each(|(topic, _, count)| page.put(metric, &[("topic", topic)], *count));
    }
}
