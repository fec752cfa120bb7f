//! Headers and bodies are read as loosely as Apache's broker reads them.

use bytes::{BufMut, BytesMut};
use gantry_model::consumer::{ConsumerData, Subscription};
use gantry_model::fastjson::{from_slice, to_vec};
use gantry_model::settings::{GroupConfig, TopicConfig, TopicTable};
use gantry_protocol::body::{Heartbeat, NewOffsets};
use gantry_protocol::header::{PutTopic, SendMessage};
use gantry_protocol::{Frame, FrameCodec, Language};
use serde_json::{Value, json};
use tokio_util::codec::Decoder;

fn frame(header: Value) -> Frame {
    let (header, mut wire) = (format!("{header}\n"), BytesMut::new());
    wire.put_u32(4 + header.len() as u32);
    wire.put_u32(header.len() as u32);
    wire.put_slice(header.as_bytes());
    FrameCodec::default().decode(&mut wire).unwrap().unwrap()
}

#[test]
fn a_heartbeat_in_the_cpp_clients_shape_is_read() {
    let body = br#"{"clientID":17,"consumerDataSet":[{"consumeFromWhere":0,"consumeType":1,"groupName":"1",
            "messageModel":"1","subscriptionDataSet":[{"subString":"*","subVersion":"1766620800000","topic":"t"}]}]}"#;
    let heartbeat: Heartbeat = from_slice(body).unwrap();
    let subscription =
        Subscription { sub_version: 1_766_620_800_000, expression_type: String::new(), ..Subscription::tags("t", "*") };
    assert_eq!(heartbeat.client_id, "17");
    assert_eq!(heartbeat.consumer_data_set, [ConsumerData::new("1", vec![subscription])]);

    let other: ConsumerData = from_slice(br#"{"consumeFromWhere":5,"consumeType":0,"messageModel":0}"#).unwrap();
    assert!(other.broadcasts());
    assert_eq!((&*other.consume_type, &*other.consume_from_where), ("CONSUME_ACTIVELY", "CONSUME_FROM_TIMESTAMP"));
}

#[test]
fn any_number_or_boolean_of_any_body_may_be_text() {
    fn quoted(value: Value) -> Value {
        match value {
            Value::Object(map) => map.into_iter().map(|(key, value)| (key, quoted(value))).collect(),
            Value::Number(_) | Value::Bool(_) => value.to_string().into(),
            other => other,
        }
    }
    let group = GroupConfig { retry_max_times: -1, broker_id: u64::MAX, ..GroupConfig::new("g") };
    assert_eq!(from_slice::<GroupConfig>(&to_vec(&quoted(json!(group)))).unwrap(), group);
    let mut topic = TopicConfig::new("t", 3);
    topic.attributes.insert("messageModel".into(), "1".into());
    let table = TopicTable { topic_config_table: [("t".into(), topic)].into(), ..TopicTable::default() };
    assert_eq!(from_slice::<TopicTable>(&to_vec(&quoted(json!(table)))).unwrap(), table);

    let offsets: NewOffsets = from_slice(br#"{"offsetTable":{{"queueId":"3"}:"42"}}"#).unwrap();
    assert_eq!(offsets.offset_table.0.iter().map(|(queue, at)| (queue.queue_id, *at)).next(), Some((3, 42)));
}

#[test]
fn a_value_that_means_nothing_is_refused_with_its_field() {
    for (field, value) in [("perm", json!("rw")), ("perm", json!("-1")), ("perm", json!("1.5")), ("order", json!(2))] {
        let error = from_slice::<TopicConfig>(&to_vec(&json!({field: value}))).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{field}: invalid ")), "{error}");
    }
}

#[test]
fn a_header_is_read_by_the_same_rules() {
    let fields = json!({"topic": "t", "queueId": 1, "sysFlag": 0, "bornTimestamp": "5", "flag": 0, "batch": "1"});
    let send = frame(json!({"code": "10", "language": 1, "version": "63", "opaque": "7", "extFields": fields}));
    assert_eq!((send.code, send.language, send.version, send.opaque), (10, Language(1), 63, 7));
    assert!(SendMessage::read(&send).unwrap().batch);

    let fields = json!({"topic": "0", "readQueueNums": 1, "writeQueueNums": 1, "perm": 6, "topicFilterType": 1,
            "order": "True"});
    let put: PutTopic = frame(json!({"code": 17, "extFields": fields})).header().unwrap();
    assert_eq!((&*put.topic, put.filter_type.as_deref(), put.order), ("0", Some("MULTI_TAG"), Some(true)));
}
