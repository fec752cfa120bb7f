//! Why an operation failed. The messages state the fact, and leave advice about flags and commands to the caller.

use gantry_model::names::InvalidName;
use gantry_model::record::RecordError;
use gantry_protocol::code::response;
use gantry_protocol::{ClientError, Refusal};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    InvalidName(#[from] InvalidName),
    #[error(transparent)]
    DamagedMessage(#[from] RecordError),
    /// Says where `source` happened, or how far the operation had come.
    #[error("{context}")]
    Context { context: String, source: Box<Error> },

    #[error("{}", failures.join("; "))]
    NoNameServer { failures: Vec<String>, uses_tls: bool, uses_tunnel: bool },
    #[error("{0}")]
    UntrustedNameServer(ClientError),
    #[error("{address} did not answer as a name server would: {refusal}")]
    NotANameServer { address: String, refusal: Refusal },
    #[error("no broker has registered with {}", .0.join(";"))]
    NoBrokers(Vec<String>),
    #[error("{0} has no master")]
    NoMaster(String),
    #[error("there is no group {name:?}; there are {}", known.join(", "))]
    NoSuchBrokerGroup { name: String, known: Vec<String> },
    #[error("{topic} has queues on {}", choices.join(", "))]
    BrokerGroupNeeded { topic: String, choices: Vec<String> },

    #[error("no broker has the topic {0}")]
    NoSuchTopic(String),
    #[error("no broker has the topic {0} or creates topics by itself")]
    TopicNotCreated(String),
    #[error("no master takes sends to {0}")]
    NotWritable(String),
    #[error("{topic} already exists, with {queues} queues on {broker}")]
    TopicExists { topic: String, queues: u32, broker: String },
    #[error("{topic} already exists, with the message type {message_type}")]
    TopicHasType { topic: String, message_type: &'static str },
    #[error("consumers would read only {read} queues of {topic}")]
    TooFewReadQueues { topic: String, read: u32 },
    #[error("queue {queue} on {broker} holds messages that nobody could read any more")]
    QueueInUse { queue: u32, broker: String, goal: u32 },
    #[error("the brokers made the change, but the route of {0} does not show it yet")]
    RouteIsStale(String),

    #[error("no broker has the consumer group {0}")]
    NoSuchConsumerGroup(String),
    #[error("no broker has the consumer group {group}; did you mean {known}?")]
    MistypedConsumerGroup { group: String, known: String },
    #[error("{0} has no offsets and no consumer online, so its topics are not known")]
    NoTopicsKnown(String),
    #[error("{group} already exists, with other settings on {broker}")]
    ConsumerGroupExists { group: String, broker: String },
    #[error("consumers of {0} are online, and would create it again")]
    ConsumersOnline(String),
    #[error("{0} has dead letters")]
    HasDeadLetters(String),
    #[error("{group} has no dead letter with the id {id}")]
    NoSuchDeadLetter { group: String, id: String },
    #[error("{topic} has {count} queues on {broker}, numbered from 0")]
    NoSuchQueue { topic: String, count: usize, broker: String },
    #[error("choose an offset from {first} to {end}, the end of that queue")]
    OffsetOutOfRange { first: u64, end: u64 },
    /// Says why what was asked for cannot be done as it was asked.
    #[error("{0}")]
    Invalid(String),
    /// Says what was looked for.
    #[error("{0}")]
    NoSuchMessage(String),
    /// Says why each broker group is left out.
    #[error("no broker group answered. {0}")]
    NoAnswer(String),
    #[error("{0:?} is not where an earlier page of this list said to go on")]
    NoSuchPage(String),
    #[error("{0} is Apache's or of an earlier release, and cannot cancel a delayed message by its id")]
    CancelUnsupported(String),

    /// Says why a step of a migration was refused, or has not ended.
    #[error("{0}")]
    Migration(String),

    #[error("{0} cannot switch over: only groups under Gantry's operator or `gantry up` can")]
    SwitchoverUnsupported(String),
    #[error("{group} did not switch over: {remark}")]
    SwitchoverRefused { group: String, remark: String },
    /// The group may or may not have switched over.
    #[error("{cause}")]
    SwitchoverUnconfirmed { group: String, cause: ClientError },
}

impl Error {
    /// The error without its contexts.
    pub fn root(&self) -> &Self {
        if let Self::Context { source, .. } = self { source.root() } else { self }
    }

    pub fn is_denial(&self) -> bool {
        matches!(self.root(), Self::Client(error) if is_denial(error))
    }
}

pub(crate) trait Context<T> {
    fn context(self, context: impl ToString) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context(self, context: impl ToString) -> Result<T> {
        self.map_err(|error| Error::Context { context: context.to_string(), source: Box::new(error.into()) })
    }
}

pub fn is_denial(error: &ClientError) -> bool {
    error.code() == Some(response::NO_PERMISSION)
}

/// `None` if the request was denied, for what an operation can do without.
pub(crate) fn if_allowed<T>(outcome: Result<T, ClientError>) -> Result<Option<T>, ClientError> {
    match outcome {
        Err(error) if is_denial(&error) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The server answered the TLS handshake, but not acceptably. To hang up on it is normal in a failover.
pub(crate) fn is_untrusted(error: &ClientError) -> bool {
    let ClientError::Connect { cause, .. } = error else { return false };
    cause.get_ref().is_some_and(|cause| cause.is::<rustls::Error>())
}
