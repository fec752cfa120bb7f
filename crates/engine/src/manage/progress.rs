//! Where a topic's queues begin and end, who reads them, and how far a group has come, for whoever may know.

use std::collections::BTreeSet;

use gantry_access::Right;
use gantry_store::Bounds;
use tokio::task::coop::consume_budget;

use super::positions::{Positions, TopicProgress, check_queue_count};
use crate::session::Caller;
use crate::{Result, stats};

pub struct Progress(pub(crate) Positions);

pub struct QueueFigures {
    pub bounds: Bounds,
    pub last_stored_at: Option<i64>,
}

impl Progress {
    /// Each queue, by id, and the messages stored a second.
    pub async fn of_topic(&self, caller: Caller<'_>, name: &str) -> Result<(Vec<QueueFigures>, f64)> {
        caller.demand(Right::Inspect(name))?;
        let Positions { log, role_state, stats, .. } = &self.0;
        let (topic, limit) = (self.0.topic(name)?, role_state.confirmed());
        let (count, mut queues) = (topic.read_queue_nums.max(topic.write_queue_nums), Vec::new());
        check_queue_count(count as usize)?;
        for queue in 0..count {
            let topic = topic.clone();
            let figures = log.read_for(caller, move |reader| {
                let bounds = reader.queue_bounds(&topic.topic_name, queue, limit)?;
                let last_stored_at = reader.stored_at(&topic.topic_name, queue, bounds.max.saturating_sub(1), limit)?;
                Ok(QueueFigures { bounds, last_stored_at })
            });
            queues.push(figures.await?);
            consume_budget().await;
        }
        Ok((queues, stats.stored().topics.get(name).map_or(0.0, |meter| meter.rate(stats::now()))))
    }

    /// In these topics or, with none, in all of the group's.
    pub async fn of_group(
        &self,
        caller: Caller<'_>,
        group: &str,
        mut names: BTreeSet<String>,
    ) -> Result<Vec<TopicProgress>> {
        caller.principal.demand_unless_admin(Right::Join(group))?;
        names.iter().try_for_each(|topic| caller.demand(Right::Inspect(topic)))?;
        if names.is_empty() {
            names = self.0.topics_of(group);
            names.retain(|topic| caller.demand(Right::Inspect(topic)).is_ok());
        }
        let (mut report, mut queues) = (Vec::new(), 0);
        for topic in names.iter().filter_map(|name| self.0.topic(name).ok()) {
            queues += topic.read_queue_nums as usize;
            check_queue_count(queues)?;
            report.push(self.0.measure(caller, group, topic).await?);
        }
        Ok(report)
    }

    pub fn groups_of_topic(&self, caller: Caller, topic: &str) -> Result<BTreeSet<String>> {
        caller.principal.demand_unless_admin(Right::Subscribe(topic))?;
        Ok(self.0.readers(topic))
    }
}
