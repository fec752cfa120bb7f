//! The commands, from a machine that can reach no pod and no Service.

mod machine;
mod runbooks;

use std::time::Instant;

use gantry_harness::Certificates;
use gantry_harness::kubernetes::users::USER;
use gantry_harness::kubernetes::{Namespace, master, poll, text};
use machine::{Laptop, ROOT};
use serde_json::{Value, json};

const MQ: &str = "kubectl gantry --cluster mq";

#[tokio::test]
#[ignore = "needs the lab, for a machine outside its network"]
async fn every_command_works_through_the_api_server_alone() {
    let namespace = Namespace::new("laptop").await;
    let laptop = Laptop::new(&namespace, 1);
    let env = json!([{"name": "CLOUD_KEY", "value": "hush-in-a-variable"}]);
    let cluster = namespace.start(json!({"nameServer": {"replicas": 1}, "broker": {"env": env}})).await;
    let member = master(&cluster.first_group().await).to_owned();
    for ip in [&cluster.pod(&member)["status"]["podIP"], &namespace.get("service/mq-broker-a")["spec"]["clusterIP"]] {
        laptop.fails(&format!("(exec 3<>/dev/tcp/{}/10911)", text(ip)), "Network is unreachable");
    }
    a_port_forward_to_a_name_server_is_not_enough(&laptop);

    let began = Instant::now();
    laptop.prints(&format!("{MQ} status"), "broker-a  yes");
    println!("status through the API server took {:?}", began.elapsed());
    laptop.prints(&format!("kubectl gantry --context lab -n {} status --cluster mq", namespace.name), &member);
    laptop.prints("NAMESRV_ADDR=127.0.0.1:1 gantry --cluster mq top --once", "in sync");
    laptop.fails("kubectl gantry status", "has mq");
    laptop.fails("gantry --cluster other status", "there is no RocketCluster other");
    for (words, expected) in [
        ("topic create Orders --queues 2", "Orders"),
        ("send Orders first --key k", "broker-a"),
        ("consume Orders --group billing", "first"),
        ("message Orders --key k", "billing"),
        ("group update billing --fifo false", "billing"),
        ("clients", "gantry:admin"),
        ("group list", "billing"),
        ("bench send --count 8 --size 1000000 --connections 2 -o json", r#""messages":8"#),
        (&format!("store diverged {member}"), "set nothing aside"),
    ] {
        laptop.prints(&format!("{MQ} {words}"), expected);
    }
    laptop.fails(&format!("{MQ} store diverged {member} --tail x --discard"), "no tail named");
    laptop.fails(&format!("{MQ} store diverged /data/store"), &member);

    let follow = format!(
        "{MQ} consume Orders --follow --count 2 >followed & until grep -q first followed; do sleep 0.1; done
         {MQ} switchover broker-a; {MQ} send Orders second; wait $!; cat followed"
    );
    laptop.prints(&follow, "second\n");
    assert_ne!(master(&cluster.first_group().await), member);

    cluster.declare(USER, "app", json!({}));
    cluster.user("app", "InForce").await;
    let as_app = format!("GANTRY_SECRET_KEY={} {MQ} send Orders no --access-key app", namespace.key_of("app"));
    laptop.fails(&as_app, "lacks the publish right");

    laptop.prints(&format!("{MQ} report --file r.tar.gz -o json"), r#""missing":[]"#);
    laptop.fails(&format!("{MQ} report --file r.tar.gz"), "exists");
    let (names, contents) = (laptop.run("tar -tf r.tar.gz"), laptop.run("tar -xOf r.tar.gz"));
    println!("a report has {} files and {} bytes", names.lines().count(), laptop.run("stat -c %s r.tar.gz").trim());
    for name in [&format!("logs/{member}.log"), &format!("metrics/{member}.txt"), "logs/gantry-operator-", "top.txt"] {
        assert!(names.contains(name), "{names}");
    }
    assert!(["CLOUD_KEY", "app-credentials", "gantry_broker_", "billing"].iter().all(|it| contents.contains(it)));
    let keys = [("mq-admin", "secretKey"), ("mq-peer-secret", "secret"), ("app-credentials", "secretKey")];
    for secret in keys.map(|(name, key)| namespace.secret_value(name, key)).into_iter().chain(["hush-".to_owned()]) {
        assert!(!contents.contains(&secret), "the report has {secret}");
    }

    cluster.patch(json!({"paused": true}));
    cluster.condition("Applied", false, "Paused").await;
    namespace.kubectl("scale --replicas=0 statefulset/mq-broker-a");
    poll("the group to be down", || laptop.try_run(&format!("{MQ} status | grep 'Not ready: broker-a'"))).await;
    namespace.kubectl("scale --replicas=0 deployment/mq-namesrv");
    poll("no name server", || laptop.try_run(&format!("({MQ} status 2>&1 || true) | grep 'no running pod'"))).await;
    laptop.prints(&format!("{MQ} report --file down.tar.gz; tar -xOf down.tar.gz"), "status.txt: cannot connect");
}

fn a_port_forward_to_a_name_server_is_not_enough(laptop: &Laptop) {
    let through_port_forward = "kubectl port-forward service/mq-namesrv 9876 >forward.log 2>&1 & trap \"kill $!\" EXIT
        until grep -q Forwarding forward.log; do sleep 0.1; done; gantry status 2>&1 || echo \"exit $?\"";
    let said = laptop.run(through_port_forward);
    assert!(
        said.contains("Unreachable: broker-a") && said.ends_with("exit 1\n") && !said.contains("no master"),
        "{said}"
    );
}

#[tokio::test]
#[ignore = "needs the lab, for a machine outside its network"]
async fn the_documented_role_is_enough_for_a_cluster_with_tls() {
    let (namespace, certificates) = (Namespace::new("laptop-tls").await, Certificates::new());
    let laptop = Laptop::new(&namespace, 2);
    namespace.create_tls_secret("tls", &certificates);
    let spec = json!({"nameServer": {"replicas": 1}, "broker": {"replicas": 1}, "tls": {"secretName": "tls"}});
    let cluster = namespace.try_apply("orders", &spec).unwrap();

    let page = std::fs::read_to_string(format!("{ROOT}/docs/operations/kubectl.md")).unwrap();
    let role = page.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    namespace.try_kubectl("apply -f -", role).unwrap();
    laptop.run(&format!(
        "kubectl create serviceaccount oncall; kubectl config set-credentials oncall --token $(kubectl create token oncall)
         kubectl config set-context oncall --cluster lab --user oncall --namespace {}",
        namespace.name
    ));
    let orders = "kubectl gantry --context oncall --cluster orders";
    laptop.fails(&format!("{orders} status"), "forbidden");
    laptop.run(&format!(
        "kubectl create rolebinding oncall --role orders-tools --serviceaccount {}:oncall",
        namespace.name
    ));

    cluster.status_where("it to take sends", |status| status.is("Ready")).await;
    poll("a send", || laptop.try_run(&format!("{orders} send Orders secret"))).await;
    laptop.prints(&format!("{orders} consume Orders --tls-ca {}", certificates.file("ca.crt")), "secret");
    let console = format!(
        "{orders} console >console.log & trap \"kill $!\" EXIT; until grep -q Ctrl-C console.log; do kill -0 $!; sleep 0.1; done
         curl -sSf --noproxy '*' $(grep -o 'http://.*' console.log)"
    );
    laptop.prints(&console, "gantry:admin");
    let stranger = Certificates::new();
    laptop.fails(&format!("{orders} status --tls-ca {}", stranger.file("ca.crt")), "check --tls-ca");
    laptop.prints(&format!("{orders} report --file r.tar.gz; tar -xOf r.tar.gz"), "nodes is forbidden");

    runbooks::set_a_tail_aside(&cluster, "orders-broker-a-0").await;
    laptop.prints("gantry --cluster orders store diverged orders-broker-a-0 --resend", "messages: 1");
    laptop.prints(&format!("{orders} consume Orders"), runbooks::SET_ASIDE);
}

#[tokio::test]
async fn the_api_server_refuses_what_validate_refuses() {
    let namespace = Namespace::new("validate").await;
    let refused = std::fs::read_to_string(format!("{ROOT}/tests/manifests/refused.yaml")).unwrap();
    for manifest in refused.split("---\n") {
        let by_operator =
            serde_yaml::from_str::<Value>(manifest).unwrap()["metadata"]["annotations"]["by"] == "operator";
        let outcome = namespace.try_kubectl("create --dry-run=server -f -", manifest);
        assert_eq!(outcome.is_ok(), by_operator, "{manifest}: {outcome:?}");
    }
}
