//! The broker's settings.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use crate::host::Host;
use crate::join::JoinConfig;
use crate::live::Live;
use crate::settings::ConfigEntries;
use crate::value::{boolean, millis, name, number, one_of, path};
use crate::{
    ArchiveConfig, ArchiveLocation, ConfigError, DeliverySettings, KeyIndexConfig, RetentionConfig, address, keys,
    metrics, parse_address_list, tls,
};

const MIB: u32 = 1 << 20;
const QUEUE_ENTRY_BYTES: u64 = 20;

/// A broker's settings. Each field is the key of the same name, and has Apache RocketMQ's default.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BrokerConfig {
    pub broker_cluster_name: String,
    /// The name of the group: a master and its slaves share it.
    pub broker_name: String,
    /// 0 for a master and for a managed member, above 0 for a static slave.
    pub broker_id: u64,
    /// `host:port` entries. A broker with none registers nowhere.
    pub namesrv_addr: Vec<String>,
    /// The IP address or host name that clients are given.
    pub broker_ip1: String,
    /// The IP address or host name that slaves are given.
    pub broker_ip2: String,
    pub bind_address: IpAddr,
    /// Clients use this port and the one 2 below it.
    pub listen_port: u16,
    /// The peer port, for replication and assignments.
    pub ha_listen_port: u16,
    /// A static slave's master, if the name servers are not to be asked for it.
    pub ha_master_address: Option<String>,
    /// 4 allows reading, 2 writing.
    pub broker_permission: u32,
    pub broker_role: BrokerRole,
    pub flush_disk_type: FlushDiskType,
    pub flush_interval_commit_log: Duration,
    pub sync_flush_timeout: Duration,
    /// Counts the master.
    pub min_in_sync_replicas: usize,
    pub store_path_root_dir: PathBuf,
    /// Unless set, the log is in `commitlog` under the root.
    pub store_path_commit_log: Option<PathBuf>,
    /// In bytes.
    pub mapped_file_size_commit_log: u64,
    /// In bytes, rounded up to whole 20-byte entries.
    pub mapped_file_size_consume_queue: u64,
    /// The largest body, in bytes.
    pub max_message_size: usize,
    pub auto_create_topic_enable: Live<bool>,
    pub default_topic_queue_nums: Live<u32>,
    pub auto_create_subscription_group: Live<bool>,
    pub long_polling_enable: bool,
    /// How long a client stays in its groups without a heartbeat.
    pub channel_expired_timeout: Duration,
    /// At most a minute, so that one lost registration does not expire the route.
    pub register_name_server_period: Duration,
    /// Holds the secret that Gantry's servers prove to each other.
    pub gantry_secret_file: Option<PathBuf>,
    /// `gantryDetectAfterSeconds`: how long a peer may be silent before it counts as lost.
    pub gantry_detect_after: Duration,
    /// `gantryCoalesceMicros`: the longest that a request waits to be handled with others.
    pub gantry_coalesce: Duration,
    /// 0 stands for one for every two cores.
    pub gantry_client_threads: usize,
    /// The file of users. Present exactly if `aclEnable` is set.
    pub acl_file: Option<PathBuf>,
    pub tls: Option<gantry_model::tls::Settings>,
    /// `metricsPromExporterHost` and its port, unless `metricsExporterType` is `DISABLE`.
    pub metrics_address: Option<SocketAddr>,
    /// `metricsOtelCardinalityLimit`: the most series of one metric.
    pub metrics_series_limit: usize,
    pub delivery: DeliverySettings,
    pub retention: Live<RetentionConfig>,
    pub key_index: KeyIndexConfig,
    pub archive: Option<ArchiveConfig>,
    /// The archive that a new broker group is restored from, and reads its older messages from.
    pub source: Option<ArchiveLocation>,
    /// Present when the operator or `gantry up` assigns this broker its role.
    pub managed: Option<Managed>,
    /// See [`Self::own_cluster`].
    pub gantry_cluster_name: Option<String>,
    pub join: Option<JoinConfig>,
}

/// What a broker whose role is assigned knows about itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Managed {
    /// `gantryMember`, which ends in `-<ordinal>`.
    pub name: String,
    pub ordinal: u32,
    /// `gantryGroupListenPort`: where connections to the group's address arrive.
    pub group_listen_port: u16,
}

