//! Clients announce themselves, join consumer groups and lock queues.

use std::sync::Arc;

use gantry_access::Right;
use gantry_config::BrokerConfig;
use gantry_failover::Service;
use gantry_model::consumer::{ConsumerData, MessageQueue, Subscription};
use gantry_model::names;
use gantry_model::settings::GroupConfig;

use crate::groups::{Attendee, Channel, Directory, Filter, Groups, Profile, Roster, Takeover};
use crate::log::Log;
use crate::offsets::QueueKey;
use crate::role::RoleState;
use crate::routes::Routes;
use crate::session::{Caller, SessionId};
use crate::{Error, ErrorKind, Result, catalog};

const MAX_CLIENT_ID_BYTES: usize = 255;

pub struct Membership {
    pub(crate) config: Arc<BrokerConfig>,
    pub(crate) log: Log,
    pub(crate) role_state: Arc<RoleState>,
    pub(crate) clients: Arc<Directory>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) takeover: Arc<Takeover>,
    pub(crate) routes: Arc<Routes>,
}

impl Membership {
    /// An error about one consumer group does not cost the client its others.
    pub async fn heartbeat(
        &self,
        caller: Caller<'_>,
        client: &str,
        producer_groups: &[&str],
        mut consumers: Vec<ConsumerData>,
        via: Channel<'_>,
    ) -> Result<()> {
        self.clients.announce(caller, Some(client), producer_groups);
        let (mut outcome, mut rebalancing) = (Ok(()), Vec::new());
        consumers.retain(|consumer| {
            let joined = self.join(caller, client, consumer, via);
            rebalancing.extend((joined == Ok(true)).then(|| consumer.group_name.clone()));
            joined.map_err(|error| outcome = Err(error)).is_ok()
        });
        let mut created = false;
        for consumer in &consumers {
            match self.create_group(consumer).await {
                Ok(is_new) => created |= is_new,
                // The master creates it, at this client's next heartbeat there.
                Err(error) if error.kind == ErrorKind::RoleChanged => {}
                Err(Error { kind, message }) => {
                    let message =
                        format!("cannot create consumer group {} with its retry topic: {message}", consumer.group_name);
                    tracing::warn!(client, "{message}");
                    outcome = Err(Error { kind, message });
                }
            }
        }
        if created {
            // The client asks for its retry topic's route as soon as it rebalances.
            self.routes.caught_up().await;
        }
        self.groups.request_rebalance(rebalancing);
        outcome
    }

    /// For a producer that has no group, and is asked about the transactions of its topics.
    pub fn introduce_producer(&self, caller: Caller, client: &str, topics: &[&str]) -> Result<()> {
        topics.iter().try_for_each(|topic| caller.demand(Right::Publish(topic)))?;
        self.clients.announce(caller, Some(client), topics);
        Ok(())
    }

    /// The heartbeat of a consumer that only receives by POP, and so is given no queues. One that names no subscription
    /// leaves the group's as they are. Returns the group's settings.
    pub async fn attend(
        &self,
        caller: Caller<'_>,
        client: &str,
        consumer: ConsumerData,
        via: Channel<'_>,
    ) -> Result<Arc<GroupConfig>> {
        let (group, subscriptions) = (&consumer.group_name, &consumer.subscription_data_set);
        caller.demand_to_consume(group, subscriptions.iter().map(|subscription| &*subscription.topic))?;
        self.admit(group, client)?;
        self.clients.announce(caller, Some(client), &[]);
        self.groups.change(|roster, now| {
            roster.admit_heartbeat(client, &consumer, caller.id())?;
            roster.attend(client, consumer.clone(), caller.id(), now);
            Ok::<_, Error>(())
        })?;
        self.groups.declare(group, client, caller.id(), Profile::new(&consumer, via, true), via);
        match self.create_group(&consumer).await {
            // The master creates it, at the first receive.
            Err(error) if error.kind != ErrorKind::RoleChanged => Err(error),
            _ => catalog::group(&self.config, &self.log.reader.catalog(), group),
        }
    }

