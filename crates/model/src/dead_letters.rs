//! Which of a consumer group's dead letters are *handled*: replayed or discarded.
//!
//! All below the offset of the tools' group in the dead-letter topic are. Those above it that were chosen one by one
//! are in an attribute of that topic, which is replicated like any setting and goes when the topic does.

use std::ops::Range;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};

/// With a broker group's name and a queue's id after it, the attribute that holds [`OffsetSet::encode`].
pub const HANDLED_ATTRIBUTE: &str = "gantry.handled.";

/// One queue of a dead-letter topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeadLetterQueue {
    pub queue_id: u32,
    /// What can be read.
    pub offsets: Range<u64>,
    /// What has expired counts too.
    pub handled: OffsetSet,
}

impl DeadLetterQueue {
    pub fn unhandled(&self) -> u64 {
        self.offsets.end.saturating_sub(self.handled.count_below(self.offsets.end))
    }
}

/// An order to take dead letters off their group's list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MarkHandled {
    pub group: String,
    pub queue_id: u32,
    pub offsets: OffsetSet,
    pub handling: Handling,
    /// Only asks whether the order would be taken.
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Handling {
    Replay,
    Discard,
}

/// Queue offsets, as ranges in order that neither touch nor are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Range<u64>>")]
pub struct OffsetSet(Vec<Range<u64>>);

impl From<Vec<Range<u64>>> for OffsetSet {
    fn from(mut ranges: Vec<Range<u64>>) -> Self {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        Self(ranges)
    }
}

impl OffsetSet {
    pub fn below(end: u64) -> Self {
        Vec::from_iter(std::iter::once(0..end)).into()
    }

    pub fn ranges(&self) -> &[Range<u64>] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// It is quick for offsets that come in order.
    pub fn insert(&mut self, offset: u64) {
        let added = offset..offset.saturating_add(1);
        match self.0.last_mut() {
            Some(last) if last.end == offset => last.end = added.end,
            Some(last) if last.end > offset => *self = self.union(&Self(vec![added])),
            _ => self.0.push(added),
        }
    }

    pub fn union(&self, other: &Self) -> Self {
        [&self.0[..], &other.0].concat().into()
    }

    pub fn contains(&self, offset: u64) -> bool {
        self.next_absent(offset) != offset
    }

    /// The first offset from `from` on that is in the set.
    pub fn next_present(&self, from: u64) -> Option<u64> {
        Some(self.0.get(self.0.partition_point(|range| range.end <= from))?.start.max(from))
    }

    /// The first offset from `from` on that is not in the set.
    pub fn next_absent(&self, from: u64) -> u64 {
        let next = self.0.get(self.0.partition_point(|range| range.end <= from));
        next.filter(|range| range.start <= from).map_or(from, |range| range.end)
    }

    pub fn count_below(&self, end: u64) -> u64 {
        self.0.iter().map(|range| range.end.min(end).saturating_sub(range.start)).sum()
    }

    /// The ranges that do not begin at 0, as the lengths of gaps and runs in Elias's gamma code. That takes at most
    /// 1.5 bits for each offset between the first range and the last, and far less where the runs are long.
    pub fn encode(&self) -> String {
        let (mut bits, mut last) = (Vec::new(), 0);
        for edge in self.0.iter().filter(|range| range.start > 0).flat_map(|range| [range.start, range.end]) {
            let length = edge - std::mem::replace(&mut last, edge);
            bits.extend((0..length.ilog2()).map(|_| 0));
            bits.extend((0..=length.ilog2()).rev().map(|place| (length >> place & 1) as u8));
        }
        let byte = |bits: &[u8]| bits.iter().zip((0..8).rev()).map(|(bit, place)| bit << place).sum::<u8>();
        BASE64_URL_SAFE_NO_PAD.encode(Vec::from_iter(bits.chunks(8).map(byte)))
    }

    /// An administrator can set any attribute, so what is no such code gives what could be read of it.
    pub fn decode(text: &str) -> Self {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).unwrap_or_default();
        let mut bits = bytes.iter().flat_map(|byte| (0..8).rev().map(move |place| u64::from(byte >> place & 1)));
        let mut last = 0_u64;
        let mut edge = || {
            let zeros = bits.position(|bit| bit == 1).filter(|&zeros| zeros < 64)?;
            last = last.checked_add((0..zeros).try_fold(1, |length, _| Some(length << 1 | bits.next()?))?)?;
            Some(last)
        };
        Self(std::iter::from_fn(|| Some(edge()?..edge()?)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_from_anywhere_are_put_in_order() {
        let mut set = OffsetSet::from(vec![7..9, 4..4, 0..2, 2..3, 8..12]);
        assert_eq!(set.ranges(), [0..3, 7..12]);
        [12, 20, 5].into_iter().for_each(|offset| set.insert(offset));
        assert_eq!(set.ranges(), [0..3, 5..6, 7..13, 20..21]);
        assert_eq!([0, 3, 5, 21].map(|from| set.next_absent(from)), [3, 3, 6, 21]);
        assert_eq!([1, 3, 21].map(|from| set.next_present(from)), [Some(1), Some(5), None]);
        assert_eq!(set.count_below(8), 5);
    }

    #[test]
    fn any_choice_among_ten_thousand_letters_is_short_and_reads_back() {
        let (mut random, start) = (fastrand::Rng::with_seed(1), 1 << 40);
        let choices: [&mut dyn FnMut(u64) -> bool; 3] =
            [&mut |_| random.bool(), &mut |it| it % 4 < 2, &mut |it| it % 2 == 0];
        for is_chosen in choices {
            let mut set = OffsetSet::default();
            (start..start + 10_000).filter(|&offset| is_chosen(offset)).for_each(|offset| set.insert(offset));
            let text = set.union(&OffsetSet::below(5)).encode();
            assert!(text.len() < 2600, "{}", text.len());
            assert_eq!(OffsetSet::decode(&text), set);
        }
        for text in ["", "?", &"A".repeat(40), "AAAAAAAAAAAAAAAB________________"] {
            assert!(OffsetSet::decode(text).is_empty(), "{text}");
        }
    }
}
