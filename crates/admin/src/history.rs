//! The recent rates and lag of the cluster, a topic or a consumer group, which the brokers keep in memory.

use std::collections::BTreeMap;

pub use gantry_model::listing::{Point, Subject};
use schemars::JsonSchema;
use serde::Serialize;

use crate::cluster::Cluster;
use crate::error::Result;
use crate::partial::{Missing, ask_each};
use crate::status::routed_groups;

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// Oldest first, 10 s apart, and for at most 30 minutes. A very busy broker leaves gaps.
    pub points: Vec<Point>,
    pub missing: Vec<Missing>,
}

/// The whole cluster's needs the admin right.
pub async fn of(cluster: &Cluster, subject: &Subject) -> Result<History> {
    let groups = routed_groups(cluster).await?;
    let answers = ask_each(cluster, &groups, async |client| client.history(subject).await).await?;
    Ok(History { points: sum(answers.given.into_iter().map(|(_, points)| points)), missing: answers.missing })
}

/// Keeps only the times that all have, since a part of a sum would look like a fall.
fn sum(all: impl IntoIterator<Item = Vec<Point>>) -> Vec<Point> {
    let add = |sums: Vec<Point>, more: Vec<Point>| {
        let more: BTreeMap<_, _> = more.into_iter().map(|point| (point.at, point)).collect();
        let add = |sum: Point| {
            let more = more.get(&sum.at)?;
            Some(Point {
                at: sum.at,
                in_per_second: sum.in_per_second + more.in_per_second,
                out_per_second: sum.out_per_second.zip(more.out_per_second).map(|(one, other)| one + other),
                lag: sum.lag.zip(more.lag).map(|(one, other)| one + other),
            })
        };
        sums.into_iter().filter_map(add).collect()
    };
    all.into_iter().reduce(add).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_one_broker_group_does_not_know_is_unknown_of_the_sum() {
        let point = |at, out_per_second| Point { at, in_per_second: 1.0, out_per_second, lag: Some(2) };
        let sums = sum([vec![point(1, Some(3.0)), point(2, Some(3.0))], vec![point(2, None), point(3, Some(3.0))]]);
        assert_eq!(sums, [Point { at: 2, in_per_second: 2.0, out_per_second: None, lag: Some(4) }]);
    }
}