    /// The settings with which the group consumes the topic.
    pub fn settings_of(&self, caller: Caller, group: &str, topic: &str) -> Result<Arc<GroupConfig>> {
        caller.demand_to_consume(group, [topic])?;
        catalog::group(&self.config, &self.log.reader.catalog(), group)
    }

    /// Returns whether the group must rebalance.
    fn join(&self, caller: Caller, client: &str, consumer: &ConsumerData, via: Channel) -> Result<bool> {
        let topics = consumer.subscription_data_set.iter().map(|subscription| &*subscription.topic);
        caller.demand_to_consume(&consumer.group_name, topics)?;
        self.admit(&consumer.group_name, client)?;
        let must_rebalance = self.groups.change(|roster, now| {
            roster.admit_heartbeat(client, consumer, caller.id())?;
            Ok::<_, Error>(roster.heartbeat(client, consumer.clone(), caller.id(), now))
        })?;
        self.groups.declare(&consumer.group_name, client, caller.id(), Profile::new(consumer, via, false), via);
        Ok(must_rebalance)
    }

    /// Whether the roster may take in this client for this group.
    fn admit(&self, group: &str, client: &str) -> Result<()> {
        if client.is_empty() || client.len() > MAX_CLIENT_ID_BYTES {
            return Err(Error::invalid(format!("a client id has 1 to {MAX_CLIENT_ID_BYTES} bytes")));
        }
        catalog::group(&self.config, &self.log.reader.catalog(), group)?;
        if self.groups.read(|roster| roster.group_count() >= catalog::MAX_GROUPS && !roster.knows(group)) {
            return Err(Error::new(ErrorKind::Busy, "too many consumer groups are connected"));
        }
        Ok(())
    }

    /// Creates the consumer's group and retry topic if they are missing, and returns whether it did.
    async fn create_group(&self, consumer: &ConsumerData) -> Result<bool> {
        let broadcasts = consumer.broadcasts();
        let group = catalog::group(&self.config, &self.log.reader.catalog(), &consumer.group_name)?;
        let is_complete = catalog::register_group(&self.log.reader.catalog(), &group, broadcasts)?.is_empty();
        if is_complete || self.role_state.role().service != Service::Serve {
            return Ok(false);
        }
        self.log.change(move |catalog| catalog::register_group(catalog, &group, broadcasts)).await.map(|_| true)
    }

    pub fn leave_producer_group(&self, caller: Caller, group: &str) {
        self.clients.leave_producer_group(caller.id(), group);
    }

    pub fn leave_consumer_group(&self, caller: Caller, group: &str, client: &str) -> Result<()> {
        caller.demand(Right::Join(group))?;
        let has_left = self.groups.change(|roster, _| roster.unregister(group, client));
        self.groups.request_rebalance(has_left.then(|| group.to_owned()));
        Ok(())
    }

    /// A client that `will_return` on another session keeps its places for a while.
    pub fn disconnect(&self, session: SessionId, will_return: bool) {
        self.groups.disconnect(session, will_return);
    }

    /// The ids of the clients that share out the group's queues.
    pub fn members(&self, caller: Caller, group: &str) -> Result<Vec<String>> {
        caller.demand(Right::Join(group))?;
        self.groups.hear(group, caller.id());
        Ok(self.groups.read(|roster| roster.pulling_members(group)))
    }

    /// How the group consumes, and each running consumer. `None` without members.
    pub fn describe(&self, caller: Caller, group: &str) -> Result<Option<(ConsumerData, Vec<Attendee>)>> {
        caller.principal.demand_unless_admin(Right::Join(group))?;
        Ok(self.groups.read(|roster| roster.consumer(group)).map(|consumer| (consumer, self.groups.attendees(group))))
    }

