//! Both ends of a repair connection. The damaged member names an offset, and its peer sends the log from there.

use std::time::Duration;

use anyhow::{Result, ensure};
use gantry_config::BrokerConfig;
use gantry_protocol::code::request;
use gantry_protocol::peer::{Credentials, Link, Purpose};
use gantry_protocol::{Encoding, Frame};
use gantry_store::peer_repair::{self, PeerRepair, Progress};
use gantry_store::{Error, Options};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::log::blocking;

const CHUNK_BYTES: usize = 512 << 10;
const LENDER_PATIENCE: Duration = Duration::from_secs(30);
/// Between two requests a borrower may read a whole log file, and write one.
const BORROWER_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ask {
    broker_name: String,
    offset: u64,
}

/// A frame with the bytes follows it.
#[derive(Serialize, Deserialize)]
struct Offer {
    /// The epoch at which the lender serves as master.
    leading: Option<u64>,
}

/// How borrowing from one peer ended.
pub enum Loan {
    Repaired,
    Useless { leading: Option<u64> },
    Away,
}

/// Lends until the borrower goes. Any member can, whatever its role.
pub async fn lend(
    mut link: Link,
    config: &BrokerConfig,
    options: Options,
    leading: impl Fn() -> Option<u64>,
) -> Result<()> {
    loop {
        let Ask { broker_name, offset } = timeout(BORROWER_PATIENCE, link.receive()).await??;
        ensure!(broker_name == config.broker_name, "a member of {broker_name:.64?} has asked for this group's log");
        let (offer, options) = (Offer { leading: leading() }, options.clone());
        let bytes = blocking(move || peer_repair::serve_range(&options, offset, CHUNK_BYTES)).await?;
        let frame = Frame::request(request::PEER_LOG).with_encoding(Encoding::Binary).with_body(bytes);
        timeout(BORROWER_PATIENCE, link.send(&offer)).await??;
        timeout(BORROWER_PATIENCE, link.sender.send_frame(frame)).await??;
    }
}

/// Only a failure of this member's own store is an error.
pub async fn borrow(peer: &str, config: &BrokerConfig, credentials: &Credentials, options: &Options) -> Result<Loan> {
    let Ok(mut link) = Link::connect(peer, credentials, Purpose::Repair).await else { return Ok(Loan::Away) };
    let options = options.clone();
    let mut mender = match blocking(move || PeerRepair::open(&options)).await {
        Ok(Some(mender)) => mender,
        Ok(None) => return Ok(Loan::Repaired),
        // Somebody is running `gantry store` on it.
        Err(Error::Locked { .. }) => return Ok(Loan::Away),
        Err(error) => return Err(error.into()),
    };
    loop {
        let ask = Ask { broker_name: config.broker_name.clone(), offset: mender.wanted() };
        let exchange = async {
            link.send(&ask).await?;
            anyhow::Ok((link.receive().await?, link.receiver.receive_frame().await?.body))
        };
        let Ok(Ok((Offer { leading }, bytes))) = timeout(LENDER_PATIENCE, exchange).await else {
            return Ok(Loan::Away);
        };
        let progress;
        (progress, mender) = blocking(move || (mender.take(&bytes), mender)).await;
        match progress? {
            Progress::More => {}
            Progress::Repaired => return Ok(Loan::Repaired),
            Progress::Useless => return Ok(Loan::Useless { leading }),
        }
    }
}
