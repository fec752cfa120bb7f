//! One request, as its handler sees it.

use std::sync::Arc;

use gantry_config::BrokerConfig;
use gantry_engine::session::{Caller, Library, Principal, Session};
use gantry_model::consumer::MessageQueue;
use gantry_protocol::Frame;
use serde::Serialize;

use crate::failure::Answer;
use crate::request::PROTOCOL;
use crate::session::ClientSession;

pub struct Call<'a> {
    pub frame: &'a Frame,
    pub session: &'a Arc<ClientSession>,
    pub caller: Caller<'a>,
    pub config: &'a BrokerConfig,
}

impl Call<'_> {
    pub fn success(&self) -> Frame {
        self.frame.reply_to().success()
    }

    pub fn queue_here(&self, topic: &str, queue_id: u32) -> MessageQueue {
        MessageQueue { broker_name: self.config.broker_name.clone(), queue_id, topic: topic.into() }
    }

    /// For a reply that grows with the broker's topics or groups, and so is made on another thread.
    pub async fn reply_off_thread<T: Serialize>(&self, body: impl FnOnce() -> T + Send + 'static) -> Answer {
        let reply = self.success();
        Ok(self.session.info.budget.off_thread(move || reply.with_json(&body())).await)
    }
}

pub fn caller_of<'a>(frame: &Frame, session: &'a Arc<dyn Session>, principal: &'a Principal) -> Caller<'a> {
    Caller {
        session,
        principal,
        library: Library { protocol: PROTOCOL, language: frame.language.name(), version: frame.version },
    }
}