    pub fn check_subscription(&self, caller: Caller, subscription: &Subscription) -> Result<()> {
        caller.demand(Right::Subscribe(&subscription.topic))?;
        Filter::parse(&subscription.expression_type, &subscription.sub_string)?
            .check_allowed(self.config.delivery.enable_property_filter)
    }

    /// Returns those of `queues` that the client now holds.
    pub async fn lock(
        &self,
        caller: Caller<'_>,
        group: &str,
        client: &str,
        mut queues: Vec<MessageQueue>,
    ) -> Result<Vec<MessageQueue>> {
        caller.demand_to_consume(group, queues.iter().map(|queue| &*queue.topic))?;
        self.admit(group, client)?;
        queues.retain(|queue| {
            let topic = catalog::topic(&self.config, &self.log.reader.catalog(), &queue.topic);
            queue.broker_name == self.config.broker_name
                && topic.is_ok_and(|topic| queue.queue_id < topic.read_queue_nums)
        });
        let service = self.role_state.role().service;
        if let Service::Refuse(why @ gantry_failover::RefusalReason::Isolated) = service {
            return Err(Error::unavailable(why.to_string()));
        }
        self.groups.change(|roster, _| roster.admit_locks(group, client, &queues))?;
        let queues = self.groups.change(|roster, now| roster.lock(group, client, queues, now));
        // The client may rely on a lock only once every member that could become master knows of it.
        if service == Service::Serve && !queues.is_empty() {
            self.log.mark().await?.confirmed().await?;
        }
        Ok(queues)
    }

    pub fn unlock(&self, caller: Caller, group: &str, client: &str, queues: &[MessageQueue]) -> Result<()> {
        caller.demand_to_consume(group, queues.iter().map(|queue| &*queue.topic))?;
        self.groups.change(|roster, _| roster.unlock(group, client, queues));
        Ok(())
    }

    /// For a short while after a takeover, what shows whether the group still waits for the last master's answers.
    pub fn inherited(&self, caller: Caller, group: &str) -> Result<Option<InheritedGroup<'_>>> {
        caller.demand(Right::Join(group))?;
        let look = |roster: &Roster| {
            Some(InheritedGroup {
                membership: self,
                consumer: roster.consumer(group)?,
                is_orderly: roster.holds_locks(group),
            })
        };
        Ok(self.takeover.pulls_may_be_lost().then(|| self.groups.read(look)).flatten())
    }
}

/// A consumer group that was connected to a master that failed.
pub struct InheritedGroup<'a> {
    membership: &'a Membership,
    pub consumer: ConsumerData,
    pub is_orderly: bool,
}

impl InheritedGroup<'_> {
    /// Whether the queue is here, and the group has yet to pull it from this master.
    pub fn awaits_pull(&self, queue: &MessageQueue) -> bool {
        queue.broker_name == self.membership.config.broker_name
            && self.membership.takeover.awaits_pull(&QueueKey::new(
                &self.consumer.group_name,
                &queue.topic,
                queue.queue_id,
            ))
    }

    /// Whether that holds of any of its queues. Those in which it has no offset count only with `unread_too`, and never
    /// for its retry topic, of which a client may have no route.
    pub fn misses_a_queue(&self, unread_too: bool) -> bool {
        let (catalog, group) = (self.membership.log.reader.catalog(), &self.consumer.group_name);
        let mut topics =
            self.consumer.subscription_data_set.iter().filter_map(|subscribed| catalog.topic(&subscribed.topic));
        topics.any(|topic| {
            let all_count = unread_too && !topic.topic_name.starts_with(names::RETRY_PREFIX);
            (0..topic.read_queue_nums)
                .filter(|&queue| all_count || catalog.offset(group, &topic.topic_name, queue).is_some())
                .any(|queue| self.membership.takeover.awaits_pull(&QueueKey::new(group, &topic.topic_name, queue)))
        })
    }
}
