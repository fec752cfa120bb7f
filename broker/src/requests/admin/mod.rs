//! The requests of `mqadmin`, the dashboard and Gantry's own tools.

mod cleaning;
mod connections;
mod keys;
mod lookup;
mod progress;
mod queues;
mod rates;
mod replication;
mod reset;
mod runtime;
mod users;

use gantry_model::consumer::MessageQueue;
use gantry_protocol::Refusal;
use gantry_protocol::code::request;

use super::{Answer, Call};

pub async fn dispatch(call: &Call<'_>) -> Answer {
    match call.frame.code {
        request::FIND_BY_KEY => keys::find(call).await,
        request::VIEW_MESSAGE => lookup::by_log_offset(call).await,

        request::TOPIC_STATS => progress::of_topic(call).await,
        request::CONSUME_STATS => progress::of_group(call).await,
        request::TOPIC_CONSUMERS => progress::groups_of_topic(call),
        request::RESET_OFFSETS => reset::reset(call).await,
        request::CLONE_OFFSETS => reset::clone_offsets(call).await,
        request::ALL_CONSUME_STATS => progress::of_all_groups(call).await,
        request::GROUP_TOPICS => progress::topics_of_group(call),
        request::LIST_QUEUE => queues::list(call).await,
        request::TIME_SPANS => queues::time_spans(call).await,
        request::GROUP_SUBSCRIPTION => queues::show_subscription(call),

        request::CONSUMER_CONNECTIONS => connections::of_consumers(call),
        request::PRODUCER_CONNECTIONS => connections::of_producers(call),
        request::ALL_PRODUCERS => connections::all_producers(call),
        request::CONSUMER_RUNNING_INFO | request::CONSUME_DIRECTLY => connections::pass_on(call).await,
        request::CONSUMER_STATUS => connections::own_offsets(call).await,

        request::VIEW_STATS => rates::view(call),
        request::RUNTIME_INFO => runtime::info(call).await,
        request::BROKER_CONFIG => runtime::show_config(call),
        request::UPDATE_BROKER_CONFIG => runtime::refuse_config(call),
        request::BROKER_SYSTEM_TOPICS => runtime::system_topics(call),

        request::REPLICATION_STATUS => replication::status(call),
        request::EPOCHS => replication::epochs(call),

        request::DELETE_EXPIRED_LOG => cleaning::delete_expired_log(call),
        request::CLEAN_EXPIRED_QUEUES | request::CLEAN_UNUSED_TOPICS => cleaning::clean_queues(call),

        request::SHOW_USER => users::show_user(call),
        request::LIST_USERS => users::list_users(call),
        request::SHOW_RIGHTS => users::show_rights(call),
        request::LIST_RIGHTS => users::list_rights(call),
        request::CHECK_ADMIN => users::confirm_admin(call),

        code => Err(Refusal::not_supported(code).into()),
    }
}

fn queue_here(call: &Call<'_>, topic: &str, queue_id: u32) -> MessageQueue {
    MessageQueue { broker_name: call.services.config.broker_name.clone(), queue_id, topic: topic.into() }
}
