//! `gantry top`, once, as a stream, and on a terminal.

use std::io::Write;
use std::process::Command;

use anyhow::ensure;
use gantry_harness::{Calls, Cluster, Outcome, Process, Scratch, Secured, Server, Signal, eventually, until};
use serde_json::{Value, json};

use crate::{BROKER_A, FIRST, GANTRY, SECOND, SLOW_DETECTION, TOPIC, cluster};

/// These fields of each entry in one of a snapshot's lists.
fn columns(snapshot: &Value, list: &str, fields: &[&str]) -> Value {
    let row = |entry: &Value| fields.iter().map(|field| entry[field].clone()).collect::<Value>();
    snapshot[list].as_array().unwrap().iter().map(row).collect()
}

fn roles(snapshot: &Value) -> Value {
    columns(snapshot, "members", &["name", "role", "state"])
}

/// On a busy machine a look may lack a member that was slow.
async fn look_until(look: impl AsyncFn() -> Outcome, holds: impl Fn(&Value) -> bool) -> Value {
    eventually("top to show it", async || {
        let snapshot = serde_json::from_str(&look().await.stdout)?;
        ensure!(holds(&snapshot), "{snapshot}");
        Ok(snapshot)
    })
    .await
}

#[tokio::test]
async fn one_look_shows_roles_rates_and_the_groups_in_the_order_of_their_lag() {
    let (cluster, client) = cluster(SLOW_DETECTION).await;
    client.send_numbered(TOPIC, 0..10).await;
    for (group, offset) in [("audit", 10), ("billing", 3), ("shipping", 8)] {
        client.commit_offset(group, TOPIC, 0, offset).await.unwrap();
    }
    client.join("till-1", "shipping", TOPIC, "*").await.unwrap();
    let look = async || cluster.run(&["top", "-o", "json"]).await;

    let behind = json!([["billing", 0, 7, [TOPIC]], ["shipping", 1, 2, [TOPIC]], ["audit", 0, 0, [TOPIC]]]);
    look_until(look, |it| {
        roles(it) == json!([[FIRST, "master", "serving"], [SECOND, "slave", "in sync"]])
            && columns(it, "consumerGroups", &["name", "members", "lag", "topics"]) == behind
            && it["consumerGroups"][0]["waitingSince"].is_i64()
    })
    .await;
    let busy_look = async || {
        client.send_numbered(TOPIC, 0..1).await;
        client.read_queue(TOPIC, 0).await.unwrap();
        look().await
    };
    let figures = ["inPerSecond", "outPerSecond", "diskRatio"];
    let busy = look_until(busy_look, |it| figures.iter().all(|key| it["members"][0][key].as_f64() > Some(0.0))).await;
    assert!(busy["members"][1]["inPerSecond"].is_null());

    let text = cluster.run(&["top"]).await.output();
    assert!(text.contains(BROKER_A) && !text.contains('\u{1b}'), "{text}");
    cluster.run(&["top", "--interval", "0"]).await.failed_with("from 0.1 to 3600");
}

#[tokio::test]
async fn a_stream_goes_on_through_a_frozen_member_a_failover_and_the_end_of_the_cluster() {
    let (mut cluster, scratch) = (Cluster::start(GANTRY, SLOW_DETECTION).await, Scratch::new("top"));
    let mut command = GANTRY.command();
    command.args(["top", "--interval", "0.2", "-o", "json", "-n", &cluster.name_server().to_string()]);
    let mut top = Process::spawn(&mut command, &scratch.join("log"));
    let mut shows = async |holds: &dyn Fn(&Value) -> bool| {
        eventually("top to show it", async || {
            top.assert_running();
            let latest = serde_json::from_str(top.log().lines().last().unwrap_or_default())?;
            ensure!(holds(&latest), "{latest}");
            Ok(())
        })
        .await
    };

    shows(&|it| roles(it)[1] == json!([SECOND, "slave", "in sync"])).await;
    cluster.signal(FIRST, Signal::STOP).await;
    shows(&|it| roles(it)[0] == json!([FIRST, "master", "silent"]) && it["notes"] != json!([])).await;
    cluster.take_away(FIRST).await;
    shows(&|it| roles(it)[0] == json!([SECOND, "master", "serving"]) && it["members"][0]["epoch"] == 2).await;
    cluster.crash().await;
    shows(&|it| roles(it) == json!([]) && it["notes"].to_string().contains("cannot connect")).await;

    assert!(top.terminate().await.success());
}

#[tokio::test]
async fn a_terminal_is_filled_to_its_size_and_given_back_after_ctrl_c() {
    let (cluster, client) = cluster("{broker: {replicas: 1}}").await;
    for number in 0..20 {
        client.commit_offset(&format!("group-with-a-rather-long-name-{number}"), TOPIC, 0, 0).await.unwrap();
    }
    let scratch = Scratch::new("terminal");
    let top = format!("stty rows 12 cols 50; exec '{}' top --interval 0.2 -n {}", GANTRY.0, cluster.name_server());
    let mut command = Command::new("script");
    command.args(["--quiet", "--flush", "--return", "--command", &top]).arg(scratch.join("screen"));
    command.env("TERM", "xterm").env("SHELL", "/bin/sh");
    let (mut script, mut keyboard, mut display) = Process::spawn_piped(&mut command, &scratch.join("log"));
    std::thread::spawn(move || std::io::copy(&mut display, &mut std::io::sink()));
    let screen = || std::fs::read_to_string(scratch.join("screen")).unwrap_or_default();

    until("two full pictures", || screen().matches("more lines").count() >= 2).await;
    keyboard.write_all(b"\x03").unwrap();

    assert!(script.exited().await.success());
    let screen = screen();
    let (_, rest) = screen.split_once("\x1b[?1049h").expect("it never took the alternate screen");
    let (pictures, rest) = rest.split_once("\x1b[?7h\x1b[?25h\x1b[?1049l").expect("it never gave the screen back");
    assert!(!rest.contains('\x1b'), "{rest:?}");
    let picture = pictures.split("\x1b[H").find(|picture| picture.contains("more lines")).unwrap();
    let widths: Vec<_> = picture.split("\x1b[2K").skip(1).map(|line| line.find('\r').unwrap()).collect();
    assert_eq!((widths.len(), widths.iter().max()), (11, Some(&50)), "{picture:?}");
}

#[tokio::test]
async fn a_broker_with_a_static_role_is_shown_by_its_address() {
    let name_server = Server::name_server(GANTRY, &[]).started().await;
    let broker = Server::broker(GANTRY, &[&name_server], &[]).started().await;
    let look = async || GANTRY.run(["top", "--once", "-o", "json", "-n", &name_server.address().to_string()]).await;

    let expected = json!([[broker.address().to_string(), "master", "serving", null, 0.0]]);
    look_until(look, |it| columns(it, "members", &["name", "role", "state", "epoch", "inPerSecond"]) == expected).await;
}

#[tokio::test]
async fn a_user_who_is_no_admin_sees_the_roles_and_is_told_what_is_missing() {
    let secured = Secured::start(GANTRY, &[("guest", "admin: false")], "None", "broker: {replicas: 1}").await;
    let (secret, name_server) = (Secured::secret_of("guest"), secured.cluster.name_server().to_string());
    let words = ["top", "-o", "json", "--tls-insecure", "--access-key", "guest", "-n", &name_server];
    let look = async || GANTRY.run_with(&[("GANTRY_SECRET_KEY", &*secret)], words).await;

    let notes = json!(["Rates and consumer groups need the admin right."]);
    look_until(look, |it| roles(it) == json!([[FIRST, "master", "serving"]]) && it["notes"] == notes).await;
}
