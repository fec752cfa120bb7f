//! The arguments that say which cluster a command works on.

use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;
use gantry_admin::{Cluster, ClusterDialer};

use super::access::AccessArgs;
use crate::kubernetes::{KeyPair, KubernetesArgs, PortForwards, Target};

const VARIABLE: &str = "NAMESRV_ADDR";
const LOCAL: &str = "127.0.0.1:9876";

#[derive(Args)]
pub struct ClusterArgs {
    /// Name servers, joined by ';' [default: 127.0.0.1:9876]
    #[arg(short = 'n', long, global = true, env = VARIABLE, value_name = "ADDRESS", value_parser = name_servers)]
    namesrv: Option<NameServerList>,
    #[command(flatten)]
    kubernetes: Box<KubernetesArgs>,
    #[command(flatten)]
    access: AccessArgs,
}

/// At least one address.
#[derive(Clone, PartialEq)]
struct NameServerList(Vec<String>);

fn name_servers(text: &str) -> Result<NameServerList, String> {
    let addresses = gantry_config::parse_address_list(text);
    let hint = if text.contains(':') { "" } else { "; a Kubernetes namespace goes after --namespace" };
    let addresses = addresses.map_err(|error| error + hint)?;
    if addresses.is_empty() { Err("expected host:port".into()) } else { Ok(NameServerList(addresses)) }
}

impl ClusterArgs {
    pub async fn open(&self) -> Result<Cluster> {
        match self.target().await? {
            Some(target) => self.open_target(&target).await,
            None => {
                let name_servers = self.namesrv.clone().map_or_else(|| vec![LOCAL.to_owned()], |list| list.0);
                Ok(Cluster::new(name_servers, self.access.dialer()?))
            }
        }
    }

    /// The `RocketCluster`, if the user means one.
    pub async fn target(&self) -> Result<Option<Target>> {
        if !self.kubernetes.is_used() {
            return Ok(None);
        }
        // The variable is a default, which yields to the flags.
        let inherited = std::env::var(VARIABLE).ok().and_then(|text| name_servers(&text).ok());
        ensure!(
            self.namesrv == inherited,
            "--namesrv dials a cluster, and --cluster reaches one through Kubernetes; give only one"
        );
        self.kubernetes.target().await.map(Some)
    }

    pub async fn open_target(&self, target: &Target) -> Result<Cluster> {
        let direct = self.access.dialer_in_tunnel(self.key_for(target).await?, target.has_tls())?;
        let tunnel = Arc::new(PortForwards::new(target));
        Ok(Cluster::new(vec![target.name_server()], ClusterDialer { direct, tunnel: Some(tunnel), relay: None }))
    }

    /// The user's own key, or else the administrator's.
    pub async fn key_for(&self, target: &Target) -> Result<Option<KeyPair>> {
        match self.access.key()? {
            Some(own) => Ok(Some(own)),
            None => target.admin_key().await,
        }
    }
}
