//! Bodies in fastjson's dialect: standard JSON keeps its meaning, and what is read can be written and read again.
#![no_main]

use std::fmt::Debug;

use gantry_model::fastjson;
use gantry_protocol::body;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let dialect = fastjson::from_slice::<Value>(input);
    if let Ok(standard) = serde_json::from_slice::<Value>(input) {
        assert_eq!(dialect.ok(), Some(standard));
    }
    typed::<body::Heartbeat>(input);
    typed::<body::ClientConfig>(input);
    typed::<body::QueueLocks>(input);
    typed::<body::TopicConfig>(input);
    typed::<body::GroupConfig>(input);
    typed::<body::TopicTable>(input);
    typed::<body::GroupTable>(input);
    typed::<body::Registration>(input);
    typed::<body::TopicRoute>(input);
    typed::<body::ClusterInfo>(input);
});

fn typed<T: Serialize + DeserializeOwned + Debug>(input: &[u8]) {
    let Ok(value) = fastjson::from_slice::<T>(input) else { return };
    let written = fastjson::to_vec(&value);
    if let Err(error) = fastjson::from_slice::<T>(&written) {
        panic!("{value:?} is written as {}, which cannot be read: {error}", String::from_utf8_lossy(&written));
    }
}