/// When a send is acknowledged, as far as slaves are concerned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BrokerRole {
    AsyncMaster,
    SyncMaster,
    Slave,
}

/// When a send is acknowledged, as far as the disk is concerned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FlushDiskType {
    AsyncFlush,
    SyncFlush,
}

const ROLES: [(&str, BrokerRole); 3] =
    [("ASYNC_MASTER", BrokerRole::AsyncMaster), ("SYNC_MASTER", BrokerRole::SyncMaster), ("SLAVE", BrokerRole::Slave)];

const FLUSH_TYPES: [(&str, FlushDiskType); 2] =
    [("ASYNC_FLUSH", FlushDiskType::AsyncFlush), ("SYNC_FLUSH", FlushDiskType::SyncFlush)];

impl fmt::Display for BrokerRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(ROLES[*self as usize].0)
    }
}

impl fmt::Display for FlushDiskType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(FLUSH_TYPES[*self as usize].0)
    }
}

/// The defaults of a broker named `broker-a` on loopback, whatever the machine. Meant for tests.
impl Default for BrokerConfig {
    fn default() -> Self {
        let loopback = [("bindAddress".to_owned(), "127.0.0.1".to_owned())];
        Self::parse_on(&Host::loopback(), "", &loopback).expect("the defaults are valid").0
    }
}

impl BrokerConfig {
    /// Reads the text of a `broker.conf`, then `overrides`. Also returns a warning for each key that has no effect.
    pub fn parse(text: &str, overrides: &[(String, String)]) -> Result<(Self, Vec<String>), ConfigError> {
        Self::parse_on(&Host::detect(), text, overrides)
    }

    /// The cluster's name between Gantry's servers and in metrics. Clients see `broker_cluster_name`, which an Apache
    /// cluster may share.
    pub fn own_cluster(&self) -> &str {
        self.gantry_cluster_name.as_deref().unwrap_or(&self.broker_cluster_name)
    }

    /// Under which routes list this member's own address.
    pub fn own_broker_id(&self) -> u64 {
        self.managed.as_ref().map_or(self.broker_id, |managed| u64::from(managed.ordinal) + 1)
    }

    /// The `host:port` at which clients reach this broker.
    pub fn client_address(&self) -> String {
        address::join(&self.broker_ip1, self.listen_port)
    }

    /// The `host:port` at which slaves reach this broker.
    pub fn peer_address(&self) -> String {
        address::join(&self.broker_ip2, self.ha_listen_port)
    }

    pub(crate) fn parse_on(
        host: &Host,
        text: &str,
        overrides: &[(String, String)],
    ) -> Result<(Self, Vec<String>), ConfigError> {
        let mut settings = ConfigEntries::read(text, overrides, &keys::BROKER)?;
        let config = Self::take(&mut settings, host)?;
        let conflict = config.conflict().map(|(key, reason)| settings.error(key, reason));
        // A refused mode comes first: it usually explains the conflict.
        let warnings = settings.finish()?;
        conflict.map_or(Ok((config, warnings)), Err)
    }

