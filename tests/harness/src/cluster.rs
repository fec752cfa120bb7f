//! A cluster under `gantry up`, and the faults that can befall its members.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use gantry_model::settings::TopicConfig;
use gantry_protocol::tls::{ClientTls, Trust};
use gantry_protocol::{AccessKey, Dialer, RemotingClient};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::Deserialize;
use serde_json::Value;

use crate::process::{is_running, show_on_failure};
use crate::{Gantry, Outcome, Ports, Process, Scratch, Signal, connect_with, eventually, signal, until};

/// The last of the block, far from those that `gantry up` counts up from the first.
const METRICS_PORT: u16 = 98;
const GRPC_PORT: u16 = 97;
const CONSOLE_PORT: u16 = 96;

const SLOW_DISK_LIBRARY: &str = "slow_disk.so";

/// A running `gantry up`. The cluster is called `demo`, so its members are `demo-broker-a-0` and so on.
pub struct Cluster {
    gantry: Gantry,
    up: Process,
    up_args: Vec<String>,
    tool_env: Vec<(String, String)>,
    ports: Ports,
    scratch: Scratch,
}

/// What `gantry status -o json` prints.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub name_server_address: String,
    pub conditions: Vec<Condition>,
    pub groups: Vec<Group>,
    #[serde(default)]
    pub archive: Value,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub name: String,
    pub master: Option<String>,
    pub epoch: u64,
    pub in_sync: Vec<String>,
    #[serde(default)]
    pub last_change: Value,
    pub store_format: Option<u32>,
    pub store_format_obstacle: Option<String>,
}

impl Status {
    /// The condition of this type, if it is true.
    pub fn holds(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind && condition.status == "True")
    }

    /// The condition of this type, if it is false.
    pub fn lacks(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind && condition.status == "False")
    }

    /// Every group takes sends, and every member is in sync.
    pub fn is_whole(&self) -> bool {
        self.holds("Ready").is_some() && self.holds("Degraded").is_none()
    }
}

fn write_manifest(scratch: &Scratch, spec: &str) {
    let head = "apiVersion: gantry.rs/v1alpha1\nkind: RocketCluster\nmetadata: {name: demo}";
    scratch.write("cluster.yaml", &format!("{head}\nspec: {spec}\n"));
}

impl Cluster {
    /// Runs a manifest with this `spec`, given in YAML's flow style, and waits until the cluster is whole.
    ///
    /// Unless it says otherwise, a group has two members, so that a test knows which one takes over.
    pub async fn start(gantry: Gantry, spec: &str) -> Self {
        Self::start_with(gantry, spec, &[], &[]).await
    }

    /// As [`Self::start`], with further arguments for `gantry up`. `tool_env` is the environment of [`Self::run`],
    /// and its key and TLS options serve [`Self::client`] too.
    pub async fn start_with(gantry: Gantry, spec: &str, up_args: &[&str], tool_env: &[(&str, &str)]) -> Self {
        Self::start_in(gantry, Self::scratch_for(spec), up_args, tool_env).await
    }

    /// As [`Self::start`], after moving `store` into the place of one member's.
    pub async fn start_seeded(gantry: Gantry, spec: &str, member: &str, store: &Path) -> Self {
        let scratch = Self::scratch_for(spec);
        fs::create_dir(scratch.join("data")).unwrap();
        fs::rename(store, scratch.join("data").join(member)).unwrap();
        Self::start_in(gantry, scratch, &[], &[]).await
    }

    /// As [`Self::start`], after moving the data directory of an earlier run into place.
    pub async fn start_on(gantry: Gantry, spec: &str, data: &Path) -> Self {
        let scratch = Self::scratch_for(spec);
        fs::rename(data, scratch.join("data")).unwrap();
        Self::start_in(gantry, scratch, &[], &[]).await
    }

