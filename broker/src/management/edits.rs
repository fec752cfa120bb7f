//! Makes the operator's changes to topics and consumer groups, under the rules that clients' changes follow.

use std::collections::BTreeSet;
use std::sync::Arc;

use gantry_failover::Service;
use gantry_model::management::Edit;
use gantry_model::names;
use gantry_protocol::Refusal;
use gantry_store::{Catalog, Change, Reader};

use super::not_master;
use crate::catalog::{self, Subscribers};
use crate::requests::{Services, after_deletion, before_deletion};

/// Says how each edit ended, once all would survive a failover and the routes show them.
pub async fn make(services: &Services, edits: Vec<Edit>) -> Result<Vec<Result<(), String>>, Refusal> {
    if services.standing.stance().service != Service::Serve {
        return Err(not_master());
    }
    let (mut outcomes, mut written) = (Vec::new(), Vec::new());
    for edit in edits {
        let deleted = deleted_topics(&edit);
        let doomed = deleted.iter().map(|topic| (topic.clone(), before_deletion(services, topic))).collect();
        let subscribers = match &edit {
            Edit::PutTopic { config, .. } => services.groups.read(|roster| Subscribers::of(roster, &config.topic_name)),
            _ => Subscribers::default(),
        };
        let reader = services.log.reader.clone();
        match services.log.change(move |catalog| changes(&reader, catalog, edit, doomed, &subscribers)).await {
            Ok(position) => {
                written.push(position.ok_or_else(not_master)?);
                deleted.iter().for_each(|topic| after_deletion(services, topic));
                outcomes.push(Ok(()));
            }
            Err(refusal) => outcomes.push(Err(refusal.remark)),
        }
    }
    for position in written {
        position.confirmed().await?;
    }
    services.registrations.caught_up().await;
    Ok(outcomes)
}

/// `doomed` has the topics that the edit deletes, each with its readers.
fn changes(
    reader: &Reader,
    catalog: &Catalog,
    edit: Edit,
    doomed: Vec<(String, BTreeSet<Arc<str>>)>,
    subscribers: &Subscribers,
) -> Result<Vec<Change>, Refusal> {
    let mut deletions = Vec::new();
    for (name, readers) in doomed {
        catalog::check_own_topic(&name)?;
        if catalog.topic(&name).is_some() {
            deletions.extend(catalog::delete_topic(catalog, &name, readers));
        }
    }
    match edit {
        Edit::PutTopic { mut config, readers } => {
            // A message may have come since the operator looked. Its queue stays, and the operator will try again.
            for queue in catalog::removed_queues(catalog, &config) {
                if subscribers.unread(reader, catalog, &config.topic_name, queue)?.is_some() {
                    config.read_queue_nums = queue + 1;
                }
            }
            catalog::set_topic(catalog, config, readers)
        }
        Edit::PutGroup(group) => catalog::put_group(catalog, group),
        Edit::DeleteTopic(_) => Ok(deletions),
        Edit::DeleteGroup(name) => Ok([deletions, vec![Change::DeleteGroup { name, with_offsets: true }]].concat()),
    }
}

fn deleted_topics(edit: &Edit) -> Vec<String> {
    match edit {
        Edit::DeleteTopic(name) => vec![name.clone()],
        Edit::DeleteGroup(name) => vec![names::retry_topic(name), names::dead_letter_topic(name)],
        Edit::PutTopic { .. } | Edit::PutGroup(_) => Vec::new(),
    }
}
