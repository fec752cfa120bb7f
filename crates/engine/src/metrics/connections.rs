//! The producers and consumers that are connected, by what their libraries say of themselves.

use std::collections::BTreeMap;

use gantry_metrics::{Metric, Page};

use super::labels::is_system;
use crate::groups::{Client, Directory, Groups};
use crate::session::Library;
use crate::stats::{OTHER, keep_largest};

const PRODUCERS: Metric = Metric::gauge("rocketmq_producer_connections", "Connections that name a producer group.");
const CONSUMERS: Metric = Metric::gauge("rocketmq_consumer_connections", "Connections of a group's consumers.");

pub fn write(clients: &Directory, groups: &Groups, limit: usize, page: &mut Page) {
    for ([protocol, language, version], count) in tally(clients.all_producers().iter().map(library), limit) {
        page.put(PRODUCERS, &[("language", &language), ("version", &version), ("protocol_type", &protocol)], count);
    }

    let attendance = groups.read(|roster| roster.attendance());
    let consumers = attendance.iter().flat_map(|(group, is_pushed, connections)| {
        connections.iter().filter_map(|&connection| clients.on(connection)).map(move |client| {
            let [protocol, language, version] = library(&client);
            [group.clone(), if *is_pushed { "push" } else { "pull" }.to_owned(), protocol, language, version]
        })
    });
    for ([group, mode, protocol, language, version], count) in tally(consumers, limit) {
        let labels = [
            ("consumer_group", &*group),
            ("consume_mode", &mode),
            ("is_system", is_system("", &group)),
            ("language", &language),
            ("version", &version),
            ("protocol_type", &protocol),
        ];
        page.put(CONSUMERS, &labels, count);
    }
}

/// How often each of the `limit` most frequent sets of labels occurs, and how often all others do.
fn tally<const N: usize>(all: impl Iterator<Item = [String; N]>, limit: usize) -> Vec<([String; N], u64)> {
    let mut counts = BTreeMap::<_, u64>::new();
    all.for_each(|labels| *counts.entry(labels).or_default() += 1);
    let mut rows: Vec<_> = counts.into_iter().collect();
    let rest: u64 = keep_largest(&mut rows, limit, |(_, count)| *count).iter().map(|(_, count)| count).sum();
    rows.extend((rest > 0).then(|| ([OTHER; N].map(str::to_owned), rest)));
    rows
}

fn library(client: &Client) -> [String; 3] {
    let Library { protocol, language, version } = client.library;
    [protocol.into(), language.to_ascii_lowercase(), version_name(version)]
}

/// Apache numbers a snapshot and a release for each version from 4.0.0 to 5.9.9.
fn version_name(number: i32) -> String {
    const FIRST: i32 = 212;
    if !(FIRST..FIRST + 400).contains(&number) {
        return "other".into();
    }
    let (digits, suffix) = (400 + (number - FIRST) / 2, if (number - FIRST) % 2 == 0 { "_snapshot" } else { "" });
    format!("v{}_{}_{}{suffix}", digits / 100, digits / 10 % 10, digits % 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_has_apaches_name_or_none() {
        let names = [401, 479, 412, i32::MIN, 612].map(version_name);
        assert_eq!(names, ["v4_9_4", "v5_3_3", "v5_0_0_snapshot", "other", "other"]);
    }

    #[test]
    fn the_rarest_labels_are_summed() {
        let rows = tally(["a", "b", "c", "b"].into_iter().map(|label| [label.to_owned()]), 1);
        assert_eq!(rows, [(["b".to_owned()], 2), ([OTHER.to_owned()], 2)]);
    }
}
