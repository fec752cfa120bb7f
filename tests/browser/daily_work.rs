//! What people come to the console for, on one cluster without auth.

use gantry_harness::stock::{Clients, Consume, Driver, Kind, Produce, Start};
use gantry_harness::{Calls, Cluster, settles};
use serde_json::json;

use crate::GANTRY;
use crate::chromium::{Browser, ENTER, TAB};

/// Without spaces, which the Java driver cannot report.
const MARKUP: &str = "<img/src=x><b/id=planted>";

#[tokio::test]
async fn the_console_answers_and_acts_for_a_cluster_with_java_clients() {
    let cluster = Cluster::start(GANTRY, "{}").await;
    let (browser, java) =
        (Browser::start(cluster.console_address()).await, Clients::new(Kind::Java55, cluster.name_server()));
    a_topic_is_created_after_a_slip(&browser).await;

    let sending = Produce { count: Some(40), tags: &["Paid", "Sent"], ..Produce::new("Orders", "order") };
    let reading = Consume { start: Start::First, ..Consume::new("Orders", "billing") };
    let (mut producer, mut consumer) = tokio::join!(java.produce(sending), java.consume(reading));
    // On a busy machine a send can time out, and be stored or not.
    producer.wait_for("every send to end", |events| events.acks.len() + events.failures.len() == 40).await;
    consumer.wait_for_messages(producer.events().acks.len().max(1)).await;

    a_message_is_sent_found_and_stays_text(&browser, &mut consumer).await;
    a_reset_is_previewed_and_delivers_again(&browser, &cluster, &mut consumer).await;
    a_chosen_dead_letter_is_replayed(&browser, &cluster, &mut consumer).await;
    a_timer_is_cancelled(&browser).await;
    members_with_different_tags_are_found_out(&browser, &java).await;
    every_page_fits_a_phone_and_loads_nothing_foreign(&browser).await;
    the_keyboard_is_enough(&browser).await;
    the_theme_follows_the_system_unless_chosen(&browser).await;
    another_page_cannot_post_to_the_console(&browser, &cluster).await;

    browser.open("/brokers").await;
    browser.follow("Switch over").await;
    browser.follow("Switch over").await;
    browser.sees("demo-broker-a-1 is the master of broker-a").await;
}

async fn a_topic_is_created_after_a_slip(browser: &Browser) {
    browser.open("/").await;
    browser.sees("Healthy").await;
    browser.follow("Topics").await;
    browser.sees("No topics yet").await;
    browser.follow("New topic").await;
    browser.fill("Name", "Orders!").await;
    browser.fill("Queues", "2").await;
    browser.follow("Create").await;
    browser.sees("letters, digits").await;
    assert_eq!(
        browser.evaluate("!!document.querySelector('[role=alert]') && document.forms[1].queues.value").await,
        "2"
    );
    browser.fill("Name", "Orders").await;
    browser.follow("Create").await;
    browser.sees("Orders is ready.").await;
    assert_eq!(browser.path().await, "/topics/Orders");
}

async fn a_message_is_sent_found_and_stays_text(browser: &Browser, consumer: &mut Driver) {
    browser.follow("Send a message").await;
    browser.fill("Body", &format!("{{\"note\":\"{MARKUP}\",\"n\":1}}")).await;
    browser.fill("Keys", "<i>key</i>").await;
    browser.fill("Properties", &format!("note={MARKUP}")).await;
    browser.follow("Send").await;
    consumer.wait_for("the test message", |events| events.messages().iter().any(|it| it.contains(MARKUP))).await;

    browser.follow("Find a message").await;
    browser.fill("Topic", "Orders").await;
    browser.fill("Key or message id", "<i>key</i>").await;
    browser.follow_at("//button[. = 'Find']").await;
    browser.sees(MARKUP).await;
    browser.follow_at("//tbody//a").await;
    browser.sees(&format!("{{\n  \"note\": \"{MARKUP}\",\n  \"n\": 1\n}}")).await;
    assert_eq!(browser.evaluate("document.querySelectorAll('#planted, main img, main i').length").await, 0);
    browser.sees_on_reloading("passed").await;
    browser.follow("Hex").await;
    browser.sees("7b 22 6e 6f 74 65").await;
}

async fn a_reset_is_previewed_and_delivers_again(browser: &Browser, cluster: &Cluster, consumer: &mut Driver) {
    let stored = cluster.run(&["consume", "Orders", "-o", "json"]).await.output().lines().count();
    browser.follow("billing").await;
    browser.sees_on_reloading("Lag\n0\n").await;
    browser.sees("No findings.").await;
    browser.follow("Reset offsets").await;
    browser.fill("Move to", "1h").await;
    browser.follow("Preview").await;
    browser.sees(&format!("billing gets {stored} messages again")).await;
    assert_eq!(consumer.events().deliveries.len(), stored);
    browser.follow("Reset offsets").await;
    browser.sees("The offsets are reset.").await;
    consumer.wait_for("each message again", |events| events.deliveries.len() >= 2 * stored).await;
}

