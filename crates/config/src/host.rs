//! The defaults that depend on the machine.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

pub(crate) struct Host {
    pub name: String,
    pub ip: IpAddr,
    pub home: PathBuf,
    /// The value of `NAMESRV_ADDR`.
    pub name_servers: String,
    /// The value of `ROCKETMQ_HOME`.
    pub rocketmq_home: Option<PathBuf>,
}

impl Host {
    /// Reads the environment and the list of interfaces. Sends nothing.
    pub fn detect() -> Self {
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        let usable = interfaces.iter().filter(|interface| !interface.is_loopback() && !interface.is_link_local());
        // A container bridge's address is rarely one that clients can reach.
        let best = usable.min_by_key(|interface| {
            let is_bridge = ["docker", "br-", "virbr", "cni"].iter().any(|prefix| interface.name.starts_with(prefix));
            (!interface.is_oper_up(), is_bridge, interface.ip().is_ipv6())
        });
        Self {
            name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            ip: best.map_or(Ipv4Addr::LOCALHOST.into(), |interface| interface.ip()),
            home: std::env::home_dir().unwrap_or_default(),
            name_servers: std::env::var("NAMESRV_ADDR").unwrap_or_default(),
            rocketmq_home: std::env::var_os("ROCKETMQ_HOME").filter(|home| !home.is_empty()).map(PathBuf::from),
        }
    }

    /// A host that is the same everywhere.
    pub fn loopback() -> Self {
        Self {
            name: "broker-a".into(),
            ip: Ipv4Addr::LOCALHOST.into(),
            home: PathBuf::new(),
            name_servers: String::new(),
            rocketmq_home: None,
        }
    }
}
