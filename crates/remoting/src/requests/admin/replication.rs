//! This member's place in its group, for `mqadmin haStatus` and `getBrokerEpoch`, and for Gantry's own tools.

use gantry_engine::Error;
use gantry_engine::manage::MemberStatus;
use gantry_engine::role::Gate;
use gantry_engine::stats::End;
use gantry_failover::{Declined, SlaveProgress};
use gantry_protocol::body::MASTER_ID;
use gantry_protocol::code::response;
use gantry_protocol::header::Switchover;
use serde_json::{Value, json};

use crate::call::Call;
use crate::failure::{Answer, Failure};

pub fn status(member: &MemberStatus, call: &Call<'_>) -> Answer {
    let leads = member.role_state.role().leading.is_some();
    Ok(call.success().with_json(&if leads { of_a_master(member) } else { of_a_slave(member) }))
}

fn of_a_master(member: &MemberStatus) -> Value {
    let slaves: Vec<_> = member.role_state.with(|rules, _| rules.slaves().collect());
    let end = member.log.reader.end();
    let describe = |&SlaveProgress { member: slave, held, is_in_sync, .. }: &SlaveProgress| {
        let transfer = member.transfers.with(End::Slave(slave)).unwrap_or_default();
        json!({
            "addr": transfer.address.clone().unwrap_or_else(|| member.controllers.member_name(slave)),
            "slaveAckOffset": held,
            "diff": end.saturating_sub(held),
            "inSync": is_in_sync,
            "transferredByteInSecond": transfer.bytes_per_second(),
            "transferFromWhere": transfer.next,
        })
    };
    json!({
        "master": true,
        "masterCommitLogMaxOffset": end,
        "inSyncSlaveNums": slaves.iter().filter(|slave| slave.is_in_sync).count(),
        "haConnectionInfo": Vec::from_iter(slaves.iter().map(describe)),
    })
}

fn of_a_slave(member: &MemberStatus) -> Value {
    let transfer = member.transfers.with(End::Master);
    let is_connected = transfer.is_some();
    let transfer = transfer.unwrap_or_default();
    json!({
        "master": false,
        "haClientRuntimeInfo": {
            "activated": is_connected,
            "masterAddr": transfer.address.as_deref().unwrap_or("none"),
            "maxOffset": member.log.reader.end(),
            "transferredByteInSecond": transfer.bytes_per_second(),
            "lastReadTimestamp": transfer.copied_at,
            "lastWriteTimestamp": transfer.acknowledged_at,
            "masterFlushOffset": member.role_state.confirmed(),
        },
    })
}

pub fn epochs(member: &MemberStatus, call: &Call<'_>) -> Answer {
    let MemberStatus { config, log, role_state, .. } = member;
    let starts = log.reader.catalog().epochs().starts().to_vec();
    let end = log.reader.end();
    let ends = starts.iter().skip(1).map(|next| next.offset).chain([end.0]);
    let epochs = starts.iter().zip(ends);
    let epochs =
        epochs.map(|(start, end)| json!({"epoch": start.epoch, "startOffset": start.offset, "endOffset": end}));
    Ok(call.success().with_json(&json!({
        "clusterName": config.broker_cluster_name,
        "brokerName": config.broker_name,
        "brokerId": if role_state.role().leading.is_some() { MASTER_ID } else { config.own_broker_id() },
        "epochList": Vec::from_iter(epochs),
        "maxOffset": end,
    })))
}

pub fn group_status(gate: &Gate, call: &Call<'_>) -> Answer {
    if call.config.managed.is_none() {
        return Err(Failure::new(response::NOT_SUPPORTED, Declined::StaticRoles.to_string()));
    }
    let view = gate.group_view().ok_or_else(|| Error::unavailable("this member has not heard from the operator"))?;
    let mut status = json!(view);
    status["archive"] = json!(gate.archive.get());
    status["changes"] = json!(gate.master_changes());
    Ok(call.success().with_json(&status))
}

pub async fn switchover(member: &MemberStatus, call: &Call<'_>) -> Answer {
    let Switchover { to } = call.frame.header()?;
    Ok(call
        .success()
        .with_header(&Switchover { to: Some(member.switch_over(&call.caller.actor(), to.as_deref()).await?) }))
}
