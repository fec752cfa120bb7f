//! Writes a server's settings back out, defaults included.

use std::fmt::Display;

use crate::{ArchiveConfig, BrokerConfig, NameServerConfig};

#[derive(Default)]
struct Listing(Vec<String>);

impl Listing {
    fn put(&mut self, key: &str, value: impl Display) {
        let escaped = value.to_string().replace('\\', r"\\").replace('\n', r"\n").replace('\r', r"\r");
        self.0.push(format!("{key}={escaped}\n"));
    }

    fn put_metrics(&mut self, address: Option<std::net::SocketAddr>) {
        self.put("metricsExporterType", if address.is_some() { "PROM" } else { "DISABLE" });
        self.put_if_set("metricsPromExporterHost", address.map(|address| address.ip()));
        self.put_if_set("metricsPromExporterPort", address.map(|address| address.port()));
    }

    fn put_if_set(&mut self, key: &str, value: Option<impl Display>) {
        value.into_iter().for_each(|value| self.put(key, value));
    }
}

impl NameServerConfig {
    /// Every key that has an effect, as a properties file. Any client may ask for this, so it must hold no secret.
    pub fn to_properties(&self) -> String {
        let mut out = Listing::default();
        out.put("bindAddress", self.bind_address);
        out.put("listenPort", self.listen_port);
        out.put("kvConfigPath", self.kv_config_path.display());
        out.put("orderMessageEnable", self.order_message_enable);
        out.put("scanNotActiveBrokerInterval", self.scan_not_active_broker_interval.as_millis());
        out.put_if_set("gantrySecretFile", self.gantry_secret_file.as_ref().map(|path| path.display()));
        out.put_if_set("gantryClusterName", self.gantry_cluster_name.as_ref());
        out.put_if_set("gantryGrpcListenPort", self.gantry_grpc_listen_port);
        out.put("gantryConsoleListenPort", self.gantry_console_listen_port);
        out.put("gantryConsoleSignIn", self.gantry_console_sign_in);
        let listed = |ports: &[(String, u16)]| ports.iter().map(|(name, port)| format!("{name}:{port}")).collect();
        for (key, list) in [
            ("gantryExpectedGroups", &self.gantry_expected_groups),
            ("gantryListeners", &listed(&self.gantry_listeners)),
            ("gantryGrpcListeners", &listed(&self.gantry_grpc_listeners)),
        ] {
            out.put_if_set(key, (!list.is_empty()).then(|| list.join(",")));
        }
        crate::tls::list(self.tls.as_ref()).into_iter().for_each(|(key, value)| out.put(key, value));
        out.put_metrics(self.metrics_address);
        out.0.sort();
        out.0.concat()
    }
}

impl BrokerConfig {
    /// Every key that has an effect, as a properties file. Any client may ask for this, so it must hold no secret.
    pub fn to_properties(&self) -> String {
        let mut out = Listing::default();
        self.list_identity(&mut out);
        self.list_storage(&mut out);
        self.list_messaging(&mut out);
        let archive = self.archive.iter().flat_map(|archive| archive.location.settings(ArchiveConfig::KEYS));
        let source = self.source.iter().flat_map(|source| source.settings(ArchiveConfig::SOURCE_KEYS));
        archive.chain(source).for_each(|(key, value)| out.put(&key, value));
        out.put_if_set("gantryArchiveRetentionHours", self.archive.as_ref().map(|it| it.retention.as_secs() / 3600));
        self.list_exposure(&mut out);
        out.0.sort();
        out.0.concat()
    }

    fn list_identity(&self, out: &mut Listing) {
        out.put("brokerClusterName", &self.broker_cluster_name);
        out.put("brokerName", &self.broker_name);
        out.put("brokerId", self.broker_id);
        out.put("brokerRole", self.broker_role);
        out.put("namesrvAddr", self.namesrv_addr.join(";"));
        out.put("registerNameServerPeriod", self.register_name_server_period.as_millis());
        out.put("brokerIP1", &self.broker_ip1);
        out.put("brokerIP2", &self.broker_ip2);
        out.put("bindAddress", self.bind_address);
        out.put("listenPort", self.listen_port);
        out.put("haListenPort", self.ha_listen_port);
        out.put_if_set("haMasterAddress", self.ha_master_address.as_ref());
        out.put("minInSyncReplicas", self.min_in_sync_replicas);
        out.put("gantryClientThreads", self.gantry_client_threads);
        out.put("gantryCoalesceMicros", self.gantry_coalesce.as_micros());
        out.put("gantryDetectAfterSeconds", self.gantry_detect_after.as_secs());
        out.put_if_set("gantrySecretFile", self.gantry_secret_file.as_ref().map(|path| path.display()));
        out.put_if_set("gantryClusterName", self.gantry_cluster_name.as_ref());
        if let Some(join) = &self.join {
            out.put("gantryJoinNameServers", join.name_servers.join(";"));
            out.put_if_set("gantryJoinListener", join.listener.as_ref());
            out.put("gantryJoinTls", join.uses_tls);
        }
        if let Some(managed) = &self.managed {
            out.put("gantryMember", &managed.name);
            out.put("gantryGroupListenPort", managed.group_listen_port);
        }
    }

    fn list_exposure(&self, out: &mut Listing) {
        out.put("aclEnable", self.acl_file.is_some());
        out.put_if_set("gantryAclFile", self.acl_file.as_ref().map(|path| path.display()));
        crate::tls::list(self.tls.as_ref()).into_iter().for_each(|(key, value)| out.put(key, value));
        out.put_metrics(self.metrics_address);
        out.put("metricsOtelCardinalityLimit", self.metrics_series_limit);
    }

