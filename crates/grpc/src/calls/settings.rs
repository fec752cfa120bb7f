//! Takes in a client's settings, and answers with those that the broker has for it.

use std::time::Duration;

use gantry_engine::groups::Channel;
use gantry_engine::pop::MAX_BATCH;
use gantry_grpc_protocol::types::{self, *};
use gantry_model::consumer::{self, ConsumerData};
use gantry_model::retry;
use gantry_model::settings::GroupConfig;

use crate::failure::{Answer, Failure};
use crate::request::{CallContext, group_of, topic_of};

/// The longest that a receive is parked.
pub const LONG_POLLING: Duration = Duration::from_secs(20);
/// For a producer that names no number.
const SEND_ATTEMPTS: i32 = 3;

pub async fn answer(request: &CallContext<'_>, mut settings: Settings) -> Answer<Settings> {
    let (CallContext { front, caller, client, .. }, client_type) = (*request, settings.client_type());
    let membership = &front.api.membership;
    if let Some(publishing) = &mut settings.publishing {
        let topics = Vec::from_iter(publishing.topics.iter().map(|topic| &*topic.name));
        membership.introduce_producer(caller, client.id(), &topics)?;
        publishing.max_body_size = front.config.max_message_size.try_into().unwrap_or(i32::MAX);
        publishing.validate_message_type = true;
        let attempts = settings.backoff_policy.map(|policy| policy.max_attempts).filter(|&attempts| attempts > 0);
        let backoff = exponential(Duration::from_millis(10), Duration::from_secs(1), 2);
        settings.backoff_policy = Some(RetryPolicy { max_attempts: attempts.unwrap_or(SEND_ATTEMPTS), ..backoff });
    } else if let Some(subscription) = &mut settings.subscription {
        let subscriptions = subscription.subscriptions.iter().map(subscription_of).collect::<Result<_, _>>()?;
        let consumer = consumer_of(client_type, group_of(&subscription.group)?, subscriptions)?;
        let group = membership.attend(caller, client.id(), consumer, channel_of(&subscription.group)).await?;
        subscription.fifo = Some(group.consume_message_orderly);
        subscription.receive_batch_size = Some(MAX_BATCH as i32);
        subscription.long_polling_timeout = Some(duration(LONG_POLLING));
        settings.backoff_policy = Some(retry_policy(&group, settings.user_agent.as_ref()));
    } else {
        return Err(Failure::new(
            Code::UnrecognizedClientType,
            "the settings are neither a producer's nor a consumer's",
        ));
    }
    Ok(Settings { metric: Some(Metric { on: false }), ..settings })
}

pub fn consumer_of(kind: ClientType, group: &str, topics: Vec<consumer::Subscription>) -> Result<ConsumerData, Status> {
    let consumer = ConsumerData::new(group, topics);
    match kind {
        ClientType::PushConsumer => Ok(consumer),
        ClientType::SimpleConsumer => Ok(ConsumerData { consume_type: "CONSUME_ACTIVELY".into(), ..consumer }),
        ClientType::Unspecified | ClientType::Producer => {
            Err(Status::new(Code::UnrecognizedClientType, "the client names no type of consumer"))
        }
        ClientType::PullConsumer | ClientType::LitePushConsumer | ClientType::LiteSimpleConsumer => {
            Err(Status::new(Code::Unsupported, "only push consumers and simple consumers are supported"))
        }
    }
}

/// A client has one session whichever port it uses, so only its group's namespace matters.
pub fn channel_of(group: &Option<Resource>) -> Channel<'_> {
    Channel { namespace: group.as_ref().map_or("", |group| &group.resource_namespace), ..Channel::default() }
}

/// The expression's type and text, as the engine takes them.
pub fn filter_of(filter: &Option<FilterExpression>) -> (&'static str, &str) {
    match filter {
        Some(filter) if filter.r#type() == FilterType::Sql => ("SQL92", &filter.expression),
        Some(filter) => ("TAG", &filter.expression),
        None => ("TAG", "*"),
    }
}

fn subscription_of(entry: &SubscriptionEntry) -> Result<consumer::Subscription, Status> {
    let (kind, expression) = filter_of(&entry.expression);
    let by_tags = consumer::Subscription::tags(topic_of(&entry.topic)?, expression);
    Ok(consumer::Subscription { expression_type: kind.into(), ..by_tags })
}

fn retry_policy(group: &GroupConfig, client: Option<&UA>) -> RetryPolicy {
    let backoff = match group.retry_policy() {
        policy if client.is_some_and(misreads_backoff) => backoff_for_node(policy),
        retry::RetryPolicy::Exponential { initial, max, multiplier } => exponential(initial, max, multiplier),
        retry::RetryPolicy::Customized(delays) => {
            let next = delays.into_iter().map(duration).collect();
            RetryPolicy { customized_backoff: Some(CustomizedBackoff { next }), ..RetryPolicy::default() }
        }
    };
    RetryPolicy { max_attempts: group.retry_max_times.max(0).saturating_add(1), ..backoff }
}

/// Node's client ignores a list of delays, and with it the number of attempts, so its FIFO consumer gives up at the
/// first failure. In an exponential backoff it takes seconds for milliseconds. A later version may do neither.
fn misreads_backoff(client: &UA) -> bool {
    let patch = client.version.strip_prefix("1.0.").and_then(|patch| patch.parse::<u8>().ok());
    client.language() == Language::NodeJs && patch.is_some_and(|patch| patch <= 8)
}

/// A list becomes delays that grow evenly from its first to its longest.
fn backoff_for_node(policy: retry::RetryPolicy) -> RetryPolicy {
    let (initial, max, multiplier) = match policy {
        retry::RetryPolicy::Exponential { initial, max, multiplier } => (initial, max, multiplier as f32),
        retry::RetryPolicy::Customized(delays) => {
            let first = delays.first().copied().unwrap_or_default().max(Duration::from_millis(1));
            let longest = delays.iter().copied().fold(first, Duration::max);
            let steps = delays.len().saturating_sub(1).max(1);
            (first, longest, longest.div_duration_f32(first).powf(1.0 / steps as f32))
        }
    };
    let [initial, max] = [initial, max].map(|delay| Some(duration(delay * 1000)));
    RetryPolicy { exponential_backoff: Some(ExponentialBackoff { initial, max, multiplier }), ..RetryPolicy::default() }
}

fn exponential(initial: Duration, max: Duration, multiplier: u32) -> RetryPolicy {
    let (initial, max, multiplier) = (Some(duration(initial)), Some(duration(max)), multiplier as f32);
    RetryPolicy { exponential_backoff: Some(ExponentialBackoff { initial, max, multiplier }), ..RetryPolicy::default() }
}

fn duration(duration: Duration) -> types::Duration {
    duration_of_millis(duration.as_millis() as i64)
}
