//! A group of Gantry's or Apache's brokers, behind a name server of its own.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::ensure;
use clap::ValueEnum;
use gantry_harness::{ApacheBroker, Calls, Gantry, Process, Server, Usage, eventually, eventually_within};
use gantry_protocol::RemotingClient;
use tokio::net::TcpStream;

pub const GANTRY: Gantry = Gantry(env!("CARGO_BIN_EXE_gantry"));

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Product {
    Gantry,
    Apache,
}

impl fmt::Display for Product {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if *self == Self::Gantry { "Gantry" } else { "Apache" })
    }
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub role: &'static str,
    pub flush: &'static str,
    pub has_slave: bool,
    /// Further keys of `broker.conf`.
    pub settings: &'static [&'static str],
}

impl Setup {
    pub const ALONE: Self = Self { role: "ASYNC_MASTER", flush: "ASYNC_FLUSH", has_slave: false, settings: &[] };
    pub const SYNC_PAIR: Self = Self { role: "SYNC_MASTER", flush: "SYNC_FLUSH", has_slave: true, settings: &[] };
}

enum Broker {
    Gantry(Server),
    Apache(ApacheBroker),
}

impl Broker {
    async fn start(product: Product, name_server: &Server, settings: &[&str]) -> Self {
        match product {
            Product::Gantry => Self::Gantry(Server::broker(GANTRY, &[name_server], settings).started().await),
            Product::Apache => Self::Apache(ApacheBroker::start_in_earnest(name_server.address(), settings)),
        }
    }

    fn process(&mut self) -> &mut Process {
        match self {
            Self::Gantry(server) => server.process(),
            Self::Apache(broker) => &mut broker.process,
        }
    }
}

pub struct Contestant {
    pub product: Product,
    /// The master first.
    brokers: Vec<Broker>,
    pub name_server: Server,
}

impl Contestant {
    pub async fn start(product: Product, setup: Setup) -> Self {
        let name_server = Server::name_server(GANTRY, &[]).started().await;
        let (role, flush) = (format!("brokerRole={}", setup.role), format!("flushDiskType={}", setup.flush));
        let mut shared = vec!["brokerName=broker-a", &flush];
        shared.extend(setup.settings);
        if product == Product::Apache && setup.has_slave {
            // Without these, its SYNC_MASTER waits for nobody.
            shared.extend(["totalReplicas=2", "inSyncReplicas=2"]);
        }
        let master = Broker::start(product, &name_server, &[&shared[..], &[&role]].concat()).await;
        let mut this = Self { product, brokers: vec![master], name_server };
        this.wait_for_registrations().await;
        if setup.has_slave {
            let settings = [&shared[..], &["brokerId=1", "brokerRole=SLAVE"]].concat();
            this.brokers.push(Broker::start(product, &this.name_server, &settings).await);
            this.wait_for_registrations().await;
        }
        this.wait_for_a_send().await;
        this
    }

    /// One broker that serves gRPC, which Apache's does through the proxy in its process.
    pub async fn start_for_grpc(product: Product) -> Self {
        if product == Product::Gantry {
            return Self::start(product, Setup::ALONE).await;
        }
        let name_server = Server::name_server(GANTRY, &[]).started().await;
        let proxy = ApacheBroker::start_proxy_in_earnest(name_server.address(), &["brokerName=broker-a"]);
        let this = Self { product, brokers: vec![Broker::Apache(proxy)], name_server };
        this.wait_for_registrations().await;
        this.wait_for_a_send().await;
        eventually("the proxy to listen", async || Ok(TcpStream::connect(this.grpc_address()).await?)).await;
        this
    }

    pub fn grpc_address(&self) -> SocketAddr {
        match &self.brokers[0] {
            Broker::Gantry(_) => self.name_server.grpc_address(),
            Broker::Apache(proxy) => proxy.grpc_address(),
        }
    }

    async fn wait_for_registrations(&self) {
        let routes = self.name_server.client().await;
        eventually("the brokers to register", async || {
            let groups = routes.cluster_info().await?.broker_addr_table;
            ensure!(groups.values().any(|group| group.broker_addrs.len() == self.brokers.len()));
            Ok(())
        })
        .await
    }

    async fn wait_for_a_send(&self) {
        let send = async || Ok(RemotingClient::connect(self.address()).await?.send_text("Probe", 0, "probe").await?);
        eventually_within(Duration::from_secs(600), "a send to succeed", send).await;
    }

    pub fn address(&self) -> SocketAddr {
        match &self.brokers[0] {
            Broker::Gantry(server) => server.address(),
            Broker::Apache(broker) => broker.address(),
        }
    }

    pub fn store(&self) -> PathBuf {
        match &self.brokers[0] {
            Broker::Gantry(server) => server.store(),
            Broker::Apache(broker) => broker.store(),
        }
    }

    /// Of master and slave together.
    pub fn usage(&mut self) -> Usage {
        self.brokers.iter_mut().map(|broker| broker.process().usage()).sum()
    }

    /// Of the one thread that every large write of Gantry's master passes through.
    pub fn appender_cpu(&mut self) -> Duration {
        Usage::cpu_of_threads(self.brokers[0].process().id(), "appender")
    }

    pub async fn kill(&mut self) {
        self.brokers[0].process().kill().await;
    }

    /// Starts the master again, and returns how long it takes until a send succeeds.
    pub async fn revive(&mut self) -> Duration {
        let start = Instant::now();
        match &mut self.brokers[0] {
            Broker::Gantry(server) => server.spawn(),
            Broker::Apache(broker) => broker.spawn(),
        }
        self.wait_for_a_send().await;
        let elapsed = start.elapsed();
        // Apache's broker takes sends before it registers, and the next load needs its routes.
        self.wait_for_registrations().await;
        elapsed
    }
}
