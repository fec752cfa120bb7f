//! Gantry's own requests for the facts about a consumer group, a message and the messages that wait.
//!
//! Apache's brokers and Gantry's earlier releases answer that they are not supported.

use gantry_model::diagnosis::{
    CancelTimer, GroupEvidence, Scope, Trail, TrailQuery, WaitingCounts, WaitingPage, WaitingQuery,
};

use super::{ClientError, RemotingClient};
use crate::Frame;
use crate::code::request;
use crate::header::ShowGroup;

impl RemotingClient {
    pub async fn group_evidence(&self, group: &str) -> Result<GroupEvidence, ClientError> {
        let header = ShowGroup { group: group.into() };
        Ok(self.ask(Frame::request(request::GROUP_EVIDENCE).with_header(&header)).await?.json()?)
    }

    pub async fn message_trail(&self, query: &TrailQuery) -> Result<Trail, ClientError> {
        Ok(self.ask(Frame::request(request::MESSAGE_TRAIL).with_json(query)).await?.json()?)
    }

    pub async fn count_waiting(&self, scope: &Scope) -> Result<WaitingCounts, ClientError> {
        Ok(self.ask(Frame::request(request::COUNT_WAITING).with_json(scope)).await?.json()?)
    }

    pub async fn list_waiting(&self, query: &WaitingQuery) -> Result<WaitingPage, ClientError> {
        Ok(self.ask(Frame::request(request::LIST_WAITING).with_json(query)).await?.json()?)
    }

    /// Returns whether the broker had such a timer waiting.
    pub async fn cancel_timer(&self, timer: &CancelTimer) -> Result<bool, ClientError> {
        Ok(self.ask(Frame::request(request::CANCEL_TIMER).with_json(timer)).await?.json()?)
    }
}
