//! Why a request failed, with the HTTP status that says so.

use std::fmt::Display;
use std::time::Duration;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use gantry_admin::Error;
use gantry_model::names::InvalidName;
use gantry_protocol::ClientError;
use gantry_protocol::code::response;
use schemars::JsonSchema;
use serde::Serialize;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Failure {
    #[serde(skip)]
    pub status: StatusCode,
    /// The cause, in words.
    pub error: String,
}

impl Failure {
    pub fn new(status: StatusCode, error: impl Display) -> Self {
        Self { status, error: error.to_string() }
    }

    pub fn invalid(error: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn denied(error: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, error)
    }

    pub fn not_found(error: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    pub fn unavailable(error: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }

    pub fn late(limit: Duration, is_change: bool) -> Self {
        let caveat = if is_change { ", and may have made a part of the change" } else { "" };
        Self::new(StatusCode::GATEWAY_TIMEOUT, format!("the cluster did not finish within {limit:?}{caveat}"))
    }

    /// The error with its causes.
    pub fn text_of(error: &Error) -> String {
        let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
        Vec::from_iter(chain.map(ToString::to_string)).join(": ")
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let text = Self::text_of(&error);
        let (status, advice) = match error.root() {
            Error::Client(ClientError::Refused(refusal)) => match refusal.code {
                response::NO_PERMISSION => (StatusCode::FORBIDDEN, ""),
                response::TOPIC_NOT_EXIST | response::GROUP_NOT_EXIST => (StatusCode::NOT_FOUND, ""),
                response::NOT_SUPPORTED => {
                    (StatusCode::NOT_IMPLEMENTED, "; the console needs brokers of its own release")
                }
                response::GO_AWAY
                | response::SERVICE_NOT_AVAILABLE
                | response::SYSTEM_BUSY
                | response::FLOW_CONTROL
                | response::FLUSH_DISK_TIMEOUT
                | response::FLUSH_SLAVE_TIMEOUT
                | response::SLAVE_NOT_AVAILABLE => (StatusCode::SERVICE_UNAVAILABLE, ""),
                _ => (StatusCode::BAD_REQUEST, ""),
            },
            Error::Client(_)
            | Error::NoNameServer { .. }
            | Error::NoBrokers(_)
            | Error::NoMaster(_)
            | Error::RouteIsStale(_)
            | Error::SwitchoverUnconfirmed { .. } => (StatusCode::SERVICE_UNAVAILABLE, ""),
            Error::NoSuchTopic(_)
            | Error::TopicNotCreated(_)
            | Error::NoSuchConsumerGroup(_)
            | Error::NoSuchBrokerGroup { .. }
            | Error::NoSuchDeadLetter { .. }
            | Error::NoSuchMessage(_) => (StatusCode::NOT_FOUND, ""),
            Error::Invalid(_)
            | Error::InvalidName(_)
            | Error::NoSuchQueue { .. }
            | Error::OffsetOutOfRange { .. }
            | Error::TooFewReadQueues { .. } => (StatusCode::BAD_REQUEST, ""),
            Error::BrokerGroupNeeded { .. } => (StatusCode::BAD_REQUEST, "; choose one of these broker groups"),
            Error::QueueInUse { .. } => {
                (StatusCode::CONFLICT, "; lower the write queues first, and wait until no consumer group lags")
            }
            Error::ConsumersOnline(_) => (StatusCode::CONFLICT, "; stop them first"),
            Error::HasDeadLetters(_) => (StatusCode::CONFLICT, "; replay them first, or choose to delete them too"),
            _ => (StatusCode::CONFLICT, ""),
        };
        Self::new(status, text + advice)
    }
}

impl From<InvalidName> for Failure {
    fn from(error: InvalidName) -> Self {
        Self::invalid(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        json(self.status, &self)
    }
}

pub fn json(status: StatusCode, value: &impl Serialize) -> Response {
    match serde_json::to_string(value) {
        Ok(text) => (status, [(header::CONTENT_TYPE, "application/json")], text + "\n").into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
