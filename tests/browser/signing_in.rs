//! The console of a cluster with auth.

use gantry_harness::Secured;

use crate::GANTRY;
use crate::chromium::Browser;

#[tokio::test]
async fn a_user_signs_in_sees_its_own_topics_and_signs_out() {
    let Secured { cluster, .. } =
        &Secured::start(GANTRY, &[("shop", "topicPerms: [Orders=PUB]")], "None", "broker: {replicas: 1}").await;
    for topic in ["Orders", "Payroll"] {
        cluster.create_topic(topic, 1).await;
    }
    let browser = Browser::start(cluster.console_address()).await;
    browser.open("/topics?sort=name").await;
    browser.fill("Access key", "shop").await;
    browser.fill("Secret key", "wrong").await;
    browser.follow("Sign in").await;
    browser.sees("No user has this access key and secret key.").await;
    browser.fill("Secret key", &Secured::secret_of("shop")).await;
    browser.follow("Sign in").await;

    assert_eq!(browser.path().await, "/topics?sort=name");
    let text = browser.text().await;
    assert!(text.contains("Orders") && !text.contains("Payroll") && !text.contains("New topic"), "{text}");
    assert_eq!(browser.evaluate("document.cookie").await, "");
    browser.open("/topics/Orders/send").await;
    browser.fill("Body", "allowed").await;
    browser.follow("Send").await;
    browser.sees("Sent ").await;
    browser.follow("Messages").await;
    browser.sees("lacks the subscribe right").await;

    browser.follow("Sign out").await;
    browser.open("/topics").await;
    browser.sees("Sign in to demo").await;
}