    fn take(s: &mut ConfigEntries, host: &Host) -> Result<Self, ConfigError> {
        let bind_address = s.take("bindAddress", address::ip)?.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let own_ip = if bind_address.is_unspecified() { host.ip } else { bind_address };
        let broker_ip1 = s.take_optional("brokerIP1", address::advertised_host)?.unwrap_or_else(|| own_ip.to_string());
        let listen_port = s.take("listenPort", number(3..=u16::MAX - 2))?.unwrap_or(10911);
        let namesrv_addr = match s.take_optional("namesrvAddr", parse_address_list)? {
            Some(addresses) => addresses,
            None => parse_address_list(&host.name_servers).map_err(|reason| s.error("NAMESRV_ADDR", reason))?,
        };
        let managed = Managed::take(s, listen_port)?;
        Ok(Self {
            broker_cluster_name: s.take("brokerClusterName", name)?.unwrap_or_else(|| "DefaultCluster".into()),
            broker_name: s.take("brokerName", name)?.unwrap_or_else(|| host.name.clone()),
            broker_id: s.take("brokerId", broker_id)?.unwrap_or(0),
            namesrv_addr,
            broker_ip2: s.take_optional("brokerIP2", address::advertised_host)?.unwrap_or_else(|| broker_ip1.clone()),
            broker_ip1,
            bind_address,
            listen_port,
            ha_listen_port: s
                .take("haListenPort", number(0..=u16::MAX))?
                .filter(|port| *port != 0)
                .unwrap_or(listen_port + 1),
            ha_master_address: s.take_optional("haMasterAddress", address::address)?,
            broker_permission: s.take("brokerPermission", number(0..=7))?.unwrap_or(6),
            broker_role: s.take("brokerRole", one_of(&ROLES))?.unwrap_or(BrokerRole::AsyncMaster),
            flush_disk_type: s.take("flushDiskType", one_of(&FLUSH_TYPES))?.unwrap_or(FlushDiskType::AsyncFlush),
            flush_interval_commit_log: s.take("flushIntervalCommitLog", millis)?.unwrap_or(Duration::from_millis(500)),
            sync_flush_timeout: s.take("syncFlushTimeout", millis)?.unwrap_or(Duration::from_secs(5)),
            min_in_sync_replicas: s.take("minInSyncReplicas", number(1..=64))?.unwrap_or(1),
            store_path_root_dir: s.take("storePathRootDir", path)?.unwrap_or_else(|| host.home.join("store")),
            store_path_commit_log: s.take_optional("storePathCommitLog", single_path)?,
            mapped_file_size_commit_log: s
                .take("mappedFileSizeCommitLog", number(MIB.into()..=i32::MAX as u64))?
                .unwrap_or(1 << 30),
            mapped_file_size_consume_queue: s
                .take("mappedFileSizeConsumeQueue", number(QUEUE_ENTRY_BYTES..=1 << 30))?
                .map_or(6_000_000, |size| size.next_multiple_of(QUEUE_ENTRY_BYTES)),
            // Clients refuse frames over 16 MiB, so a larger message could be stored but never pulled.
            max_message_size: s.take("maxMessageSize", number(1..=15 * MIB))?.unwrap_or(4 * MIB) as usize,
            auto_create_topic_enable: s.take("autoCreateTopicEnable", boolean)?.unwrap_or(true).into(),
            default_topic_queue_nums: s.take("defaultTopicQueueNums", number(1..=1024))?.unwrap_or(8).into(),
            auto_create_subscription_group: s.take("autoCreateSubscriptionGroup", boolean)?.unwrap_or(true).into(),
            long_polling_enable: s.take("longPollingEnable", boolean)?.unwrap_or(true),
            channel_expired_timeout: s.take("channelExpiredTimeout", millis)?.unwrap_or(Duration::from_secs(120)),
            register_name_server_period: s
                .take("registerNameServerPeriod", millis)?
                .unwrap_or(Duration::from_secs(30))
                .clamp(Duration::from_millis(100), Duration::from_secs(60)),
            gantry_secret_file: s.take_optional("gantrySecretFile", path)?,
            gantry_coalesce: Duration::from_micros(s.take("gantryCoalesceMicros", number(0..=5000))?.unwrap_or(1000)),
            gantry_client_threads: s.take("gantryClientThreads", number(0..=1024))?.unwrap_or(0),
            gantry_detect_after: Duration::from_secs(
                s.take("gantryDetectAfterSeconds", number(1..=3600))?.unwrap_or(3),
            ),
            acl_file: acl_file(s, host)?,
            tls: tls::take(s)?,
            metrics_address: metrics::take(s, bind_address, 5557)?,
            metrics_series_limit: s.take("metricsOtelCardinalityLimit", number(1..=1_000_000))?.unwrap_or(2000),
            delivery: DeliverySettings::take(s)?,
            retention: RetentionConfig::take(s)?.into(),
            key_index: KeyIndexConfig::take(s)?,
            gantry_cluster_name: s.take_optional("gantryClusterName", name)?,
            join: JoinConfig::take(s, managed.is_some())?,
            archive: ArchiveConfig::take(s)?,
            source: ArchiveConfig::take_source(s)?,
            managed,
        })
    }

