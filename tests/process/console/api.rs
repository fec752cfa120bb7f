//! Each view and action of the API, and its description.

use gantry_harness::{Calls, Cluster, settles};
use gantry_model::management::Declarations;
use gantry_protocol::peer::{Credentials, Manager, Secret};
use serde_json::{Value, json};

use super::{Visitor, column};
use crate::{BROKER_A, FIRST, GANTRY, SECOND};

#[tokio::test]
async fn a_day_of_work_is_done_through_the_api() {
    let cluster = Cluster::start(GANTRY, "{}").await;
    let api = Visitor::of(&cluster);
    topics_are_created_changed_and_listed(&api).await;
    messages_are_sent_browsed_and_found(&api).await;
    offsets_move_only_after_the_preview(&api).await;
    only_the_chosen_dead_letters_are_handled(&api, &cluster).await;
    a_timer_is_listed_and_cancelled(&api).await;
    every_described_view_answers_as_described_and_has_a_page(&api).await;
    deletions_need_the_name(&api).await;
    what_a_resource_declares_is_read_only(&api, &cluster).await;

    assert_eq!(api.post("/api/brokers/broker-a/switchover", json!({})).await.json()["master"], SECOND);
    settles([SECOND], async || {
        let overview = api.get("/api/overview").await;
        anyhow::ensure!(overview.status == 200, "{overview:?}");
        Ok(column(&overview.json()["failovers"], "to"))
    })
    .await;
}

async fn topics_are_created_changed_and_listed(api: &Visitor) {
    for name in ["Orders", "Audit", "a|b%25"] {
        api.post("/api/topics", json!({"name": name, "queues": 1})).await.json();
    }
    for (body, cause) in [
        (json!({"name": "a b"}), "a b"),
        (json!({"name": "x", "queues": 0}), "queues: choose 1 to 1024"),
        (json!({"name": "x", "queues": "many"}), "queues: invalid type"),
        (json!({"name": "x", "queue": 1}), "unknown field `queue`"),
        (json!([]), "not a JSON object"),
    ] {
        api.post("/api/topics", body).await.has(400, cause);
    }
    api.post("/api/topics", json!({"name": "Orders", "queues": 2})).await.has(409, "already exists");

    api.post("/api/topics/Audit/edit", json!({"retentionHours": 5})).await.has(400, "hideOlder");
    let edit = json!({"retentionHours": 5, "hideOlder": true, "queues": 3, "backlogQuota": "1Ki", "allow": "read"});
    api.post("/api/topics/Audit/edit", edit).await.json();
    let Value::Object(topic) = api.get("/api/topics/Audit").await.json() else { panic!() };
    let (summary, contents) = (&topic["summary"], &topic["contents"]);
    assert_eq!(
        [&summary["queues"], &summary["perm"], &contents["retentionHours"], &contents["backlogQuota"]],
        [3, 4, 5, 1024]
    );

    assert_eq!(api.names("/api/topics?sort=name&limit=2&page=2").await, ["a|b%25"]);
    assert_eq!(api.names("/api/topics?search=ORD").await, ["Orders"]);
    api.get("/topics").await.has(200, "href=\"/topics/a%7Cb%2525\"");
    api.get("/topics/a%7Cb%2525").await.has(200, "<h1>a|b%25</h1>");
    api.get("/api/topics/Nope").await.has(404, "there is no topic Nope");
    api.get("/api/topics?sort=colour").await.has(400, "sort: unknown variant");
}

