//! Why a call has no successful reply, in gRPC's codes.

use gantry_engine::stats::RefusalCause;
use gantry_engine::{Error, ErrorKind};
use gantry_grpc_protocol::types::{Code, Status};

pub type Answer<T> = Result<T, Failure>;

#[derive(Debug)]
pub enum Failure {
    /// The cause is `None` for an ordinary answer, such as "no message yet".
    Refused(Status, Option<RefusalCause>),
    /// Nothing was done. The call must go through the gate again.
    RoleChanged,
}

impl Failure {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Status::new(code, message).into()
    }

    /// Gives errors of one kind a more exact code.
    pub fn naming(kind: ErrorKind, code: Code) -> impl Fn(Error) -> Self {
        move |error| if error.kind == kind { Self::new(code, error.message) } else { error.into() }
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let cause = cause_of(status.code());
        Self::Refused(status, cause)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind {
            ErrorKind::RoleChanged => Self::RoleChanged,
            ErrorKind::DiskFull => Self::Refused(status_of(error), Some(RefusalCause::DiskFull)),
            ErrorKind::Throttled => Self::Refused(status_of(error), Some(RefusalCause::Throttled)),
            _ => status_of(error).into(),
        }
    }
}

pub fn status_of(error: Error) -> Status {
    let code = match error.kind {
        ErrorKind::Unavailable | ErrorKind::RoleChanged => Code::HaNotAvailable,
        ErrorKind::Denied => Code::Unauthorized,
        ErrorKind::Forbidden => Code::Forbidden,
        ErrorKind::Invalid | ErrorKind::IllegalMessage => Code::BadRequest,
        ErrorKind::WrongMessageType => Code::MessagePropertyConflictWithType,
        ErrorKind::UnreadableFilter => Code::IllegalFilterExpression,
        ErrorKind::NoSuchTopic => Code::TopicNotFound,
        ErrorKind::NoSuchGroup => Code::ConsumerGroupNotFound,
        ErrorKind::StaleHandle => return invalid_handle(&error.message),
        ErrorKind::Busy | ErrorKind::Throttled => Code::TooManyRequests,
        ErrorKind::Unsupported => Code::Unsupported,
        ErrorKind::DiskFull | ErrorKind::NoSubscription | ErrorKind::OutdatedSubscription | ErrorKind::Other => {
            Code::InternalServerError
        }
    };
    Status::new(code, error.message)
}

/// Java shows only the code's number, and applications look for its name, which Apache's answer has.
pub fn invalid_handle(why: &str) -> Status {
    Status::new(Code::InvalidReceiptHandle, format!("INVALID_RECEIPT_HANDLE: {why}"))
}

pub fn cause_of(code: Code) -> Option<RefusalCause> {
    Some(match code {
        Code::Ok | Code::MultipleResults | Code::MessageNotFound => return None,
        Code::Unauthorized => RefusalCause::Unauthorized,
        Code::Forbidden => RefusalCause::Forbidden,
        Code::TopicNotFound => RefusalCause::NoTopic,
        Code::ConsumerGroupNotFound => RefusalCause::NoGroup,
        Code::TooManyRequests => RefusalCause::Busy,
        Code::HaNotAvailable | Code::MasterPersistenceTimeout | Code::SlavePersistenceTimeout => {
            RefusalCause::Unavailable
        }
        Code::NotImplemented | Code::Unsupported => RefusalCause::Unsupported,
        Code::InternalError | Code::InternalServerError => RefusalCause::Error,
        _ => RefusalCause::Invalid,
    })
}

/// The status of a reply whose entries each have their own.
pub fn overall<'a>(mut entries: impl Iterator<Item = &'a Option<Status>>) -> Status {
    let first = entries.next().cloned().flatten().unwrap_or_else(Status::ok);
    let is_alike = entries.flatten().all(|other| other.code == first.code);
    if is_alike { first } else { Status::new(Code::MultipleResults, "the entries have different outcomes") }
}
