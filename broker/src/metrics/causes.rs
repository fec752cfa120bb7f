//! Why a request was refused, and why a consumer's offset was corrected.

use gantry_failover::Service;
use gantry_protocol::Refusal;
use gantry_protocol::code::response;

use crate::connection::Denial;

/// How the store's errors for lack of space begin.
const DISK_FULL: [&str; 2] = ["the disk is full", "the disk has too few"];

macro_rules! labels {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $label:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$note])* $variant,)* }

        impl $name {
            /// Indexed by `as usize`.
            pub const LABELS: &[&str] = &[$($label),*];
        }
    };
}

labels! {
    /// Of a refusal.
    Cause {
        Unauthenticated = "unauthenticated",
        Unauthorized = "unauthorized",
        Insecure = "insecure",
        DiskFull = "disk_full",
        TooFewInSync = "too_few_in_sync",
        Isolated = "isolated",
        NoMaster = "no_master",
        NotMaster = "not_master",
        WrongGroup = "wrong_group",
        /// Mostly a write that the group did not confirm in time.
        Unavailable = "unavailable",
        Invalid = "invalid",
        NoTopic = "no_topic",
        NoGroup = "no_group",
        /// By a topic's, a group's or the broker's settings, whoever asks.
        Forbidden = "forbidden",
        Busy = "busy",
        Unsupported = "unsupported",
        Error = "error",
    }
}

labels! {
    /// Why an offset that a consumer gave could not be right.
    Correction {
        BeforeStart = "before_start",
        PastEnd = "past_end",
        /// It counted messages that a forced promotion lost.
        AfterLoss = "after_loss",
    }
}

impl Cause {
    /// For a handler's refusal. `None` for those that are ordinary answers, such as "no offset yet".
    pub fn of(refusal: &Refusal) -> Option<Self> {
        use response::*;
        Some(match refusal.code {
            QUERY_NOT_FOUND | CONSUMER_NOT_ONLINE | SUBSCRIPTION_NOT_EXIST | SUBSCRIPTION_NOT_LATEST => return None,
            SERVICE_NOT_AVAILABLE if DISK_FULL.iter().any(|start| refusal.remark.starts_with(start)) => Self::DiskFull,
            SERVICE_NOT_AVAILABLE => Self::Unavailable,
            MESSAGE_ILLEGAL | INVALID_PARAMETER | SUBSCRIPTION_PARSE_FAILED => Self::Invalid,
            TOPIC_NOT_EXIST => Self::NoTopic,
            GROUP_NOT_EXIST => Self::NoGroup,
            NO_PERMISSION => Self::Forbidden,
            SYSTEM_BUSY | FLOW_CONTROL => Self::Busy,
            NOT_SUPPORTED => Self::Unsupported,
            _ => Self::Error,
        })
    }

    pub fn of_denial(denial: Denial, refusal: &Refusal) -> Self {
        match denial {
            _ if refusal.code != response::NO_PERMISSION => Self::Invalid,
            Denial::Insecure => Self::Insecure,
            Denial::Unauthenticated => Self::Unauthenticated,
            Denial::Unauthorized => Self::Unauthorized,
        }
    }

    /// For a request that a member refuses because of its role.
    pub fn of_role(service: Service) -> Self {
        match service {
            Service::Refuse(gantry_failover::Refusal::TooFewInSync { .. }) => Self::TooFewInSync,
            Service::Refuse(gantry_failover::Refusal::Isolated) => Self::Isolated,
            Service::Relay(_) | Service::Slave => Self::NotMaster,
            Service::Serve | Service::Hold | Service::ReadOnly | Service::Unavailable => Self::NoMaster,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::refusal_of;

    #[test]
    fn a_full_disk_is_told_from_other_trouble_with_the_same_code() {
        let full = gantry_store::Error::Full { action: "append to", path: "log".into() };
        let crowded = gantry_store::Error::NoRoomForQueue { topic: "T".into(), queue: 0, lacking: "inodes" };
        assert_eq!(Cause::of(&refusal_of(crowded)), Some(Cause::DiskFull));
        assert_eq!(Cause::of(&refusal_of(full.clone())), Some(Cause::DiskFull));
        assert_eq!(Cause::of(&refusal_of(gantry_store::Error::Stopped(full.into()))), Some(Cause::Unavailable));
    }
}