async fn messages_are_sent_browsed_and_found(api: &Visitor) {
    for number in 0..5 {
        let message =
            json!({"body": format!("m-{number}"), "keys": format!("all k&{number}"), "properties": "a=b=c\r\n"});
        assert_eq!(api.post("/api/topics/Orders/send", message).await.json()["queueOffset"], number);
    }
    api.post("/api/topics/Ordres/send", json!({"body": "x"})).await.has(404, "there is no topic Ordres");
    let newest = api.get("/api/topics/Orders/messages?limit=3").await.json();
    assert_eq!(column(&newest["messages"], "excerpt"), ["m-4", "m-3", "m-2"]);
    let older =
        api.get(&format!("/api/topics/Orders/messages?before={}", newest["older"].as_str().unwrap())).await.json();
    assert_eq!(
        (column(&older["messages"], "excerpt"), &older["older"]),
        (vec!["m-1".into(), "m-0".into()], &Value::Null)
    );

    let by_key = api.get("/api/messages?topic=Orders&find=k%263").await.json();
    let [id] = &column(&by_key["messages"], "msgId")[..] else { panic!("{by_key}") };
    assert_eq!(api.get(&format!("/api/messages?topic=Orders&find={id}")).await.json(), by_key);
    let found = api.get(&format!("/api/topics/Orders/messages/{id}")).await.json();
    assert_eq!([&found["message"]["body"], &found["message"]["properties"]["a"]], ["m-3", "b=c"]);
    assert!(column(&found["timeline"]["events"], "kind").contains(&"stored".into()), "{found}");
    api.get("/api/messages?topic=Orders&find=none").await.has(200, "no message of Orders has the key none");

    // `<p>` and a zero byte.
    let sent = api.post("/api/topics/a%7Cb%2525/send", json!({"body": "PHA+AA==", "base64": true})).await.json();
    let page = format!("/topics/a%7Cb%2525/messages/{}", sent["offsetMsgId"].as_str().unwrap());
    api.get(&page).await.has(200, "3c 70 3e 00");
    let body = api.get(&format!("{page}/body")).await;
    assert_eq!((&*body.body, body.header("content-type")), ("<p>\0", Some("application/octet-stream")));
}

async fn offsets_move_only_after_the_preview(api: &Visitor) {
    api.post("/api/groups", json!({"group": "billing", "retries": 3})).await.json();
    api.post("/api/groups", json!({"group": "archiver"})).await.json();
    api.post("/api/groups/billing/edit", json!({"retryDelays": "1s,5m"})).await.json();
    api.post("/api/groups/billing/edit", json!({"retryDelays": "soon"})).await.has(400, "retryDelays: ");
    let reset = async |order: Value| api.post("/api/groups/billing/reset", order).await;
    reset(json!({"to": "3", "topic": "Orders"})).await.has(400, "name the queue too");
    reset(json!({"to": "3", "topic": "Orders", "queue": 0})).await.json();
    assert_eq!(reset(json!({"to": "oldest", "dryRun": true})).await.json()["repeated"], 3);

    let group = api.get("/api/groups/billing").await.json();
    assert_eq!([&group["summary"]["lag"], &group["settings"]["retries"]], [2, 3]);
    assert_eq!(group["settings"]["retryDelays"], "1s,5m");
    assert_eq!(column(&group["diagnosis"]["findings"], "kind"), ["noConsumers"]);
    assert_eq!(api.names("/api/groups").await, ["billing", "archiver"]);
    assert_eq!(api.names("/api/topics").await[0], "Orders");
    assert_eq!(reset(json!({"to": "newest"})).await.json()["skipped"], 2);
}

async fn only_the_chosen_dead_letters_are_handled(api: &Visitor, cluster: &Cluster) {
    let client = cluster.client(BROKER_A).await;
    for body in ["d-0", "d-1", "d-2", "d-3"] {
        client.give_up(&client.send_text("Orders", 0, body).await.unwrap(), "billing").await;
    }
    assert_eq!(api.names("/api/dead-letters").await, ["billing"]);
    let letters = async |key| column(&api.get("/api/groups/billing/dead-letters").await.json()["letters"], key);
    let handle = async |how, order| api.post(&format!("/api/groups/billing/dead-letters/{how}"), order).await;
    let ids = letters("offsetMsgId").await;
    handle("discard", json!({})).await.has(400, "choose either");
    assert_eq!(handle("discard", json!({"all": true, "dryRun": true})).await.json()["count"], 4);
    handle("discard?dryRun=true", json!({"all": true})).await.has(400, "takes no query");
    assert_eq!(handle("discard", json!({"ids": [ids[1]]})).await.json()["count"], 1);
    let lag = async || {
        let group = api.get("/api/groups/billing").await.json();
        [&group["summary"]["lag"], &group["diagnosis"]["lag"]].map(|lag| lag.as_u64().unwrap())
    };
    let (before, click) = (lag().await, || handle("replay", json!({"ids": [ids[2]]})));
    let (first, second) = tokio::join!(click(), click());
    assert_eq!([first, second].into_iter().filter(|it| it.status == 200 && it.json()["count"] == 1).count(), 1);
    assert_eq!(lag().await, before.map(|lag| lag + 1));
    assert_eq!(letters("excerpt").await, ["d-0", "d-3"]);
    assert_eq!(client.read_queue("%RETRY%billing", 0).await.unwrap(), ["d-2"]);
    api.get(&format!("/topics/%25DLQ%25billing/messages/{}", ids[0])).await.has(200, "d-0");
}

