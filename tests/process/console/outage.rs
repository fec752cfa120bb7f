//! The console while a broker group is down.

use gantry_harness::{Calls, Cluster, Signal, settles};
use serde_json::json;

use super::{Visitor, column};
use crate::{BROKER_A, FIRST, GANTRY};

#[tokio::test]
async fn with_a_broker_group_down_views_show_the_rest_and_say_what_is_missing() {
    let cluster = Cluster::start(GANTRY, "{broker: {groups: 2, replicas: 1}}").await;
    let visitor = Visitor::of(&cluster);
    visitor.post("/api/topics", json!({"name": "Orders", "queues": 1})).await.json();
    visitor.post("/api/groups", json!({"group": "billing"})).await.json();
    visitor.post("/api/groups/billing/reset", json!({"topic": "Orders", "to": "oldest"})).await.json();
    cluster.client(BROKER_A).await.send_numbered("Orders", 0..2).await;
    cluster.client("broker-b").await.send_numbered("Orders", 10..13).await;
    let health = async || anyhow::Ok(column(&visitor.get("/api/brokers").await.json()["brokerGroups"], "health"));

    // A frozen master holds its connections open, and a missing one refuses them.
    cluster.signal("demo-broker-b-0", Signal::STOP).await;
    visitor.get("/api/topics").await.has(200, "broker-b is down");
    cluster.take_away("demo-broker-b-0").await;
    settles(["healthy", "down"], health).await;

    for page in ["/", "/brokers", "/topics", "/topics/Orders", "/topics/Orders/messages", "/groups", "/groups/billing"]
        .into_iter()
        .chain(["/groups/billing/dead-letters", "/dead-letters", "/waiting", "/clients", "/users", "/archive"])
    {
        visitor.get(page).await.has(200, "broker-b is down");
    }
    assert_eq!(column(&visitor.get("/api/topics/Orders/messages").await.json()["messages"], "excerpt"), ["m-1", "m-0"]);
    assert_eq!(visitor.get("/api/groups/billing").await.json()["summary"]["lag"], 2);
    visitor.get("/api/topics/Other").await.has(503, "but broker-b is down");
    visitor.post("/api/topics/Orders/delete", json!({"confirm": "Orders"})).await.has(503, "nothing was changed");
    assert_eq!(visitor.post("/api/topics/Orders/send", json!({"body": "x"})).await.json()["brokerName"], BROKER_A);

    cluster.take_away(FIRST).await;
    settles(["down", "down"], health).await;
    assert_eq!(visitor.get("/api/overview").await.json()["health"], "down");
    visitor.get("/topics").await.has(503, "Every broker group is down");
}
