//! What the console refuses before it asks a broker, and its port under `gantry up`.

use gantry_harness::{Cluster, Ports, until};
use serde_json::json;

use super::Visitor;
use crate::GANTRY;

#[tokio::test]
async fn other_sites_and_foreign_host_names_change_and_learn_nothing() {
    let mut cluster = Cluster::start(GANTRY, "{broker: {replicas: 1}}").await;
    let visitor = Visitor::of(&cluster);
    assert!(cluster.process().log().contains(&format!("The console is at http://{}/\n", visitor.address)));

    for stranger in [
        visitor.with("Origin", "http://elsewhere.test"),
        visitor.with("Origin", "http://127.0.0.1:1"),
        visitor.with("Sec-Fetch-Site", "same-site").with("Sec-Fetch-Dest", "document"),
    ] {
        stranger.post("/api/topics", json!({"name": "Planted"})).await.has(403, "another site");
        stranger.ask("POST /new-topic", "name=Planted").await.has(403, "another site");
    }
    let rebound = visitor.with("Host", "elsewhere.test:8080").with("Sec-Fetch-Site", "same-origin");
    rebound.get("/api/topics").await.has(403, "only to the names localhost");
    visitor.get("/new-topic?name=Planted").await.has(200, "<form");
    assert_eq!(visitor.names("/api/topics").await, [""; 0]);

    let forwarded = visitor.with("Host", "localhost:1234").with("Origin", "http://localhost:1234");
    let created = forwarded.ask("POST /new-topic", "name=Orders").await;
    assert_eq!((created.status, created.header("location")), (303, Some("/topics/Orders")));

    let page = visitor.get("/topics?search=%22%3E%3Cscript%3E").await;
    assert!(page.body.contains("&quot;&gt;&lt;script&gt;") && !page.body.contains("<script"));
    assert!(page.header("content-security-policy").unwrap().starts_with("default-src 'none'"));
    assert_eq!(page.header("cache-control"), Some("no-store"));
    assert_eq!(visitor.ask("POST /theme", "theme=dark&next=//elsewhere.test").await.header("location"), Some("/"));
    visitor.ask("POST /api/topics/Orders/send", &" ".repeat((1 << 20) + 1)).await.has(413, "at most 1 MiB");
    visitor.ask("DELETE /api/topics/Orders", "").await.has(405, "actions POST");
    visitor.get("/nowhere").await.has(404, "Nothing has this address");
    assert_eq!(visitor.get("/topics/%ff").await.status, 400);
}

#[tokio::test]
async fn up_runs_without_the_console_if_its_port_is_taken() {
    let ports = Ports::reserve();
    let _taken = std::net::TcpListener::bind(ports.address(0)).unwrap();
    let mut cluster =
        Cluster::launch(GANTRY, "{broker: {replicas: 1}}", &["--console-port", &ports.port(0).to_string()]);
    until("the welcome", || cluster.process().log().contains("is ready")).await;
    let log = cluster.process().log();
    assert!(log.contains("--console-port chooses another") && !log.contains("The console is at"), "{log}");
}