    fn list_storage(&self, out: &mut Listing) {
        out.put("storePathRootDir", self.store_path_root_dir.display());
        out.put_if_set("storePathCommitLog", self.store_path_commit_log.as_ref().map(|path| path.display()));
        out.put("mappedFileSizeCommitLog", self.mapped_file_size_commit_log);
        out.put("mappedFileSizeConsumeQueue", self.mapped_file_size_consume_queue);
        out.put("flushDiskType", self.flush_disk_type);
        out.put("flushIntervalCommitLog", self.flush_interval_commit_log.as_millis());
        out.put("syncFlushTimeout", self.sync_flush_timeout.as_millis());
        out.put("messageIndexEnable", self.key_index.message_index_enable);
        out.put("maxHashSlotNum", self.key_index.max_hash_slot_num);
        out.put("maxIndexNum", self.key_index.max_index_num);

        let retention = self.retention.get();
        let hours: Vec<_> = retention.delete_when.iter().map(|hour| format!("{hour:02}")).collect();
        out.put("fileReservedTime", retention.file_reserved_time.as_secs() / 3600);
        out.put("deleteWhen", hours.join(";"));
        out.put("diskMaxUsedSpaceRatio", retention.disk_max_used_space_ratio);
        out.put("cleanFileForciblyEnable", retention.clean_file_forcibly_enable);
        out.put("diskSpaceCleanForciblyRatio", retention.disk_space_clean_forcibly_ratio);
        out.put("diskSpaceWarningLevelRatio", retention.disk_space_warning_level_ratio);
        out.put("gantryMaxLogBytes", retention.gantry_max_log_bytes);
    }

    fn list_messaging(&self, out: &mut Listing) {
        out.put("brokerPermission", self.broker_permission);
        out.put("maxMessageSize", self.max_message_size);
        out.put("autoCreateTopicEnable", self.auto_create_topic_enable.get());
        out.put("defaultTopicQueueNums", self.default_topic_queue_nums.get());
        out.put("autoCreateSubscriptionGroup", self.auto_create_subscription_group.get());
        out.put("longPollingEnable", self.long_polling_enable);
        out.put("channelExpiredTimeout", self.channel_expired_timeout.as_millis());

        let delivery = &self.delivery;
        let levels: Vec<_> = delivery.message_delay_level.iter().map(|delay| delay_level(delay.as_secs())).collect();
        out.put("messageDelayLevel", levels.join(" "));
        out.put("timerMaxDelaySec", delivery.timer_max_delay.as_secs());
        out.put("recallMessageEnable", delivery.recall_message_enable);
        out.put("rejectTransactionMessage", delivery.reject_transaction_message);
        out.put("transactionTimeOut", delivery.transaction_time_out.as_millis());
        out.put("transactionCheckInterval", delivery.transaction_check_interval.as_millis());
        out.put("transactionCheckMax", delivery.transaction_check_max);
        out.put("enablePropertyFilter", delivery.enable_property_filter);
        out.put("traceTopicEnable", delivery.trace_topic_enable);
        out.put("clusterTopicEnable", delivery.cluster_topic_enable);
        out.put("brokerTopicEnable", delivery.broker_topic_enable);
        out.put("maxTransferCountOnMessageInMemory", delivery.max_transfer_count_on_message_in_memory);
        out.put("slaveReadEnable", delivery.slave_read_enable);
        out.put("gantryGrpcMaxDelaySec", delivery.gantry_grpc_max_delay.as_secs());
        out.put("gantryGrpcMinInvisibleMillis", delivery.gantry_grpc_min_invisible.as_millis());
        out.put("gantryMaxInFlight", delivery.gantry_max_in_flight);
        out.put("gantrySlaveReadLagBytes", delivery.gantry_slave_read_lag_bytes);
    }
}

fn delay_level(seconds: u64) -> String {
    let larger = [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter().find(|(unit, _)| seconds.is_multiple_of(*unit));
    let (unit, suffix) = larger.unwrap_or((1, 's'));
    format!("{}{suffix}", seconds / unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_that_changes_the_settings_changes_the_listing() {
        let parse = |text: &str| BrokerConfig::parse_on(&crate::host::Host::loopback(), text, &[]).map(|read| read.0);
        let plain = parse("").unwrap();
        for key in crate::broker_keys() {
            let changed = ["true", "false", "7", "70", "70000"].map(|value| parse(&format!("{key}={value}")));
            for config in changed.into_iter().flatten().filter(|config| *config != plain) {
                assert_ne!(config.to_properties(), plain.to_properties(), "{key} is not listed");
            }
        }
    }

    #[test]
    fn the_listing_reads_back_as_the_same_settings() {
        let text = "brokerName=b\nbrokerIP1=127.0.0.1\nnamesrvAddr=a:1;b:2\ngantryMember=b-1\ngantrySecretFile=/s\n\
                    storePathRootDir=/a\\\\b\nmessageDelayLevel=90s 2m 1d\nflushDiskType=SYNC_FLUSH";
        let (config, _) = BrokerConfig::parse(text, &[]).unwrap();
        let listing = config.to_properties();
        assert!(listing.contains("\nmessageDelayLevel=90s 2m 1d\n"), "{listing}");
        assert_eq!(BrokerConfig::parse(&listing, &[]).unwrap(), (config, Vec::new()));
    }
}