    /// As [`Self::start`], with disks that [`Self::delay_syncs`] can make slow.
    pub async fn start_with_slow_disks(gantry: Gantry, spec: &str) -> Self {
        let scratch = Self::scratch_for(spec);
        scratch.write("slow_disk.c", include_str!("slow_disk.c"));
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "-o"]).args([scratch.join(SLOW_DISK_LIBRARY), scratch.join("slow_disk.c")]);
        assert!(compile.status().expect("cannot run cc").success(), "{compile:?} failed");
        Self::start_in(gantry, scratch, &[], &[]).await
    }

    /// From now on, each sync of this member takes so long.
    pub fn delay_syncs(&self, member: &str, delay: Duration) {
        fs::write(self.data().join(member).join("sync-delay"), delay.as_millis().to_string()).unwrap();
    }

    fn scratch_for(spec: &str) -> Scratch {
        let scratch = Scratch::new("up");
        let mut spec: Value = serde_yaml::from_str(spec).unwrap();
        if spec["broker"]["replicas"].is_null() {
            spec["broker"]["replicas"] = 2.into();
        }
        write_manifest(&scratch, &spec.to_string());
        scratch
    }

    /// Has [`Self::restart`] run a manifest with just this `spec`, and with these further arguments.
    pub fn reconfigure(&mut self, spec: &str, up_args: &[&str]) {
        write_manifest(&self.scratch, spec);
        self.up_args = up_args.iter().map(ToString::to_string).collect();
    }

    /// Runs `gantry up` without a manifest, and waits until the cluster is whole.
    pub async fn start_default(gantry: Gantry) -> Self {
        Self::start_in(gantry, Scratch::new("up"), &[], &[]).await
    }

    /// As [`Self::start_with`], without waiting for anything.
    pub fn launch(gantry: Gantry, spec: &str, up_args: &[&str]) -> Self {
        Self::launch_in(gantry, Self::scratch_for(spec), up_args, &[])
    }

    fn launch_in(gantry: Gantry, scratch: Scratch, up_args: &[&str], tool_env: &[(&str, &str)]) -> Self {
        let ports = Ports::reserve();
        let up_args: Vec<_> = up_args.iter().map(ToString::to_string).collect();
        let tool_env = tool_env.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let up = Self::spawn(gantry, &scratch, &ports, &up_args);
        Self { gantry, up, up_args, tool_env, ports, scratch }
    }

    async fn start_in(gantry: Gantry, scratch: Scratch, up_args: &[&str], tool_env: &[(&str, &str)]) -> Self {
        let mut cluster = Self::launch_in(gantry, scratch, up_args, tool_env);
        until("gantry up to be ready", || {
            cluster.up.assert_running();
            cluster.up.log().contains("is ready")
        })
        .await;
        cluster.wait_until_whole().await;
        cluster
    }

    fn spawn(gantry: Gantry, scratch: &Scratch, ports: &Ports, up_args: &[String]) -> Process {
        let mut command = gantry.command();
        command.arg("up").args(Some(scratch.join("cluster.yaml")).filter(|manifest| manifest.exists()));
        command.args(["--port", &ports.port(0).to_string(), "--data"]).arg(scratch.join("data"));
        command.args(["--metrics-port", &ports.port(METRICS_PORT).to_string()]).args(up_args);
        for (flag, port) in [("--grpc-port", GRPC_PORT), ("--console-port", CONSOLE_PORT)] {
            if gantry.has_grpc() && !up_args.iter().any(|argument| argument == flag) {
                command.args([flag, &ports.port(port).to_string()]);
            }
        }
        command.envs(Some(("LD_PRELOAD", scratch.join(SLOW_DISK_LIBRARY))).filter(|(_, library)| library.exists()));
        Process::spawn(&mut command, &scratch.join("up.log"))
    }

    /// Runs `gantry up` again on the same data and port, after it has ended. Does not wait.
    pub fn restart(&mut self) {
        assert!(self.up.exit_status().is_some(), "gantry up still runs");
        self.up = Self::spawn(self.gantry, &self.scratch, &self.ports, &self.up_args);
    }

    /// Stops `gantry up`, runs another build's on the same data, and waits until the cluster is whole.
    pub async fn restart_as(&mut self, gantry: Gantry) {
        self.up.terminate().await;
        self.gantry = gantry;
        self.restart();
        self.wait_until_whole().await;
    }

    /// The `gantry up` process itself.
    pub fn process(&mut self) -> &mut Process {
        &mut self.up
    }

    pub fn name_server(&self) -> SocketAddr {
        self.ports.address(0)
    }

    /// What gRPC clients are given.
    pub fn grpc_address(&self) -> SocketAddr {
        self.ports.address(GRPC_PORT)
    }

    pub fn console_address(&self) -> SocketAddr {
        self.ports.address(CONSOLE_PORT)
    }

    /// Where `gantry up` serves `/metrics`.
    pub fn metrics_address(&self) -> SocketAddr {
        self.ports.address(METRICS_PORT)
    }

    /// The directory given as `--data`.
    pub fn data(&self) -> PathBuf {
        self.scratch.join("data")
    }

    /// The stable address of a group, or the own address of a member.
    pub fn address(&self, name: &str) -> SocketAddr {
        let layout: Value = serde_json::from_slice(&fs::read(self.data().join("cluster.json")).unwrap()).unwrap();
        let port = layout["ports"][name].as_u64().unwrap_or_else(|| panic!("{name} has no port in {layout}"));
        SocketAddr::new(self.name_server().ip(), port as u16)
    }

    /// A new connection to a group or a member.
    pub async fn client(&self, name: &str) -> RemotingClient {
        connect_with(&self.dialer(), self.address(name)).await
    }

    /// Connects as the commands of [`Self::run`] do.
    pub fn dialer(&self) -> Dialer {
        let get = |name: &str| self.tool_env.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str());
        let key = get("GANTRY_ACCESS_KEY").zip(get("GANTRY_SECRET_KEY")).map(|(id, secret)| AccessKey::new(id, secret));
        let identity = get("GANTRY_TLS_CERT").map(Path::new).zip(get("GANTRY_TLS_KEY").map(Path::new));
        let authority = get("GANTRY_TLS_CA").map(|file| Trust::Authority { file: file.into(), name: None });
        let trust = authority.or(get("GANTRY_TLS_INSECURE").map(|_| Trust::Anyone));
        Dialer { key, tls: trust.map(|trust| ClientTls::new(trust, identity).unwrap()) }
    }

    /// Runs a `gantry` command against this cluster.
    pub async fn run(&self, arguments: &[&str]) -> Outcome {
        self.gantry.run_with(&self.tool_env, [arguments, &["-n", &self.name_server().to_string()]].concat()).await
    }

    pub async fn status(&self) -> anyhow::Result<Status> {
        let outcome = self.run(&["status", "-o", "json"]).await;
        serde_json::from_str(&outcome.stdout).with_context(|| format!("no status in {outcome:?}"))
    }

    pub async fn wait_for(&mut self, what: &str, condition: impl Fn(&Status) -> bool) -> Status {
        eventually(what, async || {
            self.up.assert_running();
            let status = self.status().await?;
            ensure!(condition(&status), "{status:?}");
            Ok(status)
        })
        .await
    }

    pub async fn wait_until_whole(&mut self) -> Status {
        self.wait_for("every member to be in sync", Status::is_whole).await
    }

    pub async fn wait_until_archived(&mut self) -> Status {
        let has_all = |status: &Status| status.holds("Archiving").is_some() && status.archive["unarchivedBytes"] == 0;
        self.wait_for("the archive to hold the whole log", has_all).await
    }

    /// Waits until `member` is a master and the cluster takes sends.
    pub async fn wait_for_master(&mut self, member: &str) -> Status {
        self.wait_for(&format!("{member} to be master"), |status| {
            status.holds("Ready").is_some() && status.groups.iter().any(|group| group.master.as_deref() == Some(member))
        })
        .await
    }

    /// Creates a topic on every group, and waits until its route lists every member.
    pub async fn create_topic(&self, topic: &str, queues: u32) {
        let groups = self.status().await.expect("the cluster has no status").groups;
        for group in &groups {
            self.client(&group.name)
                .await
                .put_topic(&TopicConfig::new(topic, queues))
                .await
                .expect("cannot create a topic");
        }
        let members: usize = groups.iter().map(|group| group.in_sync.len()).sum();
        let routes = connect_with(&self.dialer(), self.name_server()).await;
        eventually(format!("the route of {topic}"), async || {
            let route = routes.route(topic).await?.unwrap_or_default();
            let listed: usize = route.broker_datas.iter().map(|data| data.broker_addrs.len()).sum();
            ensure!(route.queue_datas.len() == groups.len() && listed >= members, "{route:?}");
            Ok(())
        })
        .await
    }

    /// The id of a member's process, if it runs.
    pub fn pid(&self, member: &str) -> Option<u32> {
        fs::read_to_string(self.data().join(member).join("pid")).ok()?.trim().parse().ok()
    }

    /// Signals a member as soon as it runs, and returns its process id.
    pub async fn signal(&self, member: &str, which: Signal) -> u32 {
        let pid = eventually(format!("{member} to run"), async || self.pid(member).context("it has no pid")).await;
        signal(pid, which);
        pid
    }

    /// SIGKILL. `gantry up` restarts the member a moment later.
    pub async fn kill(&self, member: &str) {
        let pid = self.signal(member, Signal::KILL).await;
        until(format!("{member} to end"), || self.pid(member) != Some(pid)).await
    }

    /// Kills a member and keeps it down, like a lost node: a plain file stands where its directory was.
    pub async fn take_away(&self, member: &str) {
        let pid = self.signal(member, Signal::STOP).await;
        fs::rename(self.data().join(member), self.scratch.join(member)).unwrap();
        fs::write(self.data().join(member), "").unwrap();
        signal(pid, Signal::KILL);
        until(format!("{member} to end"), || !is_running(pid)).await
    }

    /// Runs a member that was taken away by hand, with another build.
    pub fn run_in_place_of(&self, member: &str, gantry: Gantry) -> Process {
        let (store, mut command) = (self.scratch.join(member), gantry.command());
        command.args(["broker", "-c"]).arg(store.join("broker.conf"));
        command.arg(format!("--set=storePathRootDir={}", store.display()));
        Process::spawn(&mut command, &self.scratch.join("by-hand.log"))
    }

    /// Lets a member that was taken away start again.
    pub fn bring_back(&self, member: &str) {
        let (away, home) = (self.scratch.join(member), self.data().join(member));
        fs::remove_file(away.join("pid")).unwrap();
        // In one step, or a restart could slip in between and begin an empty store.
        renameat_with(CWD, &away, CWD, &home, RenameFlags::EXCHANGE).unwrap();
        fs::remove_file(away).unwrap();
    }

    /// Lets a member that was taken away start again with an empty volume.
    pub fn bring_back_empty(&self, member: &str) {
        fs::remove_dir_all(self.scratch.join(member)).unwrap();
        fs::remove_file(self.data().join(member)).unwrap();
    }

    /// Kills `gantry up` and all its servers at one moment.
    pub async fn crash(&mut self) {
        self.up.signal(Signal::STOP);
        let pids = self.pids();
        pids.iter().for_each(|pid| signal(*pid, Signal::KILL));
        self.up.kill().await;
        for server in self.servers() {
            let _ = fs::remove_file(self.data().join(server).join("pid"));
        }
        until("the servers to end", || !pids.iter().copied().any(is_running)).await
    }

    /// The process ids of all servers that run.
    pub fn pids(&self) -> Vec<u32> {
        self.servers().iter().filter_map(|server| self.pid(server)).collect()
    }

    fn servers(&self) -> Vec<String> {
        let entries = fs::read_dir(self.data()).into_iter().flatten().flatten();
        let mut servers: Vec<_> = entries
            .filter(|entry| entry.path().is_dir())
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect();
        servers.sort();
        servers
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // The servers would follow `gantry up` by themselves, but not a frozen one, and not before their directory
        // goes.
        if self.up.exit_status().is_none() {
            self.up.signal(Signal::STOP);
            self.pids().into_iter().for_each(|pid| signal(pid, Signal::KILL));
        }
        for server in self.servers() {
            show_on_failure(&self.data().join(server).join("broker.log"));
        }
    }
}