    /// The first key that contradicts another, and why.
    fn conflict(&self) -> Option<(&'static str, &'static str)> {
        let is_slave = self.broker_role == BrokerRole::Slave;
        let is_managed = self.managed.is_some();
        let client_ports = [self.listen_port, self.listen_port - 2];
        let group_port_is_taken = self.managed.as_ref().is_some_and(|managed| {
            client_ports.contains(&managed.group_listen_port) || managed.group_listen_port == self.ha_listen_port
        });
        let place = |location: &ArchiveLocation| (location.url.clone(), location.endpoint.clone());
        let writes_to_source =
            self.archive.as_ref().is_some_and(|own| Some(place(&own.location)) == self.source.as_ref().map(place));
        let checks = [
            (!is_managed && self.source.is_some(), "gantrySourceUrl", "a restore needs the operator or `gantry up`"),
            (writes_to_source, "gantryArchiveUrl", "a restored cluster needs an archive of its own, not its source"),
            (
                is_managed && is_slave,
                "brokerRole",
                "a managed member is told its role; use SYNC_MASTER or ASYNC_MASTER",
            ),
            (is_managed && self.broker_id != 0, "brokerId", "a managed member is told its id"),
            (is_managed && self.ha_master_address.is_some(), "haMasterAddress", "a managed member is told its master"),
            (is_slave && self.broker_id == 0, "brokerId", "brokerRole=SLAVE needs a brokerId above 0"),
            (!is_slave && self.broker_id != 0, "brokerId", "a master's id is 0; for a slave, set brokerRole=SLAVE"),
            (
                is_slave && self.namesrv_addr.is_empty() && self.ha_master_address.is_none(),
                "brokerRole",
                "a slave needs namesrvAddr or haMasterAddress to find its master",
            ),
            (client_ports.contains(&self.ha_listen_port), "haListenPort", "clients use listenPort and listenPort - 2"),
            (group_port_is_taken, "gantryGroupListenPort", "listenPort, listenPort - 2 and haListenPort are taken"),
        ];
        checks.into_iter().find(|(failed, ..)| *failed).map(|(_, key, reason)| (key, reason))
    }
}

impl Managed {
    fn take(s: &mut ConfigEntries, listen_port: u16) -> Result<Option<Self>, ConfigError> {
        let port = s.take("gantryGroupListenPort", number(1..=u16::MAX))?;
        let managed = s.take("gantryMember", |value| {
            let ordinal = value.rsplit_once('-').and_then(|(_, ordinal)| ordinal.parse::<u16>().ok());
            let ordinal = ordinal.ok_or("expected a name that ends in -<ordinal>, such as orders-broker-a-0")?;
            Ok(Self { name: name(value)?, ordinal: ordinal.into(), group_listen_port: port.unwrap_or(listen_port + 2) })
        })?;
        if managed.is_none() && port.is_some() {
            return Err(s.error("gantryGroupListenPort", "only a broker with gantryMember has a group port"));
        }
        Ok(managed)
    }
}

fn acl_file(s: &mut ConfigEntries, host: &Host) -> Result<Option<PathBuf>, ConfigError> {
    let named = s.take_optional("gantryAclFile", path)?;
    if !s.take("aclEnable", boolean)?.unwrap_or(false) {
        return named.map_or(Ok(None), |_| Err(s.error("gantryAclFile", "it counts only with aclEnable=true")));
    }
    let home = s.take_optional("rocketmqHome", path)?.or_else(|| host.rocketmq_home.clone());
    let file = named.or(home.map(|home| home.join("conf/plain_acl.yml")));
    file.map(Some).ok_or_else(|| s.error("aclEnable", "set ROCKETMQ_HOME for its conf/plain_acl.yml, or gantryAclFile"))
}

fn broker_id(value: &str) -> Result<u64, String> {
    if value == "-1" {
        return Err("-1 belongs to controller and DLedger modes, which Gantry does not have".into());
    }
    number(0..=i32::MAX as u64)(value)
}

fn single_path(value: &str) -> Result<PathBuf, String> {
    if value.contains(',') { Err("not supported: Gantry keeps its log in one directory".into()) } else { path(value) }
}

/// Whether a broker would take this setting and do nothing with it.
pub fn has_no_effect(key: &str, value: &str) -> bool {
    let setting = [(key.to_owned(), value.to_owned())];
    let parsed = BrokerConfig::parse_on(&Host::loopback(), "", &setting);
    parsed.is_ok_and(|(_, warnings)| warnings.iter().any(|warning| warning.ends_with(crate::settings::NO_EFFECT)))
}

#[cfg(test)]
mod tests;
