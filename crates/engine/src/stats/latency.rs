//! How long the sends of the last minute took, in the ranges and percentiles that Apache's broker reports.

use std::time::{Duration, Instant};

const SLOT_SECONDS: u64 = 5;
const SLOTS: usize = 12;

/// Each bucket holds the times below its bound, in microseconds. Every bound of [`RANGES`] is among them.
const BOUNDS: [u64; 28] = [
    100,
    250,
    500,
    1000,
    2000,
    3000,
    5000,
    7000,
    10_000,
    15_000,
    20_000,
    30_000,
    50_000,
    75_000,
    100_000,
    150_000,
    200_000,
    300_000,
    500_000,
    750_000,
    1_000_000,
    1_500_000,
    2_000_000,
    3_000_000,
    4_000_000,
    5_000_000,
    10_000_000,
    u64::MAX,
];

/// Apache's labels, which tools look up. It measures whole milliseconds, so its first range ends at one.
const RANGES: [(&str, u64); 13] = [
    ("<=0ms", 1000),
    ("0~10ms", 10_000),
    ("10~50ms", 50_000),
    ("50~100ms", 100_000),
    ("100~200ms", 200_000),
    ("200~500ms", 500_000),
    ("500ms~1s", 1_000_000),
    ("1~2s", 2_000_000),
    ("2~3s", 3_000_000),
    ("3~4s", 4_000_000),
    ("4~5s", 5_000_000),
    ("5~10s", 10_000_000),
    ("10s~", u64::MAX),
];

type Buckets = [u64; BOUNDS.len()];

#[derive(Clone)]
pub struct Latencies {
    start: Instant,
    /// Each with its number, counted from `start`.
    slots: Box<[(u64, Buckets); SLOTS]>,
    longest: Duration,
}

pub struct Distribution {
    buckets: Buckets,
    /// Since the process started.
    pub longest: Duration,
}

impl Latencies {
    pub fn new(start: Instant) -> Self {
        Self { start, slots: Box::default(), longest: Duration::ZERO }
    }

    pub fn observe(&mut self, took: Duration, times: u64, now: Instant) {
        let (current, micros) = (self.slot_at(now), took.as_micros() as u64);
        let slot = &mut self.slots[current as usize % SLOTS];
        if slot.0 < current {
            *slot = (current, Buckets::default());
        }
        slot.1[BOUNDS[..BOUNDS.len() - 1].partition_point(|&bound| bound <= micros)] += times;
        self.longest = self.longest.max(took);
    }

    pub fn last_minute(&self, now: Instant) -> Distribution {
        let (current, mut buckets) = (self.slot_at(now), Buckets::default());
        for (_, counts) in self.slots.iter().filter(|(number, _)| number + SLOTS as u64 > current) {
            buckets.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        }
        Distribution { buckets, longest: self.longest }
    }

    fn slot_at(&self, now: Instant) -> u64 {
        (now - self.start).as_secs() / SLOT_SECONDS
    }
}

impl Distribution {
    /// Each range's label and count.
    pub fn ranges(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let up_to = |end| self.buckets[..BOUNDS.partition_point(|&bound| bound <= end)].iter().sum::<u64>();
        let mut before = 0;
        RANGES.into_iter().map(move |(label, end)| (label, up_to(end) - std::mem::replace(&mut before, up_to(end))))
    }

    /// The milliseconds within which this share of the sends was done, interpolated in its bucket. 0 without sends.
    pub fn percentile(&self, share: f64) -> f64 {
        let (mut rank, mut low) = (self.buckets.iter().sum::<u64>() as f64 * share, 0.0);
        for (&count, bound) in self.buckets.iter().zip(BOUNDS) {
            let (count, high) = (count as f64, bound.min(self.longest.as_micros() as u64) as f64);
            if count > 0.0 && rank <= count {
                return (low + (high - low) * rank / count) / 1000.0;
            }
            (rank, low) = (rank - count, high);
        }
        0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn used(distribution: &Distribution) -> Vec<(&'static str, u64)> {
        distribution.ranges().filter(|(_, count)| *count > 0).collect()
    }

    #[test]
    fn sends_fall_into_apaches_ranges_and_the_percentiles_follow_the_slowest() {
        let now = Instant::now();
        let mut latencies = Latencies::new(now);
        assert_eq!(latencies.last_minute(now).percentile(0.99), 0.0);
        for (micros, times) in [(999, 900), (1000, 80), (10_000, 15), (2_500_000, 4), (60_000_000, 1)] {
            latencies.observe(Duration::from_micros(micros), times, now);
        }
        let seen = latencies.last_minute(now);
        assert_eq!(used(&seen), [("<=0ms", 900), ("0~10ms", 80), ("10~50ms", 15), ("2~3s", 4), ("10s~", 1)]);
        assert!((10.0..15.0).contains(&seen.percentile(0.99)));
        assert!((2000.0..=3000.0).contains(&seen.percentile(0.998)));
        assert_eq!(seen.percentile(1.0), 60_000.0);
    }

    #[test]
    fn a_send_is_forgotten_after_a_minute_but_for_the_longest_time() {
        let start = Instant::now();
        let (mut latencies, at) = (Latencies::new(start), |seconds| start + Duration::from_secs(seconds));
        latencies.observe(Duration::from_secs(1), 1, start);
        assert_eq!(used(&latencies.last_minute(at(59))), [("1~2s", 1)]);
        assert_eq!(used(&latencies.last_minute(at(60))), []);
        latencies.observe(Duration::ZERO, 2, at(120));
        assert_eq!(used(&latencies.last_minute(at(120))), [("<=0ms", 2)]);
        assert_eq!(latencies.last_minute(at(120)).longest, Duration::from_secs(1));
    }
}
