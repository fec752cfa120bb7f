//! A group's online consumers.

use std::collections::BTreeMap;

use gantry_protocol::body::ClientConnection;
use serde::Serialize;

use super::ConsumerGroup;
use crate::error::Result;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Online {
    pub group: String,
    #[serde(rename = "members")]
    pub consumers: Vec<ClientConnection>,
    pub message_model: Option<String>,
    /// The filter for each topic.
    pub subscriptions: BTreeMap<String, String>,
}

impl ConsumerGroup<'_> {
    pub async fn online(&self) -> Result<Online> {
        let mut all = Online { group: self.name.into(), ..Online::default() };
        // Each consumer is connected to every broker group, and several can share an id.
        let mut by_id = BTreeMap::new();
        for broker in self.brokers {
            let Some(mut online) = broker.ask(async |client| client.consumers(self.name).await).await? else {
                continue;
            };
            // A new master knows a member by its id alone until that heartbeats.
            let knowledge = |told: &[ClientConnection]| (told.len(), told.iter().any(|it| !it.client_addr.is_empty()));
            online.connection_set.sort_by(|a, b| a.client_id.cmp(&b.client_id));
            for told in online.connection_set.chunk_by(|a, b| a.client_id == b.client_id) {
                let known: &mut Vec<_> = by_id.entry(told[0].client_id.clone()).or_default();
                if knowledge(told) > knowledge(known) {
                    *known = told.to_vec();
                }
            }
            all.message_model = online.message_model;
            let filters = online.subscription_table.into_iter();
            all.subscriptions.extend(filters.map(|(topic, known)| (topic, known.subscription.sub_string)));
        }
        Ok(Online { consumers: by_id.into_values().flatten().collect(), ..all })
    }
}
