//! The requests of `mqadmin`, the dashboard and Gantry's own tools.

mod cleaning;
mod connections;
mod diagnosis;
mod listing;
mod lookup;
mod migration;
mod progress;
mod queues;
mod rates;
mod replication;
mod runtime;
mod tables;
mod users;

use gantry_engine::Api;
use gantry_protocol::Refusal;
use gantry_protocol::code::request;

use crate::call::Call;
use crate::failure::Answer;

pub async fn dispatch(api: &Api, call: &Call<'_>) -> Answer {
    let principal = call.caller.principal;
    let (member, positions) = (|| api.member.open(principal), || api.positions.open(principal));
    let (clients, user_file) = (|| api.clients.open(principal), || api.users.open(principal));
    match call.frame.code {
        request::FIND_BY_KEY => lookup::by_key(&api.lookup, call).await,
        request::VIEW_MESSAGE => lookup::by_log_offset(&api.lookup, call).await,

        request::GROUP_EVIDENCE => diagnosis::group(&api.diagnostics, call).await,
        request::MESSAGE_TRAIL => diagnosis::trail(&api.diagnostics, call).await,
        request::COUNT_WAITING => diagnosis::count_waiting(&api.diagnostics, call).await,
        request::LIST_WAITING => diagnosis::list_waiting(&api.diagnostics, call).await,
        request::CANCEL_TIMER => diagnosis::cancel_timer(&api.diagnostics, call).await,

        request::TOPIC_STATS => progress::of_topic(&api.progress, call).await,
        request::CONSUME_STATS => progress::of_group(&api.progress, call).await,
        request::TOPIC_CONSUMERS => progress::groups_of_topic(&api.progress, call),
        request::ALL_CONSUME_STATS => progress::of_all_groups(positions()?, member()?, call).await,
        request::GROUP_TOPICS => progress::topics_of_group(positions()?, member()?, call),
        request::LIST_QUEUE => queues::list(positions()?, call).await,
        request::TIME_SPANS => queues::time_spans(positions()?, call).await,
        request::GROUP_SUBSCRIPTION => queues::show_subscription(positions()?, call),

        request::CONSUMER_CONNECTIONS => connections::of_consumers(&api.membership, call),
        request::PRODUCER_CONNECTIONS => connections::of_producers(clients()?, call),
        request::ALL_PRODUCERS => connections::all_producers(clients()?, call),
        request::CONSUMER_RUNNING_INFO | request::CONSUME_DIRECTLY => {
            connections::pass_on(clients()?, &api.lookup, call).await
        }
        request::CLIENTS => call.reply_off_thread(clients()?.reporter()).await,
        request::CONSUMER_STATUS => connections::own_offsets(clients()?, call).await,

        request::LISTING => listing::list(&api.listings, call).await,
        request::HISTORY => listing::history(&api.history, call).await,
        request::DEAD_LETTERS => listing::dead_letters(&api.dead_letters, call).await,
        request::MARK_DEAD_LETTERS => listing::mark_dead_letters(api.dead_letter_marks.open(principal)?, call).await,

        request::ALL_TOPICS => tables::topics(member()?, call).await,
        request::BROKER_SYSTEM_TOPICS => tables::system_topics(member()?, call).await,
        request::ALL_GROUPS => tables::groups(member()?, call).await,

        request::VIEW_STATS => rates::view(&member()?.stats, call),
        request::RUNTIME_INFO => runtime::info(member()?, call).await,
        request::BROKER_CONFIG => runtime::show_config(&member()?.config, call),
        request::UPDATE_BROKER_CONFIG => runtime::refuse_config(&member()?.config),

        request::REPLICATION_STATUS => replication::status(member()?, call),
        request::EPOCHS => replication::epochs(member()?, call),
        request::GROUP_STATUS => replication::group_status(&api.gate, call),
        request::SWITCHOVER => replication::switchover(member()?, call).await,

        request::MIGRATION_STATUS => migration::status(api.migration.open(principal)?, call),
        request::UPDATE_MIGRATION => migration::update(api.migration.open(principal)?, call).await,
        request::DRAIN_BACKLOG => migration::backlog(api.surveys.open(principal)?, call).await,

        request::DELETE_EXPIRED_LOG => cleaning::delete_expired_log(member()?, call),
        request::CLEAN_EXPIRED_QUEUES | request::CLEAN_UNUSED_TOPICS => {
            member().map(|_| cleaning::clean_queues(call))?
        }

        request::USERS => {
            let (users, principal) = (api.user_list.clone(), principal.clone());
            call.reply_off_thread(move || users.list(&principal)).await
        }
        request::SHOW_USER => users::show_user(user_file()?, call),
        request::LIST_USERS => users::list_users(user_file()?, call),
        request::SHOW_RIGHTS => users::show_rights(user_file()?, call),
        request::LIST_RIGHTS => users::list_rights(user_file()?, call),
        request::CHECK_ADMIN => users::confirm_admin(user_file()?, call),

        code => Err(Refusal::not_supported(code).into()),
    }
}
