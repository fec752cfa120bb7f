//! Counts over a sliding stretch of time. Buckets turn over when they are used, so nothing has to tick.

use std::ops::AddAssign;

/// Milliseconds since 1970.
pub fn now() -> u64 {
    gantry_model::now_millis() as u64
}

/// Messages, their bytes, and the operations that moved them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub messages: u64,
    pub bytes: u64,
    pub operations: u64,
}

impl Tally {
    /// One operation.
    pub fn once(messages: u64, bytes: u64) -> Self {
        Self { messages, bytes, operations: 1 }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
        self.operations += other.operations;
    }
}

/// What was counted, and over how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub tally: Tally,
    millis: u64,
}

impl Stretch {
    pub fn per_second(self, part: impl Fn(Tally) -> u64) -> f64 {
        part(self.tally) as f64 * 1000.0 / self.millis.max(1) as f64
    }

    pub fn messages_per_second(self) -> f64 {
        self.per_second(|tally| tally.messages)
    }
}

/// The last `N` buckets of `SECONDS` each, the one being filled included. Times are in milliseconds since 1970.
#[derive(Clone, Debug)]
pub struct Window<const SECONDS: u64, const N: usize> {
    buckets: [Tally; N],
    /// The number of the bucket last written, counted from 1970.
    newest: u64,
}

impl<const SECONDS: u64, const N: usize> Default for Window<SECONDS, N> {
    fn default() -> Self {
        Self { buckets: [Tally::default(); N], newest: 0 }
    }
}

impl<const SECONDS: u64, const N: usize> Window<SECONDS, N> {
    const WIDTH: u64 = SECONDS * 1000;

    pub fn add(&mut self, tally: Tally, now: u64) {
        let current = self.current(now);
        for passed in (self.newest + 1..=current).take(N) {
            self.buckets[passed as usize % N] = Tally::default();
        }
        self.newest = current;
        self.buckets[current as usize % N] += tally;
    }

    /// The bucket being filled and the `whole` ones before it, of which there are at most `N - 1`.
    pub fn last(&self, whole: u64, now: u64) -> Stretch {
        let whole = whole.min(N as u64 - 1);
        let mut tally = Tally::default();
        for number in self.current(now).saturating_sub(whole)..=self.newest {
            tally += self.buckets[number as usize % N];
        }
        Stretch { tally, millis: whole * Self::WIDTH + now % Self::WIDTH }
    }

    pub fn all(&self, now: u64) -> Stretch {
        self.last(u64::MAX, now)
    }

    /// A clock that was set back goes on filling the newest bucket.
    fn current(&self, now: u64) -> u64 {
        (now / Self::WIDTH).max(self.newest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_flow_shows_its_rate_and_then_ages_out() {
        let mut minute = Window::<10, 7>::default();
        (0..1050).for_each(|tick| minute.add(Tally::once(5, 0), tick * 100));
        assert_eq!(minute.all(105_000).messages_per_second(), 50.0);
        assert_eq!(minute.last(0, 105_000).tally.messages, 250);
        assert_eq!(minute.all(169_999).tally.messages, 250);
        assert_eq!(minute.all(170_000).tally, Tally::default());
    }

    #[test]
    fn neither_a_long_silence_nor_a_clock_set_back_revives_old_counts() {
        let mut window = Window::<1, 3>::default();
        (0..3).for_each(|second| window.add(Tally::once(100, 0), second * 1000));
        window.add(Tally::once(1, 0), 9_000_000);
        window.add(Tally::once(1, 0), 1_000);
        assert_eq!(window.all(9_000_000).tally.messages, 2);
    }
}
