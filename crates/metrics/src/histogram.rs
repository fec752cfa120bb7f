//! A histogram that is plain data: it lives under its owner's lock, and never allocates.

const MAX_BOUNDS: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Histogram {
    bounds: &'static [f64],
    /// Not cumulative. What is above every bound is only in `count`.
    buckets: [u64; MAX_BOUNDS],
    count: u64,
    sum: f64,
}

impl Histogram {
    /// `bounds` ascend, and are at most 16.
    pub const fn new(bounds: &'static [f64]) -> Self {
        assert!(bounds.len() <= MAX_BOUNDS);
        Self { bounds, buckets: [0; MAX_BOUNDS], count: 0, sum: 0.0 }
    }

    #[inline]
    pub fn observe(&mut self, value: f64) {
        self.observe_many(value, 1);
    }

    /// Observes one value `times` times.
    #[inline]
    pub fn observe_many(&mut self, value: f64, times: u64) {
        if let Some(bucket) = self.bounds.iter().position(|&bound| value <= bound) {
            self.buckets[bucket] += times;
        }
        self.count += times;
        self.sum += value * times as f64;
    }

    /// Adds a histogram that has the same bounds.
    pub fn merge(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(own, more)| *own += more);
        self.count += other.count;
        self.sum += other.sum;
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn sum(&self) -> f64 {
        self.sum
    }

    /// Each bound, and how many values were no greater.
    pub(crate) fn cumulative(&self) -> impl Iterator<Item = (f64, u64)> {
        self.bounds.iter().zip(self.buckets).scan(0, |total, (&bound, count)| {
            *total += count;
            Some((bound, *total))
        })
    }
}
