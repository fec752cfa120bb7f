//! Lists all topics and consumer groups with their figures, for whoever may see them.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gantry_access::Right;
use gantry_model::listing::{BrokerListing, ListedGroup, ListedTopic, ListingQuery, Reading, Subject};
use gantry_model::management::Declarations;
use gantry_model::names;
use gantry_store::Result;
use parking_lot::Mutex;

use super::ages::Ages;
use super::census::{self, CountedTopic};
use super::dead_letters;
use super::positions::Positions;
use crate::session::{Caller, Principal};
use crate::stats;
use crate::task::blocking;

/// The ages that a slow disk has not given by then are left to the next list.
const READING_LIMIT: Duration = Duration::from_millis(300);

/// What the operator last said. It tells each new master again, so nothing is stored.
pub type Declared = Arc<Mutex<Arc<Declarations>>>;

pub struct Listings {
    positions: Positions,
    declared: Declared,
    /// Its lock lets one list be made at a time, however many ask.
    ages: Arc<tokio::sync::Mutex<Ages>>,
}

impl Listings {
    pub(crate) fn new(positions: Positions, declared: Declared) -> Self {
        Self { positions, declared, ages: Arc::default() }
    }

    pub async fn list(&self, caller: Caller<'_>, query: ListingQuery) -> crate::Result<BrokerListing> {
        let (positions, principal) = (self.positions.clone(), caller.principal.clone());
        let (mut ages, declared) = (self.ages.clone().lock_owned().await, self.declared.lock().clone());
        Ok(blocking(move || list(&positions, &principal, &declared, &query, &mut ages)).await?)
    }
}

fn list(
    positions: &Positions,
    principal: &Principal,
    declared: &Declarations,
    query: &ListingQuery,
    ages: &mut Ages,
) -> Result<BrokerListing> {
    let (reader, now) = (&positions.log.reader, stats::now());
    let catalog = reader.snapshot();
    let counted = census::take(positions, &catalog)?;
    let retries = positions.waiting.retries_by_group()?;

    let wanted: Option<HashSet<&String>> = match &query.about {
        Subject::Cluster => None,
        Subject::Group(group) => Some([group].into()),
        Subject::Topic(topic) => {
            let readers = counted.iter().filter(|it| it.config.topic_name == *topic).flat_map(|it| &it.readers);
            Some(readers.map(|reader| &reader.group).collect())
        }
    };
    let (mut groups, mut places) = (Vec::new(), HashMap::new());
    for config in catalog.groups() {
        let name = &config.group_name;
        let is_wanted = name != names::TOOLS_GROUP && wanted.as_ref().is_none_or(|wanted| wanted.contains(name));
        if !is_wanted || principal.demand_unless_admin(Right::Join(name)).is_err() {
            continue;
        }
        let members = positions.groups.attendees(name).len();
        let broadcasts = positions.groups.read(|roster| roster.broadcasts(name));
        places.insert(name.as_str(), groups.len());
        groups.push(ListedGroup {
            name: name.clone(),
            members,
            readings: Vec::new(),
            waiting_retries: retries.as_ref().and_then(|counts| counts.get(name)).copied().unwrap_or(0),
            dead_letters: dead_letters::unhandled(positions, name)?,
            is_fifo: config.consume_message_orderly,
            broadcasts: broadcasts && members > 0,
            declared_by: declared.groups.get(name).cloned(),
        });
    }

    let replies = names::reply_topic(&positions.config.broker_cluster_name);
    let (mut topics, mut lagging) = (Vec::new(), Vec::new());
    for CountedTopic { config, messages, readers } in &counted {
        let (name, mut all_out) = (&config.topic_name, 0.0);
        let is_named = query.topics.contains(name) || matches!(&query.about, Subject::Topic(topic) if topic == name);
        let is_wanted = wanted.is_none() || is_named || readers.iter().any(|it| places.contains_key(&*it.group));
        if !is_wanted || principal.demand(Right::Inspect(name)).is_err() {
            continue;
        }
        for counted in readers {
            let out_per_second = positions.stats.served().of(name, &counted.group).map_or(0.0, |it| it.rate(now));
            all_out += out_per_second;
            let Some(&group) = places.get(&*counted.group) else { continue };
            let readings = &mut groups[group].readings;
            lagging.extend((!counted.oldest.is_empty()).then_some((group, readings.len(), counted)));
            readings.push(Reading { topic: name.clone(), lag: counted.lag, waiting_since: None, out_per_second });
        }
        let is_rocketmqs = names::is_system_topic(name) || names::group_of_topic(name).is_some();
        topics.push(ListedTopic {
            name: name.clone(),
            message_type: config.message_type(),
            queues: config.write_queue_nums,
            perm: config.perm,
            messages: *messages,
            in_per_second: positions.stats.stored().topics.get(&**name).map_or(0.0, |meter| meter.rate(now)),
            out_per_second: all_out,
            is_internal: is_rocketmqs || config.is_placeholder() || *name == replies,
            declared_by: declared.topics.get(name).cloned(),
        });
    }

    ages.keep_only(&catalog, &counted);
    lagging.sort_by_key(|(.., counted)| Reverse(counted.lag));
    let (deadline, mut lacks_ages) = (Instant::now() + READING_LIMIT, false);
    for (group, place, counted) in lagging {
        let reading = &mut groups[group].readings[place];
        match ages.of(positions, &catalog, (reading.topic.clone(), counted.oldest.clone()), deadline) {
            Some(since) => reading.waiting_since = since,
            None => lacks_ages = true,
        }
    }
    Ok(BrokerListing { topics, groups, lacks_ages, lacks_retries: retries.is_none() })
}
