//! Runs scenarios with several clients at once, does for them what only an operator can, and judges the results.

use std::net::SocketAddr;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{bail, ensure};
use gantry_harness::stock::Access;
use gantry_harness::{Calls, connect_with, eventually};
use gantry_model::settings::TopicConfig;
use gantry_protocol::code::request::RESET_OFFSETS;
use gantry_protocol::{ClientError, Dialer, Frame};

use crate::program::{Client, Program, State};

/// Longer than a scenario's own timeout, so that it can say what it waited for.
const LIMIT: Duration = Duration::from_secs(200);
const MEET: &str = "meet";

#[derive(Clone, Copy)]
pub struct Scenario {
    name: &'static str,
    clients: &'static [Client],
    has_python: bool,
    queues: u32,
    ordered: bool,
    on_apache: Option<&'static str>,
}

/// Where the servers of a cluster with the one group `broker-a` are.
pub struct Target {
    pub name_server: SocketAddr,
    pub master: SocketAddr,
    pub slave: Option<SocketAddr>,
    pub is_apache: bool,
    /// How the suite itself gets in.
    pub admin: Dialer,
    /// How each client does.
    pub access: fn(Client) -> Access,
}

pub struct Suite {
    target: Target,
    scenarios: Vec<Scenario>,
    programs: Vec<Program>,
}

impl Scenario {
    /// For Apache's three clients, on a topic with one queue.
    pub const fn new(name: &'static str) -> Self {
        let clients = &[Client::Java55, Client::Java49, Client::Go];
        Self { name, clients, has_python: false, queues: 1, ordered: false, on_apache: None }
    }

    pub const fn only(self, clients: &'static [Client]) -> Self {
        Self { clients, ..self }
    }

    pub const fn java_only(self) -> Self {
        self.only(&[Client::Java55, Client::Java49])
    }

    /// For the Python client too, which has calls for only some of the features.
    pub const fn and_python(self) -> Self {
        Self { has_python: true, ..self }
    }

    pub const fn queues(self, queues: u32) -> Self {
        Self { queues, ..self }
    }

    pub const fn ordered(self) -> Self {
        Self { ordered: true, ..self }
    }

    /// Shows a deliberate difference. On Apache's broker it must fail, with these words in the reason.
    pub const fn differs(self, on_apache: &'static str) -> Self {
        Self { on_apache: Some(on_apache), ..self }
    }

    fn is_for(&self, client: Client) -> bool {
        let topic = client.topic(self.name);
        let is_chosen = |only: String| only.split(',').any(|part| topic.contains(part));
        (self.clients.contains(&client) || self.has_python && client == Client::Python)
            && std::env::var("COMPAT_ONLY").map_or(true, is_chosen)
    }
}

impl Suite {
    /// Starts each client on those of the scenarios that are for it.
    pub async fn start(target: Target, scenarios: &[Scenario]) -> Self {
        let clients = [Client::Java55, Client::Java49, Client::Go, Client::Python, Client::Spring, Client::Alibaba];
        let share = |client| scenarios.iter().filter(move |scenario| scenario.is_for(client));
        let topics = clients.iter().flat_map(|&client| {
            share(client)
                .map(move |it| TopicConfig { order: it.ordered, ..TopicConfig::new(&client.topic(it.name), it.queues) })
        });
        target.create(&topics.collect::<Vec<_>>()).await;
        let start = |&client| {
            let names: Vec<_> = share(client).map(|it| it.name).collect();
            Program::start(client, target.name_server, &(target.access)(client), &names)
        };
        let programs = clients.iter().filter(|client| share(**client).next().is_some()).map(start).collect();
        Self { target, scenarios: scenarios.to_vec(), programs }
    }

    /// Lets the scenarios prepare, and has them wait while `strike` happens.
    pub async fn fault(&mut self, strike: impl AsyncFnOnce()) {
        self.advance().await;
        self.release("now");
        self.advance().await;
        let struck = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis();
        strike().await;
        self.release(&struck.to_string());
    }

