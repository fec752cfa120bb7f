//! `mqadmin`, with its key in `conf/tools.yml`, against a cluster that demands keys and TLS.

use gantry_harness::Secured;
use gantry_harness::stock::{Access, Tls};
use gantry_model::record::properties;
use gantry_protocol::header::SendMessage;

use crate::console::Console;
use crate::{GANTRY, unique_id};

#[tokio::test]
async fn mqadmin_5_5() {
    as_an_admin_and_as_a_reader("mqadmin-5.5").await
}

#[tokio::test]
async fn mqadmin_4_9() {
    as_an_admin_and_as_a_reader("mqadmin-4.9").await
}

async fn as_an_admin_and_as_a_reader(part: &str) {
    let users = [("reader", "topicPerms: [Orders=SUB]"), ("guest", "admin: false")];
    let secured = Secured::start(GANTRY, &users, "Require", "failover: {detectAfterSeconds: 120}").await;
    let (cluster, id) = (&secured.cluster, unique_id(1));
    let access = Access::default().with_tls(Tls::Mutual(&secured.certificates));
    let mut admin = Console::start_with(part, cluster.name_server(), &access);
    let show_config = format!("getBrokerConfig -b {}", cluster.address("broker-a"));
    let (by_key, by_id) = ("queryMsgByKey -t Orders -k order-1", format!("queryMsgByUniqueKey -t Orders -i {id}"));

    // On a busy machine, a JVM's first requests can time out while it loads their classes.
    admin.wait_for(&show_config, "needs an AccessKey").await;

    admin.attempt("wipeWritePerm -b broker-a").await.mentions("only an administrator");

    admin.sign_as(Secured::ADMIN, &Secured::secret_of(Secured::ADMIN));
    admin.wait_for("clusterList", "V5_3_3").await;
    admin.run("updateTopic -c demo -t Orders -r 2 -w 2").await.mentions("success");
    let keys = properties::join([(properties::KEYS, "order-1"), (properties::UNIQUE_KEY, &id)]);
    cluster.client("broker-a").await.send(&SendMessage::new("Orders", 1, &keys), "m").await.unwrap();
    admin.wait_for(by_key, &format!("{id} 1 0")).await;
    admin.run(&by_id).await.shows("Keys: [order-1]");
    let config = admin.run(&show_config).await.shows("aclEnable = true").to_string();
    let cluster_secret = std::fs::read_to_string(cluster.data().join("secret")).unwrap();
    for secret in ["hush", cluster_secret.trim(), "PRIVATE KEY"] {
        assert!(!config.contains(secret), "{config}");
    }

    if part == "mqadmin-5.5" {
        list_users(&mut admin, &cluster.address("broker-a").to_string()).await;
    }

    admin.sign_as("reader", &Secured::secret_of("reader"));
    admin.run(by_key).await.shows(&format!("{id} 1 0"));
    for command in ["updateTopic -c demo -t Orders -r 4 -w 4", "deleteTopic -c demo -t Orders", &show_config] {
        admin.attempt(command).await.mentions(r#"user "reader" lacks the admin right"#);
    }
    admin.run("topicRoute -t Orders").await.mentions("\"writeQueueNums\":2");

    admin.sign_as("guest", &Secured::secret_of("guest"));
    // It takes a refusal of this for an empty result.
    admin.attempt(by_key).await.mentions("no message");
    admin.attempt("queryMsgByOffset -t Orders -b broker-a -i 1 -o 0").await.mentions("lacks the subscribe right");

    admin.sign_as(Secured::ADMIN, &Secured::secret_of(Secured::ADMIN));
    admin.run("wipeWritePerm -b broker-a").await.shows("OK,");
    admin.run("topicRoute -t Orders").await.mentions("\"perm\":4");
    admin.sign_as("reader", &Secured::secret_of("reader"));
    admin.attempt("addWritePerm -b broker-a").await.mentions(r#"user "reader" lacks the admin right"#);
    admin.sign_as(Secured::ADMIN, "not-the-secret");
    admin.attempt("addWritePerm -b broker-a").await.mentions("has another secret key");
    admin.run("topicRoute -t Orders").await.mentions("\"perm\":4");
    admin.sign_as(Secured::ADMIN, &Secured::secret_of(Secured::ADMIN));
    admin.run("addWritePerm -b broker-a").await.shows("OK,");
    admin.run("topicRoute -t Orders").await.mentions("\"perm\":6");

    admin.run("deleteTopic -c demo -t Orders").await.mentions("NameServer success");
    admin.run("topicList").await.shows("TBW102").lacks("Orders");
}

async fn list_users(admin: &mut Console, broker: &str) {
    let users = admin.run("listUser -c demo").await;
    users.shows("root null Super enable").shows("reader null Normal enable").shows("guest");
    admin.run("listUser -c demo -f rea").await.shows("reader").lacks("root");
    admin.run("getUser -c demo -u guest").await.shows("guest null Normal enable");
    admin.attempt("getUser -c demo -u nobody").await.mentions("there is no user");

    let rights = admin.run("getAcl -c demo -s User:reader").await;
    rights.shows("User:reader Custom Topic:Orders [Sub] [] Allow").shows("Topic:Orders [Pub] [] Deny");
    rights.shows("Default Topic:* [Pub, Sub] [] Deny").shows("Default Group:* [Sub] [] Deny");
    let all = admin.run("listAcl -c demo").await;
    all.shows("User:root Custom * [All] [] Allow").shows("User:guest").shows("User:reader");
    assert!(!format!("{users}{all}").contains("hush"));
    admin.run("listAcl -c demo -r Topic:Orders").await.shows("User:reader").lacks("User:guest");

    let copies = ["copyUser", "copyAcl"].map(|command| format!("{command} -f {broker} -t {broker}"));
    for edit in copies.iter().map(String::as_str).chain(["deleteUser -c demo -u guest"]) {
        admin.attempt(edit).await.mentions("RocketUser");
    }
}
