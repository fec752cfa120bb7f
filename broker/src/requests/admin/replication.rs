//! This member's place in its group, in the forms of `mqadmin haStatus` and `getBrokerEpoch`.

use gantry_failover::SlaveProgress;
use gantry_protocol::body::MASTER_ID;
use serde_json::{Value, json};

use crate::replication::End;
use crate::requests::{Answer, Call, Services};
use crate::routes::own_entry;

pub fn status(call: &Call<'_>) -> Answer {
    let services = call.services;
    let leads = services.standing.stance().leading.is_some();
    Ok(call.success().with_json(&if leads { of_a_master(services) } else { of_a_slave(services) }))
}

fn of_a_master(services: &Services) -> Value {
    let slaves: Vec<_> = services.standing.with(|member, _| member.slaves().collect());
    let end = services.log.reader.end();
    let describe = |&SlaveProgress { member, held, is_in_sync, .. }: &SlaveProgress| {
        let transfer = services.transfers.with(End::Slave(member)).unwrap_or_default();
        json!({
            "addr": transfer.address.clone().unwrap_or_else(|| services.controllers.member_name(member)),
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

fn of_a_slave(services: &Services) -> Value {
    let transfer = services.transfers.with(End::Master);
    let is_connected = transfer.is_some();
    let transfer = transfer.unwrap_or_default();
    json!({
        "master": false,
        "haClientRuntimeInfo": {
            "activated": is_connected,
            "masterAddr": transfer.address.as_deref().unwrap_or("none"),
            "maxOffset": services.log.reader.end(),
            "transferredByteInSecond": transfer.bytes_per_second(),
            "lastReadTimestamp": transfer.copied_at,
            "lastWriteTimestamp": transfer.acknowledged_at,
            "masterFlushOffset": services.standing.confirmed(),
        },
    })
}

pub fn epochs(call: &Call<'_>) -> Answer {
    let Services { config, log, standing, .. } = call.services;
    let starts = log.reader.catalog().epochs().starts().to_vec();
    let end = log.reader.end();
    let ends = starts.iter().skip(1).map(|next| next.offset).chain([end]);
    let epochs = starts.iter().zip(ends);
    let epochs =
        epochs.map(|(start, end)| json!({"epoch": start.epoch, "startOffset": start.offset, "endOffset": end}));
    Ok(call.success().with_json(&json!({
        "clusterName": config.broker_cluster_name,
        "brokerName": config.broker_name,
        "brokerId": if standing.stance().leading.is_some() { MASTER_ID } else { own_entry(config).broker_id },
        "epochList": Vec::from_iter(epochs),
        "maxOffset": end,
    })))
}