async fn a_timer_is_listed_and_cancelled(api: &Visitor) {
    let sent = api.post("/api/topics/Orders/send", json!({"body": "later", "delay": "2h"})).await.json();
    let timers = async || column(&api.get("/api/waiting?topic=Orders").await.json()["messages"], "offsetMsgId");
    let [id] = &timers().await[..] else { panic!("not one timer") };
    assert_eq!(sent["offsetMsgId"], *id);
    api.get(&format!("/topics/Orders/messages/{id}")).await.has(200, "later");
    let cancel = format!("/api/topics/Orders/timers/{id}/cancel");
    api.ask(&format!("POST {cancel}"), "").await.json();
    assert_eq!(timers().await, [""; 0]);
    assert_eq!(api.post(&cancel, json!({})).await.status, 404);
}

async fn every_described_view_answers_as_described_and_has_a_page(api: &Visitor) {
    let description = api.get("/api/openapi.json").await.json();
    let follow = |reference: &str| description.pointer(&reference[1..]).unwrap_or_else(|| panic!("no {reference}"));
    for rest in description.to_string().split("\"$ref\":\"").skip(1) {
        follow(rest.split('"').next().unwrap());
    }
    let id = column(&api.get("/api/topics/Orders/messages").await.json()["messages"], "offsetMsgId").remove(0);
    let paths = description["paths"].as_object().unwrap();
    assert!(paths.len() > 20);
    for (template, operations) in paths {
        for operation in operations.as_object().unwrap().values() {
            let in_path = operation["parameters"].as_array().unwrap().iter().filter(|it| it["in"] == "path");
            assert_eq!(in_path.count(), template.matches('{').count(), "{template}");
        }
        let Some(reference) = operations.pointer("/get/responses/200/content/application~1json/schema/$ref") else {
            continue;
        };
        let path = template.replace("{topic}", "Orders").replace("{group}", "billing").replace("{id}", &id);
        let path = path.replace("/api/messages", "/api/messages?topic=Orders&find=all");
        let keys = |object: &Value| Vec::from_iter(object.as_object().unwrap().keys().cloned());
        let (mut given, mut described) =
            (keys(&api.get(&path).await.json()), keys(&follow(reference.as_str().unwrap())["properties"]));
        given.sort();
        described.sort();
        assert_eq!(given, described, "{path}");
        api.get(&path.replace("/api/overview", "/").replace("/api", "")).await.has(200, "<h1>");
    }
}

async fn deletions_need_the_name(api: &Visitor) {
    api.post("/api/topics/Audit/delete", json!({"confirm": "Orders"})).await.has(400, "type Audit");
    api.post("/api/topics/Audit/delete", json!({"confirm": "Audit"})).await.json();
    api.post("/api/groups/billing/delete", json!({"confirm": "billing"})).await.has(409, "has dead letters");
    api.post("/api/groups/billing/delete", json!({"confirm": "billing", "withDeadLetters": true})).await.json();
    assert_eq!(api.names("/api/topics?sort=name").await, ["Orders", "a|b%25"]);
    assert_eq!(api.names("/api/groups").await, ["archiver"]);
}

/// The test tells the master what the operator would.
async fn what_a_resource_declares_is_read_only(api: &Visitor, cluster: &Cluster) {
    let settings = std::fs::read_to_string(cluster.data().join(FIRST).join("broker.conf")).unwrap();
    let port = settings.lines().find_map(|line| line.strip_prefix("haListenPort=")).unwrap();
    let credentials =
        Credentials { cluster: "demo".into(), secret: Secret::read(&cluster.data().join("secret")).unwrap() };
    let mut operator = Manager::connect(format!("127.0.0.1:{port}").parse().unwrap(), &credentials).await.unwrap();
    let [topic, group] = ["RocketTopic shop/orders", "RocketConsumerGroup shop/archiver"];
    let declarations = Declarations {
        topics: [("Orders".into(), topic.into())].into(),
        groups: [("archiver".into(), group.into())].into(),
    };
    operator.declare(declarations).await.unwrap();

    for (list, name, resource) in [("topics", "Orders", topic), ("groups", "archiver", group)] {
        let page = api.get(&format!("/{list}/{name}")).await;
        assert!(page.body.contains(resource) && !page.body.contains("/edit"), "{page:?}");
        api.post(&format!("/api/{list}/{name}/edit"), json!({})).await.has(409, resource);
        api.post(&format!("/api/{list}/{name}/delete"), json!({"confirm": name})).await.has(409, resource);
    }
}
