//! Has a broker group's master hand over to a slave.

use std::time::{Duration, Instant};

use gantry_protocol::code::{request, response};
use gantry_protocol::header::Switchover;
use gantry_protocol::{ClientError, Frame, Refusal};
use serde::Serialize;

use crate::cluster::{Cluster, master_of};
use crate::error::{Context, Error, Result, is_denial};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SwitchedOver {
    pub duration_millis: u64,
    pub group: String,
    pub master: String,
}

/// Without `to`, any slave that is in sync takes over.
pub async fn switch_over(cluster: &Cluster, group: String, to: Option<String>) -> Result<SwitchedOver> {
    let groups = cluster.info().await?.broker_addr_table;
    let Some(routed) = groups.get(&group) else {
        return Err(Error::NoSuchBrokerGroup { name: group, known: groups.into_keys().collect() });
    };
    let master = cluster.dialer.connect(master_of(routed)?).await?.with_timeout(ANSWER_TIMEOUT);
    let began = Instant::now();
    // Never repeated: if only the answer was lost, a second order would hand the group back.
    let order = Frame::request(request::SWITCHOVER).with_header(&Switchover { to });
    let named = |reply: Frame| reply.header::<Switchover>()?.to.ok_or(Refusal::invalid("the answer names no master"));
    match master.ask(order).await.map(named) {
        Ok(Ok(master)) => Ok(SwitchedOver { group, master, duration_millis: began.elapsed().as_millis() as u64 }),
        Ok(Err(unreadable)) => Err(Error::SwitchoverUnconfirmed { group, cause: unreadable.into() }),
        Err(error) if error.code() == Some(response::NOT_SUPPORTED) => Err(Error::SwitchoverUnsupported(group)),
        Err(error) if is_denial(&error) => Err(error).context(format!("{group} did not switch over")),
        Err(ClientError::Refused(refusal)) => Err(Error::SwitchoverRefused { group, remark: refusal.remark }),
        Err(cause) => Err(Error::SwitchoverUnconfirmed { group, cause }),
    }
}
