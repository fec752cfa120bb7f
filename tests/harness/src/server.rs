//! A name server or a broker with a static role, started by hand from a configuration file.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use gantry_protocol::RemotingClient;

use crate::{Gantry, Ports, Process, Scratch, eventually, http_get};

// Places in the server's block of ports. A broker also listens 2 below its client port.
const CLIENT_PORT: u16 = 2;
const PEER_PORT: u16 = 3;
const PROBE_PORT: u16 = 4;
const METRICS_PORT: u16 = 5;
const GRPC_PORT: u16 = 6;
const CONSOLE_PORT: u16 = 7;

/// One server with its own directory and ports, both of which it keeps when restarted.
pub struct Server {
    gantry: Gantry,
    command: &'static str,
    pub(crate) environment: Vec<(&'static str, PathBuf)>,
    process: Option<Process>,
    ports: Ports,
    scratch: Scratch,
}

impl Server {
    pub const SECRET: &str = "the-cluster-secret";

    /// A name server that is not started yet. `settings` are further lines of its file.
    pub fn name_server(gantry: Gantry, settings: &[&str]) -> Self {
        let server = Self::new(gantry, "namesrv");
        server.configure(&[&format!("kvConfigPath={}", server.scratch.join("kvConfig.json").display())]);
        if gantry.has_grpc() {
            server.configure(&[&format!("gantryGrpcListenPort={}", server.grpc_address().port())]);
        }
        server.configure(settings);
        server
    }

    /// A broker of the group `broker-a` that is not started yet. `settings` are further lines of its file.
    pub fn broker(gantry: Gantry, name_servers: &[&Server], settings: &[&str]) -> Self {
        let server = Self::new(gantry, "broker");
        let name_servers: Vec<_> = name_servers.iter().map(|server| server.address().to_string()).collect();
        server.configure(&[
            "brokerName=broker-a",
            "brokerIP1=127.0.0.1",
            &format!("namesrvAddr={}", name_servers.join(";")),
            &format!("haListenPort={}", server.peer_address().port()),
            &format!("storePathRootDir={}", server.store().display()),
        ]);
        server.configure(settings);
        server
    }

    fn new(gantry: Gantry, command: &'static str) -> Self {
        let (ports, scratch) = (Ports::reserve(), Scratch::new(command));
        let server = Self { gantry, command, environment: Vec::new(), process: None, ports, scratch };
        server.configure(&[
            "bindAddress=127.0.0.1",
            &format!("listenPort={}", server.address().port()),
            &format!("metricsPromExporterPort={}", server.metrics_address().port()),
        ]);
        server
    }

    /// Adds lines to the file, for the next start. They replace earlier lines with the same key.
    pub fn configure(&self, settings: &[&str]) {
        let key = |line: &str| line.split('=').next().map(str::to_owned);
        let old = std::fs::read_to_string(self.file()).unwrap_or_default();
        let kept = old.lines().filter(|line| settings.iter().all(|new| key(new) != key(line)));
        self.scratch.write("server.conf", &kept.chain(settings.iter().copied()).collect::<Vec<_>>().join("\n"));
    }

    /// Takes a key out of the file, for the next start.
    pub fn unset(&self, key: &str) {
        let old = std::fs::read_to_string(self.file()).unwrap();
        let kept: Vec<_> = old.lines().filter(|line| line.split('=').next() != Some(key)).collect();
        self.scratch.write("server.conf", &kept.join("\n"));
    }

    /// Gives it [`Self::SECRET`] as the cluster's secret.
    pub fn with_secret(self) -> Self {
        self.configure(&[&format!("gantrySecretFile={}", self.scratch.write("secret", Self::SECRET).display())]);
        self
    }

    /// Has a name server serve the console.
    pub fn with_console(self) -> Self {
        self.configure(&[&format!("gantryConsoleListenPort={}", self.console_address().port())]);
        self
    }

    /// Starts the server and waits until it is ready.
    pub async fn started(mut self) -> Self {
        self.start().await;
        self
    }

    pub async fn start(&mut self) {
        self.spawn();
        self.wait_for_probe("/readyz", 200).await;
    }

    /// Stops the server, and starts another build in its place.
    pub async fn restart_as(&mut self, gantry: Gantry) {
        self.process().terminate().await;
        self.gantry = gantry;
        self.start().await;
    }

    /// Starts the server without waiting for it.
    pub fn spawn(&mut self) {
        assert!(self.process.as_mut().is_none_or(|old| old.exit_status().is_some()), "the server still runs");
        let mut command = self.gantry.command();
        command.args(self.arguments()).envs(self.environment.iter().cloned());
        self.process = Some(Process::spawn(&mut command, &self.scratch.join("server.log")));
    }

    /// The command line, for a test that expects the start to fail.
    pub fn arguments(&self) -> [String; 5] {
        let (file, probes) = (self.file().display().to_string(), self.ports.address(PROBE_PORT).to_string());
        [self.command.into(), "-c".into(), file, "--probe-address".into(), probes]
    }

    pub async fn wait_for_probe(&mut self, path: &str, status: u16) {
        eventually(format!("{path} to answer {status}"), async || {
            self.process().assert_running();
            let answer = self.probe(path).await?;
            ensure!(answer == status, "it answers {answer}");
            Ok(())
        })
        .await
    }

    /// The HTTP status of a probe.
    pub async fn probe(&self, path: &str) -> anyhow::Result<u16> {
        Ok(http_get(self.ports.address(PROBE_PORT), path).await?.0)
    }

    /// A new connection, as soon as the server listens.
    pub async fn client(&self) -> RemotingClient {
        crate::connect(self.address()).await
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the server was never started")
    }

    pub fn address(&self) -> SocketAddr {
        self.ports.address(CLIENT_PORT)
    }

    /// What a name server's gRPC clients are given.
    pub fn grpc_address(&self) -> SocketAddr {
        self.ports.address(GRPC_PORT)
    }

    pub fn peer_address(&self) -> SocketAddr {
        self.ports.address(PEER_PORT)
    }

    pub fn console_address(&self) -> SocketAddr {
        self.ports.address(CONSOLE_PORT)
    }

    pub fn metrics_address(&self) -> SocketAddr {
        self.ports.address(METRICS_PORT)
    }

    /// A broker's `storePathRootDir`.
    pub fn store(&self) -> PathBuf {
        self.scratch.join("store")
    }

    fn file(&self) -> PathBuf {
        self.scratch.join("server.conf")
    }
}

/// The version in a store's `identity.json`.
pub fn store_format(store: &Path) -> Option<u64> {
    let identity: serde_json::Value = serde_json::from_slice(&std::fs::read(store.join("identity.json")).ok()?).ok()?;
    identity["formatVersion"].as_u64()
}