async fn a_chosen_dead_letter_is_replayed(browser: &Browser, cluster: &Cluster, consumer: &mut Driver) {
    cluster.create_topic("Refunds", 1).await;
    let client = cluster.client("broker-a").await;
    for body in ["dead-0", "dead-1", "dead-2"] {
        client.give_up(&client.send_text("Refunds", 0, body).await.unwrap(), "billing").await;
    }
    browser.follow("Dead letters").await;
    browser.follow("billing").await;
    browser.click_at("//tr[contains(., 'dead-1')]//input").await;
    browser.follow("Replay chosen").await;
    browser.sees("Replay 1 dead letter").await;
    browser.follow("Replay").await;
    browser.sees("The group has 2 dead letters").await;
    consumer.wait_for("the replay", |events| events.deliveries.iter().any(|it| it.message == "dead-1")).await;
    browser.follow("Discard all").await;
    browser.sees("Discard 2 dead letters").await;
    browser.follow("Discard").await;
    browser.sees("No dead letters").await;
}

async fn a_timer_is_cancelled(browser: &Browser) {
    browser.open("/topics/Orders/send").await;
    browser.fill("Body", "later").await;
    browser.fill("Delay", "2h").await;
    browser.follow("Send").await;
    browser.follow("Waiting").await;
    browser.sees("in 1h59m").await;
    browser.follow("Cancel").await;
    browser.follow("Cancel the timer").await;
    browser.sees("Nothing is waiting").await;
}

async fn members_with_different_tags_are_found_out(browser: &Browser, java: &Clients) {
    let _other = java.consume(Consume { tags: "Paid", ..Consume::new("Orders", "billing") }).await;
    browser.open("/groups/billing").await;
    browser.sees_on_reloading("Critical").await;
    let finding = browser.evaluate("document.querySelector('.finding').innerText").await.to_string();
    assert!(finding.contains("filter") && finding.contains("Paid"), "{finding}");
    // In, out and the lag, once the broker has two samples.
    settles(3, async || {
        browser.open("/groups/billing").await;
        anyhow::Ok(browser.evaluate("document.querySelectorAll('.chart polyline').length").await)
    })
    .await;
}

async fn every_page_fits_a_phone_and_loads_nothing_foreign(browser: &Browser) {
    browser.complaints().await;
    let phone = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": false});
    browser.emulate("setDeviceMetricsOverride", phone).await;
    let sections =
        ["", "brokers", "topics", "groups", "messages", "dead-letters", "waiting", "clients", "users", "archive"];
    let details =
        ["topics/Orders", "topics/Orders/messages", "topics/Orders/edit", "topics/Orders/send", "groups/billing"];
    let more = ["groups/billing/dead-letters?handled=true", "groups/billing/reset?to=oldest", "groups/billing/delete"];
    for page in sections.iter().chain(&details).chain(&more) {
        browser.open(&format!("/{page}")).await;
        let faults = browser.evaluate(
            "[document.documentElement.scrollWidth > innerWidth && 'too wide',
              ...performance.getEntriesByType('resource').map(it => !it.name.startsWith(origin) && it.name),
              ...[...document.querySelectorAll('input:not([type=hidden]), select, textarea')]
                .map(it => !it.labels.length && !it.ariaLabel && it.name + ' has no label'),
             ].filter(Boolean)",
        );
        assert_eq!(faults.await, json!([]), "/{page}");
    }
    browser.click_at("//button[. = 'Menu']").await;
    browser.follow("Topics").await;
    assert_eq!(browser.complaints().await, [json!(null); 0]);
    browser.emulate("clearDeviceMetricsOverride", json!({})).await;
}

async fn the_keyboard_is_enough(browser: &Browser) {
    browser.open("/topics").await;
    // The link that skips the navigation, and then past two buttons to the search box.
    browser.press(&format!("{TAB}{ENTER}{TAB}{TAB}{TAB}refun{ENTER}")).await;
    browser.sees("1–1 of 1").await;
    assert_eq!(browser.path().await, "/topics?search=refun");
}

async fn the_theme_follows_the_system_unless_chosen(browser: &Browser) {
    let background = async || browser.evaluate("getComputedStyle(document.body).backgroundColor").await;
    let system = async |scheme| {
        browser
            .emulate("setEmulatedMedia", json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}))
            .await;
        background().await
    };
    let (dark, light) = (system("dark").await, system("light").await);
    assert_ne!(dark, light);
    browser.follow("Dark").await;
    assert_eq!((background().await, browser.path().await), (dark, "/topics?search=refun".into()));
}

async fn another_page_cannot_post_to_the_console(browser: &Browser, cluster: &Cluster) {
    let target = format!("http://{}/topics/Refunds/delete", cluster.console_address());
    let form =
        format!("<form method=post action={target}><input name=confirm value=Refunds><button>Win</button></form>");
    browser.open_url(&format!("data:text/html,{form}")).await;
    browser.follow("Win").await;
    browser.sees("another site").await;

    browser.open("/topics/Refunds").await;
    browser.follow("Delete").await;
    browser.sees("and its 3 messages").await;
    browser.fill("Type", "Refunds").await;
    browser.follow("Delete").await;
    browser.sees("Refunds is deleted.").await;
}
