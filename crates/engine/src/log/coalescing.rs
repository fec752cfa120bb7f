//! Decides when the threads that serve clients wait a moment before they look for more requests.
//!
//! At a moderate rate each request would cost a wake-up and its own system calls. With at most one round of work in each
//! interval, many share them, as with a network card's interrupt coalescing. That is nearly free for clients who send by
//! the clock, but slows those who wait for each reply. So it is on trial: periods with and without it alternate, and it
//! gets more of the time only for as long as it keeps the rate.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const SHORTEST_PERIOD: Duration = Duration::from_millis(10);
/// A period's first intervals show what the last one left over, so they count only if the rate collapses.
const SETTLING_INTERVALS: u32 = 3;
const COLLAPSED_RATE: f64 = 0.4;
/// Each step above zero doubles the period with coalescing, and each below zero that without.
const MAX_CONFIDENCE: i32 = 6;
/// With fewer messages in an interval there is little to share.
const MIN_MESSAGES_PER_INTERVAL: f64 = 3.0;
/// Of the rate without coalescing. The rest is allowed for chance.
const MIN_RATE_KEPT: f64 = 0.9;

pub struct Coalescer {
    /// Sent, handed out or acknowledged.
    messages: AtomicU64,
    has_spare_time: AtomicBool,
    trial: Mutex<Trial>,
}

impl Coalescer {
    /// An `interval` of zero switches it off.
    pub fn new(interval: Duration) -> Self {
        Self {
            messages: 0.into(),
            has_spare_time: false.into(),
            trial: Mutex::new(Trial::new(interval, Instant::now())),
        }
    }

    pub(crate) fn count(&self, messages: usize) {
        self.messages.fetch_add(messages as u64, Relaxed);
    }

    /// Whether it is coalescing, and a thread has run out of work since the last call.
    pub(super) fn take_spare_time(&self) -> bool {
        self.has_spare_time.swap(false, Relaxed)
    }

    /// For a thread that has run out of work. It blocks for at most one interval.
    pub fn wait_for_next_round(&self) {
        let (mut trial, now) = (self.trial.lock(), Instant::now());
        let next_round = trial.on_idle(now, self.messages.load(Relaxed));
        self.has_spare_time.store(trial.rate_without.is_some(), Relaxed);
        drop(trial);
        std::thread::sleep(next_round.saturating_duration_since(now));
    }
}

struct Trial {
    interval: Duration,
    confidence: i32,
    /// When this period began, and the count of messages then.
    period: (Instant, u64),
    /// If so, `period` leaves out its first intervals.
    is_settled: bool,
    /// In the period before. `None` in a period without coalescing.
    rate_without: Option<f64>,
    /// When the last round began or the next may, and the count of messages when that was decided.
    round: (Instant, u64),
}

impl Trial {
    fn new(interval: Duration, now: Instant) -> Self {
        Self { interval, confidence: 0, period: (now, 0), is_settled: false, rate_without: None, round: (now, 0) }
    }

    /// When the next round may begin. `messages` is the count so far.
    fn on_idle(&mut self, now: Instant, messages: u64) -> Instant {
        let (last_round, counted) = self.round;
        // Another thread is waiting for it already.
        if now < last_round {
            return last_round;
        }
        self.end_period_if_due(now, messages);
        let waits = self.rate_without.is_some() && messages > counted;
        self.round = (if waits { now.max(last_round + self.interval) } else { now }, messages);
        self.round.0
    }

    fn end_period_if_due(&mut self, now: Instant, messages: u64) {
        let (length, count) = (now - self.period.0, messages - self.period.1);
        let rate = count as f64 / length.as_secs_f64();
        let doublings = if self.rate_without.is_some() { self.confidence } else { -self.confidence };
        if !self.is_settled {
            if length < SETTLING_INTERVALS * self.interval {
                return;
            }
            if self.rate_without.is_none_or(|without| rate >= COLLAPSED_RATE * without) {
                return (self.period, self.is_settled) = ((now, messages), true);
            }
        } else if length < SHORTEST_PERIOD * (1 << doublings.max(0)) {
            return;
        }
        (self.period, self.is_settled) = ((now, messages), false);
        self.confidence = match self.rate_without.take() {
            None if rate * self.interval.as_secs_f64() < MIN_MESSAGES_PER_INTERVAL => 0,
            None => return self.rate_without = Some(rate),
            Some(without) if rate < MIN_RATE_KEPT * without => (self.confidence - 2).max(-MAX_CONFIDENCE),
            Some(_) if self.confidence < 0 => self.confidence / 2,
            Some(_) => (self.confidence + 1).min(MAX_CONFIDENCE),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Duration = Duration::from_millis(1);
    const RUN: Duration = Duration::from_secs(20);
    const WORK: Duration = Duration::from_micros(20);

    struct Outcome {
        messages: u64,
        rounds: u64,
        longest_wait: Duration,
    }

    /// `next` is given when a message was sent and when it was answered, and says when its client sends the next.
    fn simulate(interval: Duration, clients: usize, mut next: impl FnMut(Instant, Instant) -> Instant) -> Outcome {
        let start = Instant::now();
        let (mut trial, mut due, mut now) = (Trial::new(interval, start), vec![start; clients], start);
        let mut outcome = Outcome { messages: 0, rounds: 0, longest_wait: Duration::ZERO };
        while now < start + RUN {
            let began = trial.on_idle(now, outcome.messages).max(*due.iter().min().unwrap());
            now = began + WORK;
            outcome.rounds += 1;
            for sent in &mut due {
                while *sent <= began {
                    outcome.messages += 1;
                    outcome.longest_wait = outcome.longest_wait.max(began - *sent);
                    *sent = next(*sent, now);
                }
            }
        }
        outcome
    }

    fn at_random(per_second: f64) -> impl FnMut(Instant, Instant) -> Instant {
        let mut random = fastrand::Rng::with_seed(1);
        move |sent, _| sent + Duration::from_secs_f64(-(1.0 - random.f64()).ln() / per_second)
    }

    #[test]
    fn clients_who_send_by_the_clock_share_rounds_and_wait_one_interval_at_most() {
        let outcome = simulate(INTERVAL, 1, at_random(20_000.0));
        assert!(outcome.messages > 10 * outcome.rounds, "{} in {}", outcome.messages, outcome.rounds);
        assert!(outcome.longest_wait <= INTERVAL + WORK);
    }

    #[test]
    fn nobody_waits_at_a_low_rate_or_without_an_interval() {
        assert!(simulate(INTERVAL, 1, at_random(500.0)).longest_wait <= WORK);
        assert!(simulate(Duration::ZERO, 1, at_random(20_000.0)).longest_wait <= WORK);
    }

    #[test]
    fn clients_who_wait_for_each_reply_keep_their_rate() {
        for (clients, round_trip_micros) in [(1, 50), (8, 200), (32, 1500), (64, 2200)] {
            let messages = |interval| {
                let mut random = fastrand::Rng::with_seed(2);
                let round_trip = Duration::from_micros(round_trip_micros);
                simulate(interval, clients, |_, answered| answered + round_trip.mul_f64(0.5 + random.f64())).messages
            };
            let kept = messages(INTERVAL) as f64 / messages(Duration::ZERO) as f64;
            assert!(kept > 0.98, "{clients} clients keep {kept}");
        }
    }
}
