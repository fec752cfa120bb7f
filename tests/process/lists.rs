//! What `gantry_admin` gathers for lists, charts and pages of messages.

use gantry_admin::browse::{self, Browse, Page, Start};
use gantry_admin::history::{self, Subject};
use gantry_admin::{failovers, listing, users};
use gantry_harness::{Calls, Cluster, Secured, Signal, eventually, settles};
use gantry_protocol::code::request;
use gantry_protocol::header::{Pull, SendBack};
use gantry_protocol::{AccessKey, Dialer, Frame};
use serde_json::json;

use crate::daily_work::{run, text, value};
use crate::{BROKER_A, FIRST, GANTRY, SECOND, SLOW_DETECTION};

pub fn admin(cluster: &Cluster) -> gantry_admin::Cluster {
    gantry_admin::Cluster::new(vec![cluster.name_server().to_string()], cluster.dialer())
}

#[tokio::test]
async fn lists_add_up_the_broker_groups_and_name_one_that_is_silent() {
    let spec = "{broker: {groups: 2, replicas: 1}, failover: {detectAfterSeconds: 120}}";
    let cluster = Cluster::start(GANTRY, spec).await;
    text(&cluster, "topic create Orders --queues 1").await;
    text(&cluster, "topic create Unread --type FIFO").await;
    text(&cluster, "send Orders m --count 10").await;
    // The group has been to only one broker group. It fails one message for now, and one for good.
    let member = cluster.client(BROKER_A).await;
    member.join("worker-1", "billing", "Orders", "*").await.unwrap();
    let pulled = member.pull(&Pull::new("billing", "Orders", 0, 0)).await.unwrap();
    for (record, delay_level) in pulled.records().zip([18, -1]) {
        let log_offset = record.unwrap().log_offset.0;
        let header = SendBack { group: "billing".into(), log_offset, delay_level, ..SendBack::default() };
        member.ask(Frame::request(request::SEND_BACK).with_header(&header)).await.unwrap();
    }
    member.commit_offset("billing", "Orders", 0, 2).await.unwrap();

    let admin = admin(&cluster);
    let counts = async || {
        let all = listing::of_cluster(&admin).await?;
        let group = all.group("billing").unwrap();
        anyhow::Ok((group.members, group.lag, group.waiting_retries, group.dead_letters))
    };
    settles((1, 8, Some(1), 1), counts).await;
    let all = listing::of_cluster(&admin).await.unwrap();
    let own: Vec<_> = all.topics.iter().filter(|topic| !topic.is_internal).collect();
    assert_eq!(
        json!(Vec::from_iter(own.iter().map(|it| json!([it.name, it.message_type, it.queues, it.messages, it.lag])))),
        json!([["Orders", "MIXED", 2, 10, 8], ["Unread", "FIFO", 16, 0, 0]])
    );
    assert!(own[0].in_per_second > 0.0 && own[0].out_per_second > 0.0 && own[0].groups == ["billing"]);
    for part in [listing::of_group(&admin, "billing").await, listing::of_topic(&admin, "Orders").await] {
        let part = part.unwrap();
        assert_eq!((part.group("billing").unwrap().lag, part.topic("Orders").unwrap().messages), (8, 10));
        assert!(part.topic("Unread").is_none());
    }
    // The age of a lag is remembered only while that stands still.
    let oldest = async || {
        let (listed, asked) = (value(&cluster, "group list").await, member.progress("billing", Some("Orders")).await?);
        let since = asked.offset_table.0.values().next().unwrap().gantry_waiting_since;
        anyhow::ensure!(listed[0]["waitingSince"] == json!(since), "{listed}, not {since:?}");
        Ok(since)
    };
    for offset in [4, 5, 2] {
        member.commit_offset("billing", "Orders", 0, offset).await.unwrap();
        assert_eq!(eventually("the lag's age", oldest).await.is_some(), offset < 5);
    }
    assert!(text(&cluster, "group list").await.ends_with(" 1 1 Orders\n"));

    cluster.signal("demo-broker-b-0", Signal::STOP).await;
    let (rest, printed) = tokio::join!(listing::of_cluster(&admin), run(&cluster, "group list"));
    let rest = rest.unwrap();
    assert_eq!((rest.group("billing").unwrap().lag, &*rest.missing[0].broker_name), (3, "broker-b"));
    printed.failed_with("the list leaves out broker-b");
    assert!(printed.stdout.contains("billing"), "{printed:?}");
}

#[tokio::test]
async fn the_history_and_the_changes_of_master_outlive_a_switchover() {
    let mut cluster = Cluster::start(GANTRY, SLOW_DETECTION).await;
    text(&cluster, "send Orders m --count 30").await;
    text(&cluster, "consume Orders -g billing --count 10").await;
    let (admin, billing) = (admin(&cluster), Subject::Group("billing".into()));
    let seen = eventually("a point with the lag", async || {
        let points = history::of(&admin, &billing).await?.points;
        points.last().filter(|point| point.lag == Some(20)).map(|point| point.at).ok_or(anyhow::anyhow!("{points:?}"))
    })
    .await;
    // A busy machine can leave a gap, so messages keep coming until a point has some.
    let client = cluster.client(BROKER_A).await;
    eventually("points with the sends", async || {
        client.send_text("Orders", 0, "m").await?;
        for subject in [Subject::Cluster, Subject::Topic("Orders".into()), billing.clone()] {
            let points = history::of(&admin, &subject).await?.points;
            anyhow::ensure!(points.iter().any(|point| point.in_per_second > 0.0), "{subject:?}: {points:?}");
        }
        Ok(())
    })
    .await;

    for member in [SECOND, FIRST, SECOND] {
        cluster.wait_until_whole().await;
        text(&cluster, &format!("switchover broker-a --to {member}")).await;
    }
    let masters = async || anyhow::Ok(Vec::from_iter(failovers::recent(&admin).await?.into_iter().map(|it| it.to)));
    settles([SECOND, FIRST, SECOND], masters).await;
    // The new master was a slave then, and so does not know what was handed out.
    let kept = async || {
        let points = history::of(&admin, &billing).await?.points;
        anyhow::Ok(points.first().filter(|point| point.at <= seen).map(|point| point.out_per_second))
    };
    settles(Some(None), kept).await;
}

