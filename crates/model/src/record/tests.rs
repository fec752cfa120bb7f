//! The record codec against known values.

use super::*;
use crate::{LogOffset, QueueOffset};

const PLACE: Placement =
    Placement { queue_offset: QueueOffset(7), log_offset: LogOffset(79_465_851_254), store_timestamp: 1_234 };

fn hello() -> Draft<'static> {
    let host = "10.135.17.26:10911".parse().unwrap();
    Draft { properties: "WAIT\u{1}true\u{2}TAGS\u{1}TagA\u{2}", ..Draft::new("DemoTopic", 3, b"Hello RocketMQ", host) }
}

fn sealed(draft: &Draft) -> Vec<u8> {
    let mut bytes = Vec::new();
    draft.encode(&mut bytes).unwrap();
    seal(&mut bytes, PLACE);
    bytes
}

#[test]
fn the_known_record_has_the_known_size_crc_and_tag_code() {
    let mut bytes = Vec::new();
    assert_eq!(hello().encode_without_checksum(&mut bytes), Ok(134));
    assert_eq!(bytes[..16], [0, 0, 0, 134, 0xDA, 0xA3, 0x20, 0xA7, 0x69, 0xC8, 0x65, 0xED, 0, 0, 0, 3]);
    let record = Record::parse(&bytes).unwrap();
    assert_eq!((record.bytes.len(), record.body_crc, record.tag_code()), (134, 1_774_740_973, 0x27_A807));
    assert_eq!((record.verify_body(), record.verify()), (Ok(()), Err(RecordError::Checksum)));
}

#[test]
fn a_sealed_record_has_its_place_and_the_known_id() {
    let bytes = sealed(&hello());
    let record = Record::parse(&bytes).unwrap();
    assert_eq!((record.queue_offset, record.store_timestamp, record.verify()), (QueueOffset(7), 1_234, Ok(())));
    assert_eq!(record.id().to_string(), "0A87111A00002A9F000000128088A976");
    assert_eq!(MessageId::parse("0A87111A00002A9F000000128088A976"), Some(record.id()));
    let digits: String = record.property(properties::CHECKSUM).unwrap().chars().rev().collect();
    assert_eq!(digits.parse(), Ok(masked_crc(&bytes[..134])));
}

#[test]
fn a_change_to_any_bit_is_noticed() {
    let bytes = sealed(&hello());
    for bit in 0..bytes.len() * 8 {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(Record::parse(&damaged).and_then(|record| record.verify()).is_err(), "bit {bit}");
        assert!(!is_sealed_at(&damaged, ("DemoTopic", 3), PLACE.queue_offset, PLACE.log_offset), "bit {bit}");
    }
}

#[test]
fn a_record_is_sealed_only_for_its_own_place_and_length() {
    let (bytes, Placement { queue_offset, log_offset, .. }) = (sealed(&hello()), PLACE);
    let is_in_place = |bytes: &[u8]| is_sealed_at(bytes, ("DemoTopic", 3), queue_offset, log_offset);
    assert!(is_in_place(&bytes));
    assert!((0..bytes.len()).all(|length| !is_in_place(&bytes[..length])));
    assert!(!is_in_place(&bytes.repeat(2)));
    assert!(!is_sealed_at(&bytes, ("Other", 3), queue_offset, log_offset));
    assert!(!is_sealed_at(&bytes, ("DemoTopic", 4), queue_offset, log_offset));
    assert!(!is_sealed_at(&bytes, ("DemoTopic", 3), queue_offset + 1, log_offset));
    assert!(!is_sealed_at(&bytes, ("DemoTopic", 3), queue_offset, log_offset + 1));
}

#[test]
fn the_ipv6_bits_follow_the_real_hosts() {
    let (v6, mapped) = ("[fd00::1]:5".parse().unwrap(), "[::ffff:10.0.0.1]:6".parse().unwrap());
    let bytes = sealed(&Draft { born_host: v6, store_host: mapped, sys_flag: sys_flag::STORE_HOST_V6, ..hello() });
    let record = Record::parse(&bytes).unwrap();
    assert_eq!((record.sys_flag, record.born_host, record.store_timestamp), (sys_flag::BORN_HOST_V6, v6, 1_234));
    assert_eq!(record.store_host.to_string(), "10.0.0.1:6");
    let id = MessageId { store_host: v6, log_offset: LogOffset(1) };
    assert_eq!((id.to_string().len(), MessageId::parse(&id.to_string())), (56, Some(id)));
}

#[test]
fn tag_codes_hash_utf16_units_and_keep_their_sign() {
    assert_eq!(tag_code("😀"), 0xD83D * 31 + 0xDE00);
    assert_eq!(tag_code("polygenelubricants"), i64::from(i32::MIN));
}

#[test]
fn what_does_not_fit_its_length_field_is_refused() {
    let long = "x".repeat(32_748);
    assert_eq!(Draft { topic: &long[..128], ..hello() }.encode(&mut Vec::new()), Err(RecordError::TopicTooLong(128)));
    let refused = Draft { properties: &long, ..hello() }.encode(&mut Vec::new());
    assert_eq!(refused, Err(RecordError::PropertiesTooLong(32_768)));
}

#[test]
fn a_run_of_records_or_batch_entries_ends_at_the_first_error() {
    let bytes = sealed(&hello()).repeat(2);
    let sizes: Vec<_> = records(&bytes[..300]).map(|record| record.map(|record| record.bytes.len())).collect();
    assert_eq!(sizes, [Ok(154), Err(RecordError::Truncated)]);

    let (entry, mut body) = (BatchEntry { flag: 1, body: b"b", properties: "k\u{1}v" }, Vec::new());
    entry.encode(&mut body);
    body.push(0);
    assert_eq!(batch_entries(&body).collect::<Vec<_>>(), [Ok(entry), Err(RecordError::Malformed)]);
}
