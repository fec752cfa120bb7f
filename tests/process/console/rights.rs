//! Signing in, and that a visitor has exactly one user's rights.

use gantry_harness::{Secured, Server, eventually};
use gantry_protocol::Dialer;
use gantry_protocol::tls::{ClientTls, Trust};
use serde_json::json;

use super::{Visitor, audit_log, column};
use crate::{FIRST, GANTRY};

const ONE_MEMBER: &str = "broker: {replicas: 1}";

fn as_user(visitor: &Visitor, user: &str) -> Visitor {
    visitor.with_key(user, &Secured::secret_of(user))
}

#[tokio::test]
async fn a_user_sees_and_does_only_what_its_rights_allow() {
    let users =
        [("shop:eu", "topicPerms: [Orders=PUB]"), ("billing", "topicPerms: [Orders=SUB], groupPerms: [billing=SUB]")];
    let Secured { cluster, .. } = &Secured::start(GANTRY, &users, "None", ONE_MEMBER).await;
    let nobody = Visitor::of(cluster);
    let [root, shop, billing] = [Secured::ADMIN, "shop:eu", "billing"].map(|user| as_user(&nobody, user));
    for (topic, group) in
        [("Orders", "billing"), ("Payroll", "billing"), ("Payroll", "accountants"), ("Orders", "accountants")]
    {
        root.post("/api/topics", json!({"name": topic, "queues": 1})).await.json();
        root.post("/api/groups", json!({"group": group})).await.json();
        root.post(&format!("/api/groups/{group}/reset"), json!({"topic": topic, "to": "oldest"})).await.json();
    }
    let salary = root.post("/api/topics/Payroll/send", json!({"body": "salary"})).await.json();
    root.post("/api/topics/Payroll/send", json!({"body": "salary", "delay": "1h"})).await.json();
    let order = shop.post("/api/topics/Orders/send", json!({"body": "order"})).await.json();

    nobody.get("/api/topics").await.has(401, "HTTP Basic");
    nobody.with_key("billing", "wrong").get("/api/topics").await.has(401, "no user has this");
    assert_eq!(nobody.get("/topics?page=2").await.header("location"), Some("/sign-in?next=%2Ftopics%3Fpage%3D2"));

    assert_eq!(billing.names("/api/topics").await, ["Orders"]);
    assert_eq!(billing.names("/api/groups").await, ["billing"]);
    assert_eq!(column(&billing.get("/api/users").await.json()["users"], "name"), ["billing"]);
    let message = format!("/topics/Orders/messages/{}", order["msgId"].as_str().unwrap());
    for page in
        ["/overview", "/topics", "/topics/Orders", "/groups", "/groups/billing", "/waiting", "/brokers", &message]
    {
        let answer = billing.get(&format!("/api{page}")).await.json().to_string();
        assert!(!answer.contains("Payroll") && !answer.contains("accountants"), "{page}: {answer}");
    }
    let salary = salary["offsetMsgId"].as_str().unwrap();
    for (visitor, path, status) in [
        (&billing, "/api/topics/Payroll".to_owned(), 404),
        (&billing, "/api/groups/accountants".to_owned(), 404),
        (&billing, "/api/clients".to_owned(), 403),
        (&billing, format!("/api/topics/Payroll/messages/{salary}"), 403),
        (&billing, format!("/topics/Orders/messages/{salary}/body"), 404),
        (&shop, "/api/topics/Orders/messages".to_owned(), 403),
    ] {
        assert_eq!(visitor.get(&path).await.status, status, "{path}");
    }
    billing.post("/api/topics/Orders/send", json!({"body": "x"})).await.has(403, "lacks the publish right");
    billing.post("/api/topics", json!({"name": "Mine"})).await.has(403, "admin");
    billing.post("/api/topics/Orders/edit", json!({"queues": 2})).await.has(403, "admin");
    billing.post("/api/topics/Orders/delete", json!({"confirm": "Orders"})).await.has(403, "admin");
    billing.post("/api/brokers/broker-a/switchover", json!({})).await.has(403, "admin");
    assert!(!billing.get("/topics/Orders").await.body.contains("Delete"));

    billing.post("/api/groups/billing/reset", json!({"to": "newest"})).await.json();
    root.post("/api/topics/Payroll/delete", json!({"confirm": "Payroll"})).await.json();
    for (server, user, action) in [
        (FIRST, "billing", "offsets.reset"),
        (FIRST, Secured::ADMIN, "topic.delete"),
        ("namesrv", Secured::ADMIN, "/api/topics/Payroll/delete"),
    ] {
        let log = audit_log(cluster, server);
        assert!(log.lines().any(|line| line.contains(&format!("user=\"{user}\"")) && line.contains(action)), "{log}");
    }

    assert!(!std::fs::read_to_string(cluster.data().join(FIRST).join("broker.log")).unwrap().contains("hush"));

    cluster.take_away(FIRST).await;
    eventually("the broker group to be down", async || {
        let answer = nobody.with_key("no", "body").get("/api/brokers").await;
        assert_ne!(answer.status, 200);
        anyhow::ensure!(answer.body.contains("could check the key"), "{answer:?}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_session_hides_the_key_and_is_good_at_every_replica() {
    let secured = Secured::start(GANTRY, &[], "Require", ONE_MEMBER).await;
    let Secured { cluster, .. } = &secured;
    let secret = Secured::secret_of(Secured::ADMIN);
    let plain = as_user(&Visitor::of(cluster), Secured::ADMIN);
    plain.get("/api/topics").await.has(403, "only TLS");
    let uncertified = Dialer { tls: Some(ClientTls::new(Trust::Anyone, None).unwrap()), key: None };
    Visitor { dialer: uncertified, ..plain }.get("/api/topics").await.has(403, "client certificate");

    let browser = Visitor { dialer: cluster.dialer(), ..Visitor::of(cluster) };
    let refused = browser.ask("POST /sign-in", "accessKey=root&secretKey=hush-wrong").await;
    refused.has(401, "No user has this access key and secret key");
    assert!(refused.header("set-cookie").is_none() && !refused.body.contains("hush"));
    let admitted = browser.ask("POST /sign-in", &format!("accessKey=root&secretKey={secret}&next=%2Fusers")).await;
    assert_eq!(admitted.header("location"), Some("/users"));
    let (cookie, attributes) = admitted.header("set-cookie").unwrap().split_once(';').unwrap();
    assert!(["HttpOnly", "SameSite=Lax", "Secure"].iter().all(|it| attributes.contains(it)), "{attributes}");
    let page = browser.with("Cookie", cookie).get("/users").await;
    page.has(200, "Sign out");
    let log = std::fs::read_to_string(cluster.data().join("namesrv/namesrv.log")).unwrap();
    assert!(log.contains("console.sign-in") && [cookie, &page.body, &log].iter().all(|text| !text.contains(&secret)));
    assert_eq!(browser.with("Cookie", &cookie[..cookie.len() - 2]).get("/api/users").await.status, 401);

    // No broker registers with this replica, so a session that it accepts gets as far as asking for them.
    let replica =
        Server::name_server(GANTRY, &[&format!("gantrySecretFile={}", cluster.data().join("secret").display())]);
    let replica = replica.with_console().started().await;
    let elsewhere = Visitor { address: replica.console_address(), ..Visitor::of(cluster) };
    assert_eq!(elsewhere.get("/api/users").await.status, 401);
    elsewhere.with("Cookie", cookie).get("/api/users").await.has(503, "no broker has registered");
}

#[tokio::test]
async fn nobody_signs_in_while_the_brokers_would_take_any_key() {
    let name_server = Server::name_server(GANTRY, &[]).with_console().started().await;
    let address = name_server.console_address();
    let _broker = Server::broker(GANTRY, &[&name_server], &[]).started().await;
    let guesser = Visitor { address, dialer: Dialer::default(), headers: Vec::new() }.with_key("any", "any");
    eventually("the broker to register", async || {
        let answer = guesser.get("/api/topics").await;
        assert_eq!(answer.status, 503);
        anyhow::ensure!(answer.body.contains("do not check keys"), "{answer:?}");
        Ok(())
    })
    .await;
}
