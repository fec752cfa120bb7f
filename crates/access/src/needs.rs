//! The rights that each request needs.
//!
//! Requests are read here with the types that their handlers use, so the two cannot take one for different things.

use gantry_model::names;
use gantry_model::record::{batch_entries, properties};
use gantry_protocol::body::{ClientConfig, QueueLocks};
use gantry_protocol::code::request::*;
use gantry_protocol::header::{
    CommitOffset, ConsumerGroup, FindByKey, GroupProgress, Pull, QueryOffset, ResetOffsets, SendBack, SendMessage,
    ShowGroup, Topic, UnregisterClient,
};
use gantry_protocol::{Frame, Refusal};

use crate::Right::{self, Admin, Inspect, Join, Publish, Subscribe};

type Demand<'a> = &'a mut dyn FnMut(Right) -> Result<(), Refusal>;

/// Calls `demand` with each right until one is refused. A code that is not listed here reaches no handler.
pub fn needs(request: &Frame, demand: Demand) -> Result<(), Refusal> {
    match request.code {
        SEND | SEND_V2 | SEND_BATCH | REPLY | REPLY_V2 => to_send(request, demand),

        PULL | LITE_PULL => {
            let pull: Pull = request.header()?;
            // Tools read in a group that keeps no offsets, and so is nobody's.
            if pull.group == names::TOOLS_GROUP && !pull.has(Pull::COMMITS) {
                return demand(Subscribe(&pull.topic));
            }
            to_consume(&pull.group, [&pull.topic], demand)
        }
        QUERY_OFFSET => request.header().and_then(|it: QueryOffset| to_consume(&it.group, [&it.topic], demand)),
        COMMIT_OFFSET => request.header().and_then(|it: CommitOffset| to_consume(&it.group, [&it.topic], demand)),
        RESET_OFFSETS => request.header().and_then(|it: ResetOffsets| to_consume(&it.group, [&it.topic], demand)),
        LOCK_QUEUES | UNLOCK_QUEUES => {
            let locks: QueueLocks = request.json()?;
            to_consume(&locks.consumer_group, locks.mq_set.iter().map(|queue| &queue.topic), demand)
        }
        // Its handler demands the rights of each consumer by itself, so that one refusal leaves the others in their groups.
        HEARTBEAT => Ok(()),
        UNREGISTER_CLIENT => {
            let group = request.header::<UnregisterClient>()?.consumer_group.filter(|group| !group.is_empty());
            group.map_or(Ok(()), |group| demand(Join(&group)))
        }
        CONSUMER_LIST | CONSUMER_CONNECTIONS => demand(Join(&request.header::<ConsumerGroup>()?.group)),
        GROUP_CONFIG => demand(Join(&request.header::<ShowGroup>()?.group)),
        CONSUME_STATS => {
            let progress: GroupProgress = request.header()?;
            demand(Join(&progress.group))?;
            progress.named_topics().try_for_each(|topic| demand(Inspect(topic)))
        }
        CHECK_CLIENT_CONFIG => demand(Subscribe(&request.json::<ClientConfig>()?.subscription_data.topic)),
        FIND_BY_KEY => demand(Subscribe(&request.header::<FindByKey>()?.topic)),
        TOPIC_CONSUMERS => demand(Subscribe(&request.header::<Topic>()?.topic)),
        TOPIC_CONFIG | TOPIC_STATS | MIN_OFFSET | MAX_OFFSET | OFFSET_AT_TIME | EARLIEST_TIME => {
            demand(Inspect(&request.header::<Topic>()?.topic))
        }

        // These name a message by its log offset. Their handlers demand the right on the topic that it turns out to have.
        SEND_BACK => demand(Join(&request.header::<SendBack>()?.group)),
        VIEW_MESSAGE | END_TRANSACTION => Ok(()),

        // It tells little more than the routes, which anybody may see.
        GROUP_STATUS => Ok(()),

        PUT_TOPIC
        | DELETE_TOPIC
        | ALL_TOPICS
        | BROKER_SYSTEM_TOPICS
        | PUT_GROUP
        | DELETE_GROUP
        | ALL_GROUPS
        | BROKER_CONFIG
        | UPDATE_BROKER_CONFIG
        | RUNTIME_INFO
        | VIEW_STATS
        | PRODUCER_CONNECTIONS
        | CONSUMER_RUNNING_INFO
        | CONSUMER_STATUS
        | CONSUME_DIRECTLY
        | PUT_TOPICS
        | PUT_GROUPS
        | TIME_SPANS
        | CLEAN_EXPIRED_QUEUES
        | CLONE_OFFSETS
        | CLEAN_UNUSED_TOPICS
        | ALL_CONSUME_STATS
        | LIST_QUEUE
        | ALL_PRODUCERS
        | DELETE_EXPIRED_LOG
        | GROUP_TOPICS
        | GROUP_SUBSCRIPTION
        | REPLICATION_STATUS
        | EPOCHS
        | SHOW_USER
        | LIST_USERS
        | SHOW_RIGHTS
        | LIST_RIGHTS
        | CHECK_ADMIN
        | SWITCHOVER => demand(Admin),

        code => Err(Refusal::not_supported(code)),
    }
}

/// Whether a request is part of looking after topics and groups, and neither carries a message nor joins a group.
/// An administrator may make it whatever its rules say.
pub(crate) fn is_administrative(code: i32) -> bool {
    matches!(code, CONSUMER_CONNECTIONS | GROUP_CONFIG | CONSUME_STATS | TOPIC_CONSUMERS | RESET_OFFSETS)
}

fn to_consume<'a>(group: &str, topics: impl IntoIterator<Item = &'a String>, demand: Demand) -> Result<(), Refusal> {
    demand(Join(group))?;
    topics.into_iter().try_for_each(|topic| demand(Subscribe(topic)))
}

fn to_send(request: &Frame, demand: Demand) -> Result<(), Refusal> {
    let send = SendMessage::read(request)?;
    demand(Publish(send.topic))?;
    if names::group_of_topic(send.topic).is_none() {
        return Ok(());
    }
    // A consumer takes a retry to be from the topic that this property names, so the sender must have had it from there.
    let batch = batch_entries(if send.batch { &request.body } else { &[] }).flatten().map(|entry| entry.properties);
    let all = batch.chain([send.properties]).flat_map(properties::iter);
    all.filter(|(key, _)| *key == properties::RETRY_TOPIC).try_for_each(|(_, origin)| demand(Subscribe(origin)))
}
