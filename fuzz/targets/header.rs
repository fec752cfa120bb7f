//! Headers in both encodings, and each typed view of their fields, read back as they were written.
#![no_main]

use std::fmt::Debug;

use bytes::{BufMut, BytesMut};
use gantry_model::names;
use gantry_protocol::Header;
use gantry_protocol::header::{self, SendMessage};
use gantry_protocol::{Frame, FrameCodec};
use tokio_util::codec::Decoder;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for encoding in [0, 1] {
        let mut wire = BytesMut::new();
        wire.put_u32(4 + input.len() as u32);
        wire.put_u8(encoding);
        wire.put_uint(input.len() as u64, 3);
        wire.put_slice(input);
        if let Ok(Some(frame)) = FrameCodec::default().decode(&mut wire) {
            check(&frame);
        }
    }
    // Random bytes seldom spell all of a header's keys, so the input also serves as values for them.
    let Ok(text) = str::from_utf8(input) else { return };
    let mut frame = Frame::request(0);
    KEYS.split_whitespace().zip(text.split(' ').cycle()).for_each(|(key, value)| frame.fields.push(key, value));
    check(&frame);
});

const KEYS: &str = "topic queueId consumerGroup sysFlag flag bornTimestamp properties queueOffset maxMsgNums \
    commitOffset suspendTimeoutMillis subVersion timestamp readQueueNums writeQueueNums perm clientID groupName \
    clusterName brokerName brokerAddr brokerId haServerAddr msgId";

fn check(frame: &Frame) {
    typed::<header::Pull>(frame);
    typed::<header::QueryOffset>(frame);
    typed::<header::CommitOffset>(frame);
    typed::<header::OffsetAtTime>(frame);
    typed::<header::UnregisterClient>(frame);
    typed::<header::PutTopic>(frame);
    typed::<header::DeleteGroup>(frame);
    typed::<header::RouteQuery>(frame);
    typed::<header::RegisterBroker>(frame);
    typed::<header::Sent>(frame);
    if let Ok(send) = SendMessage::read(frame) {
        assert_eq!(SendMessage::read(&send.to_frame()).as_ref(), Ok(&send));
        if names::check_topic(send.topic).is_ok() {
            assert!(!send.topic.contains(['/', '.', '\0']));
        }
    }
}

fn typed<H: Header + Debug + PartialEq>(frame: &Frame) {
    if let Ok(header) = frame.header::<H>() {
        assert_eq!(H::from_fields(&header.to_fields()), Ok(header));
    }
}
