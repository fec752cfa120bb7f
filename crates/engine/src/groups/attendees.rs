//! A consumer group's running consumers: the roster's members, each with its connection and what it has declared.

use std::collections::BTreeMap;
use std::sync::Arc;

use gantry_model::diagnosis::Member;

use super::declarations::Profile;
use super::directory::Client;

pub struct Attendee {
    pub id: String,
    /// `None` while only the last master vouches for it.
    pub client: Option<Client>,
    pub(crate) profile: Option<Arc<Profile>>,
    pub(crate) is_duplicate: bool,
}

impl Attendee {
    /// Without its queues.
    pub(crate) fn describe(&self) -> Member {
        let mut member = Member { client_id: self.id.clone(), is_duplicate: self.is_duplicate, ..Member::default() };
        if let Some(Client { session, library, .. }) = &self.client {
            member.client_addr = session.info().address.to_string();
            (member.language, member.protocol) = (library.language.into(), library.protocol.into());
            member.version = library.version;
        }
        if let Some(profile) = &self.profile {
            let filters = profile.filters.iter().map(|(topic, (_, text))| (topic.clone(), text.clone()));
            (member.namespace, member.subscriptions) = (profile.namespace.clone(), BTreeMap::from_iter(filters));
            (member.broadcasts, member.only_pops) = (profile.broadcasts, profile.only_pops);
        }
        member
    }
}
