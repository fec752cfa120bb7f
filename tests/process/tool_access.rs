//! `gantry`'s own commands against a cluster that demands keys and TLS.

use gantry_harness::{Certificates, Outcome, Ports, Process, Scratch, Secured, Server, until};
use serde_json::Value;

use crate::{FIRST, GANTRY, SECOND, TOPIC};

const USERS: [(&str, &str); 3] = [
    ("shop", "topicPerms: [DemoTopic=PUB]"),
    ("billing", "topicPerms: [DemoTopic=SUB], groupPerms: [billing=SUB]"),
    ("guest", "admin: false"),
];

async fn secured(replicas: u32, client_auth: &str) -> Secured {
    let spec = format!("broker: {{replicas: {replicas}}}, failover: {{detectAfterSeconds: 120}}");
    let secured = Secured::start(GANTRY, &USERS, client_auth, &spec).await;
    secured.cluster.create_topic(TOPIC, 2).await;
    secured
}

/// Runs a command with only these variables set.
async fn run(secured: &Secured, environment: &[(&str, &str)], words: &str) -> Outcome {
    let name_server = secured.cluster.name_server().to_string();
    let outcome = GANTRY.run_with(environment, words.split(' ').chain(["-n", &name_server])).await;
    assert!(!format!("{outcome:?}").contains("hush"), "a secret key is shown in {outcome:?}");
    outcome
}

pub async fn run_as(secured: &Secured, user: &str, words: &str) -> Outcome {
    let words = format!("{words} --access-key {user} --tls-ca {}", secured.certificates.file("ca.crt"));
    run(secured, &[("GANTRY_SECRET_KEY", &Secured::secret_of(user))], &words).await
}

