//! What one client's requests, or the departure of many, cost everybody else.

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use bytes::BytesMut;
use gantry_harness::TIMEOUT;
use gantry_model::consumer::{ConsumerData, Subscription};
use gantry_model::names::{reply_topic, retry_topic};
use gantry_model::record::properties;
use gantry_protocol::body::{Heartbeat, ProducerData};
use gantry_protocol::code::request;
use gantry_protocol::header::{Pull, SendMessage};
use gantry_protocol::{ClientError, Frame};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::broker::{Broker, TOPIC, WINDOW, names, wait_for};
use crate::costs::Costs;

/// A connection that has sent a heartbeat, and reads nothing by itself.
pub async fn announce(broker: &Broker, heartbeat: &Heartbeat) -> Result<TcpStream> {
    let (mut socket, mut wire) = (TcpStream::connect(broker.server.address()).await?, BytesMut::new());
    Frame::request(request::HEARTBEAT).with_json(heartbeat).encode(&mut wire);
    socket.write_all(&wire).await?;
    Ok(socket)
}

pub fn producer(name: &str) -> Heartbeat {
    let producer_data_set = vec![ProducerData { group_name: name.into() }];
    Heartbeat { client_id: name.into(), producer_data_set, ..Heartbeat::default() }
}

pub async fn reply(kibibytes: usize, costs: &mut Costs) -> Result<()> {
    let broker = Broker::start(&[]).await?;
    let mut requester = announce(&broker, &producer("requester")).await?;
    requester.read_u32().await?;
    let (topic, to) = (reply_topic("DefaultCluster"), properties::join([(properties::REPLY_TO, "requester")]));
    let reply = Frame { code: request::REPLY_V2, ..SendMessage::new(&topic, 0, &to).to_frame() };
    let answer = async {
        match broker.client.with_timeout(WINDOW).ask(reply.with_body(vec![0; kibibytes << 10])).await {
            Err(ClientError::Timeout { .. }) => Ok(()),
            other => bail!("the reply did not wait for its requester: {other:?}"),
        }
    };
    broker.probe(costs, answer).await
}

pub async fn filter(terms: usize, costs: &mut Costs) -> Result<()> {
    const MESSAGES: u64 = 2000;
    let broker = Broker::start(&[]).await?;
    let keys = names("k", 100);
    let properties = properties::join(keys.iter().map(|key| (key.as_str(), "v")));
    let send = SendMessage::new(TOPIC, 0, &properties);
    futures::future::try_join_all((0..MESSAGES).map(|_| broker.client.send(&send, "body"))).await?;

    // No term is true, so every one is evaluated for every message.
    let terms: Vec<_> = names("p", terms).iter().map(|name| format!("{name}='x'")).collect();
    let (subscription, expression_type) = (Some(terms.join(" OR ")), Some("SQL92".into()));
    let mut pull = Pull { subscription, expression_type, ..Pull::new("filtering", TOPIC, 0, 0) };
    let consume = async {
        let began = Instant::now();
        while began.elapsed() < WINDOW {
            pull.queue_offset = (broker.client.pull(&pull).await?.position.next_offset % MESSAGES) as i64;
        }
        Ok(())
    };
    broker.probe(costs, consume).await
}

pub async fn leave(clients: usize, groups: usize, costs: &mut Costs) -> Result<()> {
    /// Fewer than a listener's backlog.
    const CONNECTING: usize = 100;
    let (mut broker, groups) = (Broker::start(&[]).await?, names("g", groups));
    broker.put_groups(&groups).await?;
    broker.put_topics(&groups.iter().map(|group| retry_topic(group)).collect::<Vec<_>>(), 1).await?;
    let mut sockets = Vec::new();
    for ids in names("c", clients).chunks(CONNECTING) {
        for id in ids {
            let consumer =
                ConsumerData::new(&groups[sockets.len() % groups.len()], vec![Subscription::tags(TOPIC, "*")]);
            let heartbeat =
                Heartbeat { client_id: id.clone(), consumer_data_set: vec![consumer], ..Heartbeat::default() };
            sockets.push(announce(&broker, &heartbeat).await?);
        }
        for socket in sockets.iter_mut().rev().take(ids.len()) {
            socket.read_u32().await?;
        }
    }
    let last = &groups[groups.len() - 1];
    let have_joined = async || Ok(broker.client.consumer_list(last).await?.len() == clients / groups.len());
    wait_for("the clients to join", TIMEOUT, have_joined).await?;
    broker.rest(5 * WINDOW).await;

    let before = broker.cpu();
    drop(sockets);
    // Asking for the members would add to the cost, so that comes last.
    ensure!(broker.rest(TIMEOUT).await, "still busy after {TIMEOUT:?}");
    let spent = broker.cpu() - before;
    ensure!(broker.client.consumers(last).await?.is_none(), "the broker is idle, but still lists the clients");
    costs.add("CPU time", spent, "s");
    Ok(())
}
