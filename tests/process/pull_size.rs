//! How many messages one pull gets.

use gantry_harness::{Calls, bodies, numbered};
use gantry_protocol::header::Pull;

use crate::{GROUP, TOPIC, lone_broker};

#[tokio::test]
async fn a_pull_gets_what_it_asks_for_unless_apaches_cap_is_set() {
    for (cap, expected) in [(None, 50), (Some(32), 32), (Some(50_000), 50), (Some(0), 1)] {
        let setting = cap.map(|cap| format!("maxTransferCountOnMessageInMemory={cap}"));
        let (_broker, client) = lone_broker(setting.as_deref().as_slice()).await;
        client.send_numbered(TOPIC, 0..60).await;
        let pulled = client.pull(&Pull { max_messages: 50, ..Pull::new(GROUP, TOPIC, 0, 0) }).await.unwrap();
        assert_eq!((bodies(&pulled), pulled.position.next_offset), (numbered(0..expected), expected), "{cap:?}");
    }
}
