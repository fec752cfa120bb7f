//! A running engine, and clients that note what it asks of them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use gantry_config::BrokerConfig;
use gantry_engine::consume::{Parking, PullFilter, PullRequest, Pulled};
use gantry_engine::message::Message;
use gantry_engine::offsets::QueueKey;
use gantry_engine::produce::{Batch, Durability};
use gantry_engine::session::{Actor, Caller, Library, Principal, Reply, Session, SessionInfo, TransactionCheck};
use gantry_engine::users::UserFile;
use gantry_engine::{Api, ErrorKind, Result, Running};
use gantry_memory::Pool;
use gantry_model::QueueOffset;
use gantry_model::consumer::{ConsumerData, Subscription};
use gantry_model::record::records;
use gantry_store::{DiskHook, Options};
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub const TOPIC: &str = "Orders";
pub const GROUP: &str = "billing";
const ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 1);

pub struct Engine {
    pub api: Arc<Api>,
    /// Ends with the driver's error.
    pub driver: JoinSet<anyhow::Error>,
    users: UserFile,
    _running: Running,
    _dir: TempDir,
}

#[derive(Default)]
pub struct Setup<'a> {
    pub settings: &'a str,
    pub accounts: Option<&'a str>,
    pub disk: Option<DiskHook>,
}

impl Setup<'_> {
    /// A lone master that serves.
    pub async fn start(self) -> Engine {
        let dir = TempDir::new().unwrap();
        let (root, acl) = (dir.path().join("store"), dir.path().join("acl.yml"));
        let settings = format!("brokerIP1=127.0.0.1\nstorePathRootDir={}\n{}", root.display(), self.settings);
        let config = Arc::new(BrokerConfig::parse(&settings, &[]).unwrap().0);
        self.accounts.inspect(|accounts| std::fs::write(&acl, format!("accounts: [{accounts}]")).unwrap());
        let users = UserFile::load(self.accounts.map(|_| &*acl)).unwrap();
        let options = Options { log_file_size: 4 << 20, index: None, disk_hook: self.disk, ..Options::new(root) };
        let started = gantry_engine::start(&config, gantry_store::open(options).unwrap(), ADDRESS, &users).unwrap();
        let mut driver = JoinSet::new();
        driver
            .spawn(async { started.driver.run(|_| unreachable!("a static master follows nobody")).await.unwrap_err() });
        tokio::spawn(started.replica.log.write_inline());
        started.api.gate.watch().wait_for(|role| role.ready).await.unwrap();
        Engine { api: started.api, driver, users, _running: started.running, _dir: dir }
    }
}

impl Engine {
    pub fn client(&self) -> Client {
        self.connect(Principal::Unrestricted)
    }

    pub fn client_of(&self, user: &str) -> Client {
        let user = self.users.current().unwrap().get(user).unwrap().clone();
        self.connect(self.api.connections.open(ADDRESS.ip(), "test", false).admit_unlisted(user))
    }

    fn connect(&self, principal: Principal) -> Client {
        let (asked, calls) = mpsc::unbounded_channel();
        let session = Arc::new(Recorder { info: SessionInfo::new(ADDRESS, Pool::new(1 << 24)), asked });
        Client { api: self.api.clone(), session, principal, calls }
    }
}

#[derive(Debug, PartialEq)]
pub enum Asked {
    Rebalance(String),
    Check { log_offset: u64 },
    Move(BTreeMap<u32, QueueOffset>),
    Reply(Vec<u8>),
}

struct Recorder {
    info: SessionInfo,
    asked: mpsc::UnboundedSender<Asked>,
}

impl Session for Recorder {
    fn info(&self) -> &SessionInfo {
        &self.info
    }

    fn request_rebalance(&self, group: &str) {
        let _ = self.asked.send(Asked::Rebalance(group.into()));
    }

    fn check_transaction(&self, check: &TransactionCheck) -> bool {
        self.asked.send(Asked::Check { log_offset: check.id.log_offset.0 }).is_ok()
    }

    fn move_offsets(&self, _: &str, _: &str, offsets: &BTreeMap<u32, QueueOffset>) -> bool {
        self.asked.send(Asked::Move(offsets.clone())).is_ok()
    }

    fn deliver_reply<'a>(&'a self, reply: Reply<'a>) -> BoxFuture<'a, Result<()>> {
        self.asked.send(Asked::Reply(reply.message.body.into())).unwrap();
        Box::pin(async { Ok(()) })
    }
}

pub struct Client {
    api: Arc<Api>,
    pub session: Arc<dyn Session>,
    pub principal: Principal,
    pub calls: mpsc::UnboundedReceiver<Asked>,
}

/// Where a send was stored.
#[derive(Clone, Copy, Debug)]
pub struct Stored {
    pub log_offset: u64,
    pub queue_offset: u64,
    pub durability: Durability,
}

impl Client {
    pub fn caller(&self) -> Caller<'_> {
        let library = Library { protocol: "test", language: "RUST", version: 0 };
        Caller { session: &self.session, principal: &self.principal, library }
    }

    pub async fn send(&self, message: Message<'_>) -> Result<Stored> {
        let mut batch = Batch::default();
        self.api.producer.stage(self.caller(), message, &mut batch).await?;
        let receipts = self.api.producer.submit(batch).await.appended().await?.acknowledged(Instant::now()).await;
        let receipt = receipts.iter().next().unwrap()?;
        Ok(Stored {
            log_offset: receipt.id.log_offset.0,
            queue_offset: receipt.queue_offset.0,
            durability: receipt.durability,
        })
    }

    pub async fn pull(&self, request: PullRequest<'_>) -> Result<Pulled> {
        let parking = Parking { has_room: true, was_parked: &mut false, recall: &CancellationToken::new() };
        self.api.consumer.pull(self.caller(), &request, parking).await
    }

    pub async fn join(&self, id: &str, consumer: ConsumerData) -> Result<()> {
        self.api.membership.heartbeat(self.caller(), id, &[], vec![consumer], Default::default()).await
    }
}

pub fn message(body: &str) -> Message<'_> {
    let (queue_id, create_with_queues) = (Some(0), Some(1));
    Message {
        producer_group: "shop",
        topic: TOPIC,
        queue_id,
        create_with_queues,
        body: body.as_bytes(),
        ..Message::default()
    }
}

/// It does not wait.
pub fn pull_from(from: u64) -> PullRequest<'static> {
    PullRequest {
        key: QueueKey::new(GROUP, TOPIC, 0),
        from: Some(QueueOffset(from)),
        max_messages: 32,
        commit: None,
        filter: PullFilter::Inline { expression_type: "TAG", expression: "*" },
        received: Instant::now(),
        wait: Duration::ZERO,
    }
}

pub fn consumer(group: &str) -> ConsumerData {
    ConsumerData::new(group, vec![Subscription::tags(TOPIC, "*")])
}

pub fn bodies(pulled: &Pulled) -> Vec<&str> {
    records(&pulled.records).map(|record| str::from_utf8(record.unwrap().body).unwrap()).collect()
}

pub fn admin() -> Actor {
    Actor::internal("test")
}

pub fn kind_of<T>(outcome: Result<T>) -> Option<ErrorKind> {
    outcome.err().map(|error| error.kind)
}