fn json(outcome: Outcome) -> Vec<Value> {
    outcome.output().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn everyday_work_needs_only_the_rights_on_its_topic_and_group() {
    let secured = secured(1, "None").await;
    let run_as = async |user, words: &str| run_as(&secured, user, words).await;

    let sent = json(run_as("shop", "send DemoTopic a b c --key k -o json").await);
    assert_eq!(json(run_as("billing", "consume DemoTopic -o json").await).len(), 3);
    assert_eq!(json(run_as("billing", "consume DemoTopic -g billing -o json").await).len(), 3);
    run_as("shop", "send DemoTopic d").await.output();
    assert_eq!(json(run_as("billing", "group progress billing -o json").await)[0]["lag"], 1);
    run_as("billing", "group reset billing DemoTopic --to first").await.output();
    assert_eq!(json(run_as("billing", "group progress billing DemoTopic -o json").await)[0]["lag"], 4);
    assert!(run_as("billing", "group members billing").await.output().contains("No consumer"));
    assert!(run_as("guest", "status").await.output().contains("yes"));
    assert!(run_as("guest", "topic list").await.output().contains(TOPIC));

    // Of the groups that read a topic, a user sees its own.
    run_as(Secured::ADMIN, "consume DemoTopic -g audit").await.output();
    let shown = json(run_as("billing", "topic show DemoTopic -o json").await);
    assert_eq!(shown[0]["lagByGroup"], serde_json::json!({"audit": null, "billing": 4}));
    assert!(!run_as("shop", "topic show DemoTopic").await.output().contains("billing"));
    for id in ["msgId", "offsetMsgId"] {
        let found = run_as("billing", &format!("message DemoTopic --id {}", sent[0][id].as_str().unwrap())).await;
        let found = found.output();
        assert!(found.contains("billing") && !found.contains("audit"), "{found}");
    }
}

#[tokio::test]
async fn a_denial_ends_a_command_with_its_cause_and_a_hint() {
    let secured = secured(1, "None").await;
    for (user, words, right) in [
        ("billing", "send DemoTopic a", r#"publish right on topic "DemoTopic""#),
        ("billing", "bench send --topic DemoTopic --seconds 1000", r#"publish right on topic "DemoTopic""#),
        ("shop", "consume DemoTopic --follow", r#"subscribe right on topic "DemoTopic""#),
        ("billing", "consume DemoTopic -g audit", r#"subscribe right on group "audit""#),
        ("shop", "group progress billing", r#"subscribe right on group "billing""#),
        ("billing", "group delete billing", "admin right"),
        ("shop", "topic delete DemoTopic", "admin right"),
        ("shop", "switchover broker-a", "admin right"),
    ] {
        let outcome = run_as(&secured, user, words).await;
        outcome.failed_with(&format!("user {user:?} lacks the {right}"));
        outcome.failed_with("use another key");
        assert!(!format!("{outcome:?}").contains("OFFSET"), "a table's heading is in {outcome:?}");
    }
    let tls = ("GANTRY_TLS_INSECURE", "1");
    let wrong = [tls, ("GANTRY_ACCESS_KEY", "shop"), ("GANTRY_SECRET_KEY", "hush-wrong")];
    for words in ["status", "top --interval 1", "send DemoTopic a", "bench pull --topic DemoTopic"] {
        run(&secured, &[], words).await.failed_with("give its authority with --tls-ca");
        run(&secured, &[tls], words).await.failed_with("give one with --access-key");
        run(&secured, &wrong, words).await.failed_with("check --access-key and the secret key");
    }
}

#[tokio::test]
async fn servers_are_checked_and_shown_the_certificate_that_they_demand() {
    let (secured, stranger) = (secured(1, "Require").await, Certificates::new());
    let scratch = Scratch::new("key");
    let secret = scratch.write("secret", &format!("{}\r\n", Secured::secret_of("guest"))).display().to_string();
    // The file comes before the variable.
    let key = [("GANTRY_ACCESS_KEY", "guest"), ("GANTRY_SECRET_KEY_FILE", &secret), ("GANTRY_SECRET_KEY", "hush")];
    let status = async |flags: String| run(&secured, &key, &format!("status {flags}")).await;
    let trust = |issuer: &Certificates| format!("--tls-ca {}", issuer.file("ca.crt"));
    let show = |it: &Certificates| format!("--tls-cert {} --tls-key {}", it.file("client.crt"), it.file("client.key"));
    let (trusting, showing) = (trust(&secured.certificates), show(&secured.certificates));

    status(format!("{trusting} {showing}")).await.output();
    status(format!("{trusting} {showing} --tls-server-name {}", Certificates::SERVER_NAME)).await.output();
    status(format!("--tls-insecure {showing}")).await.output();

    status(format!("{trusting} {showing} --tls-server-name other.test")).await.failed_with("not valid for name");
    status(format!("{} {showing}", trust(&stranger))).await.failed_with("UnknownIssuer; check --tls-ca");
    status(format!("{trusting} {}", show(&stranger))).await.failed_with("that it trusts any --tls-cert");
    status(trusting).await.failed_with("give one with --tls-cert and --tls-key");
}

#[tokio::test]
async fn an_admin_measures_and_switches_over_with_a_key_and_tls() {
    let secured = secured(2, "None").await;
    let run = async |words: &str| json(run_as(&secured, Secured::ADMIN, &format!("{words} -o json")).await);

    // The last fills the socket, so that TLS keeps some of it back.
    for (count, shape) in [(200, "--consume"), (200, "--binary-headers --batch 10"), (12, "--size 1000000")] {
        let phases = run(&format!("bench send --connections 1 --count {count} {shape}")).await;
        assert_eq!([&phases[0]["messages"], &phases[1]["messages"]], [count; 2], "{shape}");
    }
    let pulled = run("bench pull --seconds 0.2 --connections 1 --in-flight 1").await;
    assert!(pulled[0]["messages"].as_u64().unwrap() > 0);
    assert_eq!(run("switchover broker-a").await[0]["master"], SECOND);
    assert_eq!(run("topic delete GantryBench").await[0]["name"], "GantryBench");
}

#[tokio::test]
async fn following_over_tls_rides_out_the_loss_of_the_master() {
    let (mut secured, scratch) = (secured(2, "None").await, Scratch::new("follow"));
    let mut command = GANTRY.command();
    command.args(["consume", TOPIC, "--follow", "--count", "2", "--tls-insecure", "--access-key", "billing", "-n"]);
    command.arg(secured.cluster.name_server().to_string()).env("GANTRY_SECRET_KEY", Secured::secret_of("billing"));
    let mut follower = Process::spawn(&mut command, &scratch.join("log"));
    run_as(&secured, "shop", "send DemoTopic before").await.output();
    until("the first message", || follower.log().contains("before")).await;

    secured.cluster.take_away(FIRST).await;
    secured.cluster.wait_for_master(SECOND).await;
    run_as(&secured, "shop", "send DemoTopic after").await.output();

    assert!(follower.exited().await.success() && follower.log().contains("after"));
}

#[tokio::test]
async fn tls_against_a_plain_server_is_an_error_that_says_so() {
    let name_server = Server::name_server(GANTRY, &[]).started().await;
    let outcome = GANTRY.run(["status", "--tls-insecure", "-n", &name_server.address().to_string()]).await;
    outcome.failed_with("that the cluster has TLS");
}

#[tokio::test]
async fn mistaken_options_are_named_and_no_secret_is_shown() {
    let (scratch, nobody) = (Scratch::new("options"), Ports::reserve());
    let file = |name, text: &str| scratch.write(name, text).display().to_string();
    let (empty, lines, long) = (file("empty", "\n"), file("lines", "hush\nhush"), file("long", &"hush".repeat(999)));
    let run = async |secret: &str, flags: &str| {
        let words = format!("topic list -n {} {flags}", nobody.address(0));
        let outcome = GANTRY.run_with(&[("GANTRY_SECRET_KEY", secret)], words.split_whitespace()).await;
        assert!(!format!("{outcome:?}").contains("hush"), "{outcome:?}");
        outcome
    };

    assert!(run("hush", "--help").await.output().contains("GANTRY_SECRET_KEY"));
    run("hush", "").await.failed_with("a secret key needs its user");
    for (flags, cause) in [
        ("--access-key shop", "needs its secret key"),
        ("--access-key shop --secret-key hush", "unexpected argument"),
        ("--access-key shop --secret-key=hush", "unexpected argument"),
        ("--access-key shop --secret-key-file hush", "cannot read --secret-key-file"),
        (&format!("--access-key shop --secret-key-file {empty}"), "must hold one line"),
        (&format!("--access-key shop --secret-key-file {lines}"), "must hold one line"),
        (&format!("--access-key shop --secret-key-file {long}"), "must hold one line"),
        (&format!("--tls-ca {lines}"), "holds no certificate"),
        ("--tls-ca ca.crt --tls-insecure", "give only one"),
        ("--tls-insecure --tls-server-name a.test", "needs --tls-ca"),
        ("--tls-insecure --tls-cert client.crt", "go together"),
        ("--tls-cert client.crt --tls-key client.key", "needs --tls-ca or --tls-insecure"),
    ] {
        run("", flags).await.failed_with(cause);
    }
}