#[tokio::test]
async fn a_user_is_told_only_of_what_it_may_use() {
    let rights = [("billing", "topicPerms: [Orders=SUB], groupPerms: [billing=SUB]")];
    let Secured { cluster, .. } = &Secured::start(GANTRY, &rights, "None", "broker: {replicas: 1}").await;
    for (topic, group) in [("Orders", "billing"), ("Orders", "audit"), ("Payroll", "hr")] {
        text(cluster, &format!("send {topic} m")).await;
        text(cluster, &format!("consume {topic} -g {group}")).await;
    }
    let signing = |secret: &str| {
        let dialer = Dialer { key: Some(AccessKey::new("billing", secret)), ..cluster.dialer() };
        gantry_admin::Cluster::new(vec![cluster.name_server().to_string()], dialer)
    };
    let user = signing(&Secured::secret_of("billing"));
    let seen = listing::of_cluster(&user).await.unwrap();
    let seen = serde_json::to_string(&(seen, listing::of_topic(&user, "Payroll").await.unwrap())).unwrap();
    assert!(seen.contains("Orders") && seen.contains("billing"), "{seen}");
    assert!(["Payroll", "audit", "\"hr\""].iter().all(|name| !seen.contains(name)), "{seen}");
    for subject in [Subject::Cluster, Subject::Topic("Payroll".into()), Subject::Group("audit".into())] {
        assert!(history::of(&user, &subject).await.unwrap_err().is_denial(), "{subject:?}");
    }

    let (own, all) = (users::list(&user).await.unwrap(), users::list(&admin(cluster)).await.unwrap());
    assert_eq!((own.has_auth, own.is_admin, own.me.as_deref(), own.users.len()), (true, false, Some("billing"), 1));
    assert_eq!((all.is_admin, all.users.len(), &all.users[0]), (true, 2, &own.users[0]));
    assert!(!serde_json::to_string(&all).unwrap().contains("hush"));
    assert!(users::list(&signing("a-wrong-secret")).await.unwrap_err().is_denial());
}

#[tokio::test]
async fn pages_of_a_topic_show_each_message_once_in_either_direction() {
    let cluster = Cluster::start(GANTRY, "{broker: {groups: 2, replicas: 1}}").await;
    text(&cluster, "topic create Orders --queues 3").await;
    let sent = Vec::from_iter((0..100).map(|number| format!("m{number}")));
    text(&cluster, &format!("send Orders {}", sent.join(" "))).await;
    let admin = admin(&cluster);
    let ask = |start, limit| Browse { topic: "Orders".into(), broker: None, queue: None, start, limit };
    let page = async |browse: Browse| browse::page(&admin, &browse).await.unwrap();
    let rows = |page: &Page| {
        let records = page.messages.iter().map(|message| message.record());
        Vec::from_iter(records.map(|it| (it.store_timestamp, String::from_utf8_lossy(it.body).into_owned())))
    };

    let (mut forwards, mut next) = (Vec::new(), Some(Start::Oldest));
    while let Some(start) = next {
        let page = page(ask(start, 7)).await;
        assert_eq!(page.older.is_some(), !forwards.is_empty());
        forwards.extend(rows(&page));
        next = page.newer.map(|cursor| Start::After(cursor.to_string().parse().unwrap()));
    }
    let (mut backwards, mut next) = (Vec::new(), Some(Start::Newest));
    while let Some(start) = next {
        let page = page(ask(start, 40)).await;
        backwards.splice(..0, rows(&page));
        next = page.older.map(Start::Before);
    }
    assert!(forwards.is_sorted_by_key(|(time, _)| *time) && forwards == backwards);
    assert!(forwards.len() == sent.len() && sent.iter().all(|body| forwards.iter().any(|(_, it)| it == body)));
    let later = Vec::from_iter(forwards.iter().filter(|(time, _)| *time >= forwards[60].0).cloned());
    assert_eq!(rows(&page(ask(Start::Time(forwards[60].0), 500)).await), later);

    let one = Browse { broker: Some("broker-b".into()), queue: Some(2), ..ask(Start::Offset(5), 1) };
    let expected = value(&cluster, "consume Orders --broker broker-b --queue 2").await;
    let found = json!(page(one).await.messages[0]);
    assert_eq!([&found["brokerName"], &found["queueId"]], [&expected["brokerName"], &expected["queueId"]]);
    assert_eq!(found["queueOffset"], 5);
    for (browse, complaint) in
        [(ask(Start::Offset(0), 1), "name the queue"), (Browse { queue: Some(3), ..ask(Start::Oldest, 1) }, "3 queues")]
    {
        assert!(browse::page(&admin, &browse).await.err().unwrap().to_string().contains(complaint));
    }

    // A page of large messages is cut short, and leaves no hole.
    let client = cluster.client(BROKER_A).await;
    for queue in [0, 1, 0, 1] {
        client.send_text("Orders", queue, &"x".repeat(3 << 20)).await.unwrap();
    }
    let newest = page(ask(Start::Newest, 50)).await;
    let before = page(ask(Start::Before(newest.older.unwrap()), 500)).await;
    assert_eq!((newest.messages.len(), before.messages.len()), (2, 102));
}
