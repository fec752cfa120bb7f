//! Records, batch bodies, properties and offset ids. A sealed record notices a change to any of its bytes.
#![no_main]

use gantry_model::record::{self, Draft, MessageId, Placement, Record, batch_entries, properties, records};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    records(input).flatten().for_each(|record| check(&record));
    // With its size and magic number put right, far more of the input gets past the first checks.
    for magic in [record::MAGIC, record::LONG_TOPIC_MAGIC] {
        let framed = [&(input.len() as u32 + 8).to_be_bytes(), &magic.to_be_bytes(), input].concat();
        Record::parse(&framed).iter().for_each(check);
    }
    for entry in batch_entries(input).flatten() {
        let mut written = Vec::new();
        entry.encode(&mut written);
        assert_eq!(batch_entries(&written).collect::<Vec<_>>(), [Ok(entry)]);
    }
    if let Some(id) = str::from_utf8(input).ok().and_then(MessageId::parse) {
        assert_eq!(MessageId::parse(&id.to_string()).map(|again| again.log_offset), Some(id.log_offset));
    }
});

fn check(record: &Record) {
    let _ = (record.verify(), record.verify_body(), record.tag_code(), record.id().to_string());
    let properties = properties::join(properties::iter(record.properties));
    let draft = Draft {
        sys_flag: record.sys_flag,
        born_host: record.born_host,
        properties: &properties,
        ..Draft::new(record.topic, record.queue_id, record.body, record.store_host)
    };
    let mut bytes = Vec::new();
    let Ok(size) = draft.encode(&mut bytes) else { return };
    let Record { queue_offset, log_offset, store_timestamp, .. } = *record;
    record::seal(&mut bytes, Placement { queue_offset, log_offset, store_timestamp });
    let again = Record::parse(&bytes).unwrap();
    assert_eq!((again.verify(), again.verify_body(), again.bytes.len()), (Ok(()), Ok(()), size));
    assert_eq!((again.topic, again.body, again.store_timestamp), (record.topic, record.body, store_timestamp));

    bytes[record.flag as u32 as usize % size] ^= 1 << (record.queue_id % 8);
    assert!(Record::parse(&bytes).and_then(|changed| changed.verify()).is_err());
}
