//! The name server's settings.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use crate::host::Host;
use crate::settings::ConfigEntries;
use crate::value::{boolean, millis, name, number, path};
use crate::{ConfigError, address, keys, metrics, tls};

/// A name server's settings. Each field is the key of the same name, and has Apache RocketMQ's default.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NameServerConfig {
    pub bind_address: IpAddr,
    pub listen_port: u16,
    /// Where the key-value table is kept. The file is first written when a key is put.
    pub kv_config_path: PathBuf,
    /// Whether routes carry the `ORDER_TOPIC_CONFIG` entry of their topic.
    pub order_message_enable: bool,
    /// How often silent brokers are looked for.
    pub scan_not_active_broker_interval: Duration,
    /// Holds the secret that Gantry's brokers must prove.
    pub gantry_secret_file: Option<PathBuf>,
    /// The groups whose registration the server waits for before it reports ready.
    pub gantry_expected_groups: Vec<String>,
    /// Further ports, by name. On each, routes hold the addresses that brokers have registered under that name.
    pub gantry_listeners: Vec<(String, u16)>,
    /// 0 switches that port off. Without the key it is [`Self::DEFAULT_GRPC_PORT`], if nothing else has that.
    pub gantry_grpc_listen_port: Option<u16>,
    /// As `gantry_listeners`, for gRPC clients.
    pub gantry_grpc_listeners: Vec<(String, u16)>,
    /// Where the console is served. 0, the default, switches it off.
    pub gantry_console_listen_port: u16,
    /// Whether people sign in to the console. If they do not, it listens only on loopback.
    pub gantry_console_sign_in: bool,
    /// The only cluster whose brokers may register.
    pub gantry_cluster_name: Option<String>,
    pub tls: Option<gantry_model::tls::Settings>,
    /// `metricsPromExporterHost` and its port, unless `metricsExporterType` is `DISABLE`.
    pub metrics_address: Option<SocketAddr>,
}

/// The defaults on loopback, whatever the machine. Meant for tests.
impl Default for NameServerConfig {
    fn default() -> Self {
        let loopback = [("bindAddress".to_owned(), "127.0.0.1".to_owned())];
        Self::parse_on(&Host::loopback(), "", &loopback).expect("the defaults are valid").0
    }
}

impl NameServerConfig {
    pub const DEFAULT_GRPC_PORT: u16 = 8081;

    /// Reads the text of a properties file, then `overrides`. Also returns a warning for each key that has no effect.
    pub fn parse(text: &str, overrides: &[(String, String)]) -> Result<(Self, Vec<String>), ConfigError> {
        Self::parse_on(&Host::detect(), text, overrides)
    }

    fn parse_on(host: &Host, text: &str, overrides: &[(String, String)]) -> Result<(Self, Vec<String>), ConfigError> {
        let mut s = ConfigEntries::read(text, overrides, &keys::NAME_SERVER)?;
        let names = |list: &str| list.split(',').map(|group| name(group.trim())).collect();
        let bind_address = s.take("bindAddress", address::ip)?.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let config = Self {
            bind_address,
            listen_port: s.take("listenPort", number(1..=u16::MAX))?.unwrap_or(9876),
            kv_config_path: s.take("kvConfigPath", path)?.unwrap_or_else(|| host.home.join("namesrv/kvConfig.json")),
            order_message_enable: s.take("orderMessageEnable", boolean)?.unwrap_or(false),
            scan_not_active_broker_interval: s
                .take("scanNotActiveBrokerInterval", millis)?
                .unwrap_or(Duration::from_secs(5)),
            gantry_secret_file: s.take_optional("gantrySecretFile", path)?,
            gantry_expected_groups: s.take_optional("gantryExpectedGroups", names)?.unwrap_or_default(),
            gantry_listeners: s.take_optional("gantryListeners", listeners)?.unwrap_or_default(),
            gantry_grpc_listen_port: s.take("gantryGrpcListenPort", number(0..=u16::MAX))?,
            gantry_grpc_listeners: s.take_optional("gantryGrpcListeners", listeners)?.unwrap_or_default(),
            gantry_console_listen_port: s.take("gantryConsoleListenPort", number(0..=u16::MAX))?.unwrap_or(0),
            gantry_console_sign_in: s.take("gantryConsoleSignIn", boolean)?.unwrap_or(true),
            gantry_cluster_name: s.take_optional("gantryClusterName", name)?,
            tls: tls::take(&mut s)?,
            // One above a broker's, which often runs on the same machine.
            metrics_address: metrics::take(&mut s, bind_address, 5558)?,
        };
        if config.order_message_enable && config.gantry_secret_file.is_some() {
            return Err(s.error(
                "orderMessageEnable",
                "it would let any client redirect the routes that gantrySecretFile protects",
            ));
        }
        let can_relay = config.gantry_secret_file.is_some() && config.gantry_cluster_name.is_some();
        if config.console_address().is_some() && config.tls.is_some() && !can_relay {
            return Err(s.error(
                "gantryConsoleListenPort",
                "with TLS, the console needs gantrySecretFile and gantryClusterName to reach the brokers",
            ));
        }
        Ok((config, s.finish()?))
    }

    /// `None` if the console is switched off.
    pub fn console_address(&self) -> Option<SocketAddr> {
        let ip = if self.gantry_console_sign_in { self.bind_address } else { Ipv4Addr::LOCALHOST.into() };
        (self.gantry_console_listen_port != 0).then(|| SocketAddr::new(ip, self.gantry_console_listen_port))
    }
}

fn listeners(list: &str) -> Result<Vec<(String, u16)>, String> {
    let listener = |entry: &str| {
        let (listener, port) = entry.trim().split_once(':').ok_or("expected name:port, with commas between")?;
        Ok((name(listener)?, number(1..=u16::MAX)(port)?))
    };
    list.split(',').map(listener).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_console_without_sign_in_listens_only_on_loopback() {
        let address = |text| NameServerConfig::parse(text, &[]).unwrap().0.console_address().map(|it| it.to_string());
        assert_eq!(address(""), None);
        assert_eq!(address("gantryConsoleListenPort=80").unwrap(), "0.0.0.0:80");
        assert_eq!(address("gantryConsoleListenPort=80\ngantryConsoleSignIn=false").unwrap(), "127.0.0.1:80");
    }

    #[test]
    fn a_name_server_takes_its_own_keys_and_not_a_brokers() {
        let text = "gantryExpectedGroups=broker-a, broker-b\nserverWorkerThreads=8\n\
                    gantryGrpcListenPort=0\ngantryGrpcListeners=outside:8082";
        let (config, warnings) = NameServerConfig::parse(text, &[]).unwrap();
        assert_eq!(config.listen_port, 9876);
        assert_eq!(config.gantry_expected_groups, ["broker-a", "broker-b"]);
        assert_eq!(warnings.len(), 1);
        assert_eq!(NameServerConfig::parse(&config.to_properties(), &[]).unwrap(), (config, Vec::new()));
        assert!(NameServerConfig::parse("brokerName=a", &[]).is_err());
        assert!(NameServerConfig::parse("enableControllerInNamesrv=true", &[]).is_err());
    }
}
