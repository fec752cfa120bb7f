//! A migration can begin with the name server.

use std::net::SocketAddr;
use std::time::Duration;

use gantry_harness::stock::{Clients, Consume, Kind, Produce};
use gantry_harness::{ApacheBroker, Server, eventually_within, settles};
use gantry_protocol::Frame;
use gantry_protocol::code::request;
use gantry_protocol::header::{Pull, SendBack};
use serde_json::{Value, json};

use crate::{GANTRY, GROUP, TOPIC, account, send};

/// That JVM needs far more of a busy machine than our servers do.
const APACHE_START: Duration = Duration::from_secs(240);

#[tokio::test]
async fn apaches_master_and_slave_find_each_other_and_serve_a_client_through_our_name_server() {
    let name_server = Server::name_server(GANTRY, &[]).started().await;
    let routes = name_server.client().await;
    let addresses = async |topic| {
        let route = routes.route(topic).await?.unwrap_or_default();
        anyhow::Ok(route.broker_datas.into_iter().flat_map(|data| data.broker_addrs).collect::<Vec<_>>())
    };
    let shared = ["brokerName=apache", "registerNameServerPeriod=10000"];
    let mut master = ApacheBroker::start(name_server.address(), &shared);
    let registered = async |expected: &[SocketAddr]| {
        let expected: Vec<_> = (0..).zip(expected.iter().map(SocketAddr::to_string)).collect();
        eventually_within(APACHE_START, "Apache's broker to register", async || {
            let listed = addresses("TBW102").await?;
            anyhow::ensure!(listed == expected, "the route has {listed:?}");
            Ok(())
        })
        .await
    };
    registered(&[master.address()]).await;
    let slave = ApacheBroker::start(name_server.address(), &[shared, ["brokerId=1", "brokerRole=SLAVE"]].concat());
    registered(&[master.address(), slave.address()]).await;

    let java = Clients::new(Kind::Java55, name_server.address());
    let mut producer = send(&java, 100, Produce::new(TOPIC, "p")).await;
    settles(2, async || addresses(TOPIC).await.map(|listed| listed.len())).await;
    let mut consumer = java.consume(Consume::new(TOPIC, GROUP)).await;
    consumer.wait_for_messages(100).await;
    assert_eq!(account(GROUP, [&mut producer, &mut consumer]).acknowledged, 100);

    // The slave can only have learnt where to copy from in our answer to its registration.
    let copy = gantry_harness::connect(slave.address()).await;
    settles(25, async || copy.max_offset(TOPIC, 0).await).await;

    let top = async || {
        let look = GANTRY.run(["top", "-o", "json", "-n", &name_server.address().to_string()]).await;
        let look: Value = serde_json::from_str(&look.stdout)?;
        let member =
            |it: &Value| json!([it["name"], it["state"], it["outPerSecond"].is_f64(), it["diskRatio"].is_f64()]);
        let group = look["consumerGroups"].as_array().and_then(|all| all.iter().find(|it| it["name"] == GROUP));
        let group = group.map(|it| json!([it["members"], it["lag"], it["topics"]]));
        anyhow::Ok(json!([member(&look["members"][0]), member(&look["members"][1]), group]))
    };
    let (serving, copying) = (master.address().to_string(), slave.address().to_string());
    settles(json!([[serving, "serving", true, true], [copying, "registered", true, true], [1, 0, [TOPIC]]]), top).await;

    // What Apache's broker cannot tell is said, and does not pass for good news.
    let tool = async |words: &str| GANTRY.run(words.split(' ').chain(["-n", &name_server.address().to_string()])).await;
    for (words, known, unknown) in [
        (format!("group diagnose {GROUP}"), "Members: 1. Lag: 0.", "cannot tell each member's own filter"),
        (format!("group members {GROUP}"), "CLUSTERING", "cannot tell each member's own filter"),
        (format!("message {TOPIC} --queue 0 --offset 0"), "Its offset is past the message.", "may have failed it"),
        ("waiting count".into(), "apache is left out", "cannot tell this"),
    ] {
        let shown = tool(&words).await.output();
        assert!(shown.contains(known) && shown.contains(unknown), "{shown}");
    }
    tool(&format!("waiting cancel {TOPIC} --id A")).await.failed_with("cannot cancel a delayed message");

    dead_letters_leave_the_list_only_in_order(&name_server, &master).await;

    master.process.signal(gantry_harness::Signal::TERM);
    settles([(1, slave.address().to_string())], async || addresses(TOPIC).await).await;
}

/// Apache's broker has none of Gantry's own requests.
async fn dead_letters_leave_the_list_only_in_order(name_server: &Server, master: &ApacheBroker) {
    let address = name_server.address().to_string();
    let run = async |words: &str| GANTRY.run(words.split(' ').chain(["-n", &address])).await;
    let client = gantry_harness::connect(master.address()).await;
    for record in client.pull(&Pull::new(GROUP, TOPIC, 0, 0)).await.unwrap().records().take(3) {
        let log_offset = record.unwrap().log_offset.0;
        let header = SendBack { group: GROUP.into(), log_offset, delay_level: -1, ..SendBack::default() };
        let mut send_back = Frame::request(request::SEND_BACK).with_header(&header);
        send_back.fields.push("originTopic", TOPIC);
        client.ask(send_back).await.unwrap();
    }
    let ids = async || {
        let listed = run(&format!("group dead-letters {GROUP} -o json")).await.stdout;
        let id = |line| Ok(serde_json::from_str::<Value>(line)?["msgId"].as_str().unwrap_or_default().to_owned());
        listed.lines().map(id).collect::<anyhow::Result<Vec<_>>>()
    };
    settles(3, async || ids().await.map(|ids| ids.len())).await;
    let all = ids().await.unwrap();
    run(&format!("group discard {GROUP} --id {}", all[2])).await.failed_with("can discard only the oldest");
    assert!(run(&format!("group replay {GROUP} --id {}", all[2])).await.output().contains("1 stay in the list"));
    run(&format!("group discard {GROUP} --count 1")).await.output();
    assert_eq!(ids().await.unwrap(), all[1..]);
    let groups: Vec<Value> = serde_json::from_str(&run("group list -o json").await.output()).unwrap();
    let row = groups.iter().find(|group| group["name"] == GROUP).unwrap();
    assert_eq!(json!([row["deadLetters"], row["waitingRetries"]]), json!([2, null]));

    run(&format!("consume {TOPIC} -g {GROUP}")).await.failed_with("has consumers online");
    let reset = format!("group reset newcomers {TOPIC} --to last");
    run(&reset).await.failed_with("gantry group create");
    run("group create newcomers").await.output();
    run(&reset).await.output();
    assert_eq!(client.committed_offset("newcomers", TOPIC, 0).await.unwrap(), Some(25));
}