    /// Waits for the end, at which every scenario must have passed.
    pub async fn finish(mut self) {
        self.advance().await;
        let mut failures = Vec::new();
        for program in &self.programs {
            for (name, state) in &program.scenarios {
                let scenario = self.scenarios.iter().find(|it| it.name == *name);
                let difference = scenario.and_then(|it| it.on_apache).filter(|_| self.target.is_apache);
                let topic = program.client.topic(name);
                match (state, difference) {
                    (State::Passed, None) => {}
                    (State::Failed(why), Some(expected)) if why.contains(expected) => {}
                    (State::Passed, Some(_)) => {
                        failures.push(format!("{topic} is marked as a difference, and is none"))
                    }
                    _ => failures.push(format!("{topic}: {state:?}")),
                }
            }
        }
        assert!(failures.is_empty(), "{} scenarios failed:\n{}", failures.len(), failures.join("\n"));
    }

    /// Serves the scenarios until each has ended or waits to meet the others.
    async fn advance(&mut self) {
        let started = Instant::now();
        loop {
            let mut busy = false;
            for program in &mut self.programs {
                program.listen();
                if started.elapsed() > LIMIT {
                    program.fail_the_rest("time ran out");
                }
                for (name, state) in program.scenarios.clone() {
                    match state {
                        State::Running => busy = true,
                        State::Asks(question) if question != MEET => {
                            busy = true;
                            match self.target.serve(&program.client.topic(name), &question).await {
                                Ok(()) => program.answer(name, "done"),
                                Err(error) if matches!(error.downcast_ref(), Some(ClientError::Refused(_))) => {
                                    program.set(name, State::Failed(format!("{question} was refused: {error}")));
                                }
                                Err(_) => {}
                            }
                        }
                        _ => {}
                    }
                }
            }
            if !busy {
                return;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    fn release(&mut self, answer: &str) {
        for program in &mut self.programs {
            for (name, state) in program.scenarios.clone() {
                if matches!(state, State::Asks(question) if question == MEET) {
                    program.answer(name, answer);
                }
            }
        }
    }
}

impl Target {
    async fn create(&self, topics: &[TopicConfig]) {
        let (broker, routes) =
            (connect_with(&self.admin, self.master).await, connect_with(&self.admin, self.name_server).await);
        for topic in topics {
            broker.put_topic(topic).await.expect("cannot create a topic");
        }
        let members = 1 + usize::from(self.slave.is_some());
        for TopicConfig { topic_name, .. } in topics {
            eventually(format!("the route of {topic_name}"), async || {
                let route = routes.route(topic_name).await?.unwrap_or_default();
                ensure!(route.broker_datas.iter().any(|group| group.broker_addrs.len() == members), "{route:?}");
                Ok(())
            })
            .await
        }
    }

    /// One attempt at what a scenario asks for, on queue 0 of its topic and for the group of the same name.
    async fn serve(&self, topic: &str, question: &str) -> anyhow::Result<()> {
        let broker = self.admin.connect(self.master).await?;
        match question.split(' ').collect::<Vec<_>>()[..] {
            ["caught-up"] => {
                ensure!(broker.committed_offset(topic, topic, 0).await? == Some(broker.max_offset(topic, 0).await?));
            }
            ["left"] => match broker.consumer_list(topic).await {
                Ok(members) => ensure!(members.is_empty()),
                Err(ClientError::Refused(_)) => {}
                Err(error) => bail!(error),
            },
            ["copied"] => {
                let slave = connect_with(&self.admin, self.slave.expect("there is no slave")).await;
                // Apache's slave refuses until it has copied the topic's settings too.
                ensure!(slave.read_queue(topic, 0).await.ok() == Some(broker.read_queue(topic, 0).await?));
            }
            ["reset", "time", time] => drop(broker.ask(reset(topic, time, "-1", "-1")).await?),
            ["reset", "position", offset] => drop(broker.ask(reset(topic, "-1", "0", offset)).await?),
            _ => panic!("{topic} asks {question:?}"),
        }
        Ok(())
    }
}

/// What `mqadmin resetOffsetByTime` sends. The clients have no call for it.
fn reset(topic: &str, time: &str, queue: &str, offset: &str) -> Frame {
    let mut request = Frame::request(RESET_OFFSETS);
    let place = [("timestamp", time), ("queueId", queue), ("offset", offset)];
    for (key, value) in [("topic", topic), ("group", topic), ("isForce", "true")].into_iter().chain(place) {
        request.fields.push(key, value);
    }
    request
}
