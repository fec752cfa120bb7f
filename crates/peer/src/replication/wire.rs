//! What a master and a slave say to each other, and where the slave's log must resume.
//!
//! The slave says `Hello`, the master `Welcome`, the slave cuts its log and says `Resume`. From then on the master
//! sends log frames and the slave acknowledges them, each at least once a heartbeat.

use anyhow::{Context, Result};
use bytes::{Buf, BufMut, Bytes};
use gantry_engine::groups::GroupState;
use gantry_failover::{Epochs, Introduction, Rejection};
use gantry_model::LogOffset;
use gantry_protocol::code::request;
use gantry_protocol::{Encoding, Frame};
use gantry_store::{Inheritance, KeptOffset, Reader};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FromSlave {
    Hello {
        broker_name: String,
        slave: Introduction,
        /// Its last try ended for lack of space.
        #[serde(default)]
        disk_is_full: bool,
        /// A static slave's peer address, where its master can fetch bytes for a repair.
        address: Option<String>,
        /// The latest format of the store that it understands. The first release did not say.
        #[serde(default)]
        format: Option<u32>,
    },
    /// `groups` helps a master that has restarted, and so knows no consumer.
    Resume {
        from: LogOffset,
        kept: Vec<KeptOffset>,
        groups: Vec<GroupState>,
    },
    Holds(LogOffset),
    Kept(Vec<KeptOffset>),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FromMaster {
    Welcome(LogShape),
    Rejected(Rejection),
    /// The log has this format, which the slave does not understand. The first release logs this name as unknown.
    UpgradeToStoreFormat(u32),
    Groups(Vec<GroupState>),
    /// These kept offsets are in the confirmed log, or were superseded there, and the slave holds that much of it.
    Taken(Vec<KeptOffset>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogShape {
    pub start: LogOffset,
    pub end: LogOffset,
    pub file_size: u64,
    pub epochs: Epochs,
    /// Only a master says this, and only while its log begins with files that Apache's broker wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inheritance: Option<Inheritance>,
}

/// How a slave makes its log a prefix of its master's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alignment {
    CutTo(LogOffset),
    /// The master has deleted what follows this offset, up to which the two logs agree.
    Expired(LogOffset),
    /// Its log cannot be continued from the master's files.
    StartAgain,
    /// Its log has nothing in common with the master's, and is not empty.
    Unrelated,
}

impl LogShape {
    pub fn of(reader: &Reader) -> Self {
        let epochs = reader.catalog().epochs().clone();
        Self { start: reader.start(), end: reader.end(), file_size: reader.file_size(), epochs, inheritance: None }
    }

    /// With all that a slave needs to start again at the log's first file. It may wait for the disk.
    pub fn for_slaves(reader: &Reader) -> gantry_store::Result<Self> {
        loop {
            let (shape, inheritance) = (Self::of(reader), reader.inheritance()?);
            // Retention may have taken the first file meanwhile.
            if reader.start() == shape.start {
                return Ok(Self { inheritance, ..shape });
            }
        }
    }

    pub fn align_with(&self, master: &Self) -> Alignment {
        match self.epochs.shared_end(self.end.0, &master.epochs, master.end.0).map(LogOffset) {
            Some(shared) if shared >= master.start && shared > self.start => Alignment::CutTo(shared),
            Some(shared) if shared > self.start => Alignment::Expired(shared),
            None if !self.epochs.starts().is_empty() => Alignment::Unrelated,
            _ => Alignment::StartAgain,
        }
    }
}

/// Log bytes for the slave to write at `offset`. With none, it is a heartbeat.
pub struct LogFrame {
    pub offset: LogOffset,
    pub confirm_offset: LogOffset,
    pub bytes: Bytes,
}

impl LogFrame {
    /// The two offsets follow the bytes, so that adding them copies nothing.
    pub const TRAILER_BYTES: usize = 16;

    pub fn encode(offset: LogOffset, confirm_offset: LogOffset, mut bytes: Vec<u8>) -> Frame {
        bytes.put_u64(offset.0);
        bytes.put_u64(confirm_offset.0);
        Frame::request(request::PEER_LOG).with_encoding(Encoding::Binary).with_body(bytes)
    }

    pub fn decode(frame: Frame) -> Result<Self> {
        let mut bytes = frame.body;
        let mut offsets =
            bytes.split_off(bytes.len().checked_sub(Self::TRAILER_BYTES).context("a log frame is cut short")?);
        Ok(Self { offset: LogOffset(offsets.get_u64()), confirm_offset: LogOffset(offsets.get_u64()), bytes })
    }
}

#[cfg(test)]
mod tests {
    use gantry_failover::{EpochStart, RunId};

    use super::*;

    fn log(start: u64, end: u64, starts: &[(u64, u64)]) -> LogShape {
        let mut epochs = Epochs::default();
        starts.iter().for_each(|&(epoch, offset)| epochs.push(EpochStart { epoch, run: RunId(epoch), offset }));
        LogShape { start: LogOffset(start), end: LogOffset(end), file_size: 100, epochs, inheritance: None }
    }

    #[test]
    fn a_slave_keeps_what_it_shares_if_the_master_can_continue_from_there() {
        let master = log(100, 300, &[(1, 0), (2, 150)]);
        assert_eq!(log(0, 180, &[(1, 0)]).align_with(&master), Alignment::CutTo(LogOffset(150)));
        assert_eq!(log(0, 120, &[(1, 0)]).align_with(&master), Alignment::CutTo(LogOffset(120)));
        assert_eq!(log(0, 80, &[(1, 0)]).align_with(&master), Alignment::Expired(LogOffset(80)));
        assert_eq!(log(200, 250, &[(1, 0)]).align_with(&master), Alignment::StartAgain);
        assert_eq!(log(0, 0, &[]).align_with(&master), Alignment::StartAgain);
        assert_eq!(log(0, 50, &[(7, 0)]).align_with(&master), Alignment::Unrelated);
    }
}
