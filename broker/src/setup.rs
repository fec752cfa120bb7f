//! Translates the broker's settings for the store and for the failover rules.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use gantry_config::{BrokerConfig, BrokerRole, FlushDiskType};
use gantry_failover::{LogPosition, MemberId, Mode, NameHash, Replication, RunId, Setup};
use gantry_protocol::peer::{Credentials, Secret};
use gantry_store::{FlushMode, IndexShape, Options, Retention, Store};

pub fn credentials(config: &BrokerConfig) -> Result<Credentials> {
    let secret = config.gantry_secret_file.as_deref().map(Secret::read).transpose()?;
    Ok(Credentials { cluster: config.broker_cluster_name.clone(), secret: secret.unwrap_or_default() })
}

/// Records and message ids hold an IP address, even where routes hold a name.
pub async fn own_address(config: &BrokerConfig) -> Result<SocketAddr> {
    let unknown = || format!("brokerIP1 is {}, which does not resolve to an address", config.broker_ip1);
    let addresses = tokio::net::lookup_host(config.client_address()).await.with_context(unknown)?;
    addresses.min_by_key(SocketAddr::is_ipv6).with_context(unknown)
}

pub fn store_options(config: &BrokerConfig, store_host: SocketAddr) -> Options {
    Options {
        commit_log_dir: config.store_path_commit_log.clone(),
        log_file_size: config.mapped_file_size_commit_log,
        queue_file_size: config.mapped_file_size_consume_queue,
        index: config.key_index.message_index_enable.then_some(IndexShape {
            slots: config.key_index.max_hash_slot_num,
            entries: config.key_index.max_index_num,
        }),
        flush_mode: match config.flush_disk_type {
            FlushDiskType::SyncFlush => FlushMode::Sync,
            FlushDiskType::AsyncFlush => FlushMode::Async,
        },
        store_host,
        ..Options::new(&config.store_path_root_dir)
    }
}

/// As it stands now, since these keys can change while the broker runs.
pub fn retention(config: &BrokerConfig) -> Retention {
    let keys = config.retention.get();
    Retention {
        max_age: keys.file_reserved_time,
        hours: keys.delete_when,
        hurry_above_percent: keys.disk_max_used_space_ratio,
        max_bytes: Some(keys.gantry_max_log_bytes).filter(|&bytes| bytes > 0),
        drop_above_percent: keys.clean_file_forcibly_enable.then_some(keys.disk_space_clean_forcibly_ratio),
        refuse_above_percent: keys.disk_space_warning_level_ratio,
    }
}

pub fn member(config: &BrokerConfig, store: &Store) -> Result<Setup> {
    let (id, mode) = match (&config.managed, config.broker_role) {
        (Some(managed), _) => (managed.ordinal.into(), Mode::Managed),
        (None, BrokerRole::Slave) => (config.broker_id, Mode::StaticSlave),
        (None, _) => (config.broker_id, Mode::StaticMaster),
    };
    let last_epoch = store.reader.catalog().epochs().last_epoch();
    Ok(Setup {
        member: MemberId(id.try_into().with_context(|| format!("a broker id is at most {}, not {id}", u16::MAX))?),
        name: NameHash::of(config.managed.as_ref().map_or(&config.broker_name, |managed| &managed.name)),
        run: RunId(getrandom::u64().map_err(|error| anyhow::anyhow!("cannot choose a run id: {error}"))?),
        store: store.identity.store_id(),
        mode,
        replication: if config.broker_role == BrokerRole::SyncMaster { Replication::Sync } else { Replication::Async },
        min_in_sync: config.min_in_sync_replicas,
        detect_after: config.gantry_detect_after,
        stamp: store.identity.stamp(),
        log: LogPosition { last_epoch, end: store.reader.end() },
        confirmed: store.reader.catalog().epochs().position(store.reader.saved_confirm_offset()),
    })
}
