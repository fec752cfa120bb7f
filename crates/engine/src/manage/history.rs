//! Keeps the last half hour of rates and lag in memory, for charts. Slaves do too, so a failover loses little of it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gantry_access::Right;
use gantry_model::listing::{Point, Subject};
use parking_lot::Mutex;

use super::census;
use super::positions::Positions;
use crate::Result;
use crate::session::Principal;
use crate::stats::{self, Meter};
use crate::task::blocking;

/// The width of the buckets in [`Meter::minute`]. All brokers sample at its multiples, so that their points add up.
const PERIOD_MILLIS: u64 = 10_000;
const POINTS: usize = 180;
/// Topics and consumer groups together. Only those with traffic or lag count, and each takes about 2 KiB.
const MAX_SERIES: usize = 10_000;
/// A round that takes long is followed by a pause this many times as long.
const REST: u32 = 30;

#[derive(Clone, Default)]
pub struct History(Arc<Mutex<Samples>>);

#[derive(Default)]
struct Samples {
    /// When each was taken, and whether this member was the master.
    times: VecDeque<(u64, bool)>,
    /// Each ends with the newest sample, and was zero before its start.
    series: HashMap<Subject, VecDeque<Figures>>,
    /// The last time at which some subject found no room.
    overflowed_at: Option<u64>,
}

/// Each stops at the largest number that fits.
#[derive(Clone, Copy, Default, PartialEq)]
struct Figures {
    stored: u32,
    handed_out: u32,
    lag: u32,
}

impl Figures {
    fn add(&mut self, other: Self) {
        self.stored = self.stored.saturating_add(other.stored);
        self.handed_out = self.handed_out.saturating_add(other.handed_out);
        self.lag = self.lag.saturating_add(other.lag);
    }
}

impl History {
    /// Oldest first.
    pub fn of(&self, principal: &Principal, subject: &Subject) -> Result<Vec<Point>> {
        match subject {
            Subject::Cluster => principal.demand(Right::Admin)?,
            Subject::Topic(topic) => principal.demand(Right::Inspect(topic))?,
            Subject::Group(group) => principal.demand_unless_admin(Right::Join(group))?,
        }
        let mut points = self.0.lock().points(subject);
        if matches!(subject, Subject::Topic(_)) && principal.demand(Right::Admin).is_err() {
            points.iter_mut().for_each(|point| point.lag = None);
        }
        Ok(points)
    }

    pub(crate) async fn sample_forever(self, positions: Positions) {
        loop {
            // Just past the period's end, so that a timer that is a little early still finds the bucket whole.
            tokio::time::sleep(Duration::from_millis(PERIOD_MILLIS - stats::now() % PERIOD_MILLIS + 20)).await;
            let (history, positions, began) = (self.clone(), positions.clone(), Instant::now());
            blocking(move || {
                let (now, is_master) = (stats::now(), positions.role_state.role().is_master());
                // A store that fails says so elsewhere, and the chart gets a gap.
                if let Ok(figures) = measure(&positions, now) {
                    history.0.lock().add(now - now % PERIOD_MILLIS, is_master, figures);
                }
            })
            .await;
            tokio::time::sleep(began.elapsed().min(Duration::from_secs(2)) * REST).await;
        }
    }
}

fn measure(positions: &Positions, now: u64) -> gantry_store::Result<HashMap<Subject, Figures>> {
    let narrow = |number: u64| u32::try_from(number).unwrap_or(u32::MAX);
    let in_period = |meter: &Meter| {
        narrow(meter.minute.last(1, now).tally.messages.saturating_sub(meter.minute.last(0, now).tally.messages))
    };
    let (stats, mut all) = (&positions.stats, HashMap::<Subject, Figures>::new());
    let stored = in_period(&stats.stored().broker.meter);
    // What tools read is left out, or looking at messages would show in the chart.
    let mut whole = Figures { stored, ..Figures::default() };
    for counted in census::take(positions, &positions.log.reader.snapshot())? {
        let name = &counted.config.topic_name;
        let stored = stats.stored().topics.get(&**name).map_or(0, |meter| in_period(meter));
        let mut topic = Figures { stored, ..Figures::default() };
        for reader in counted.readers {
            let handed_out = stats.served().of(name, &reader.group).map_or(0, in_period);
            let lag = narrow(reader.lag.unwrap_or(0));
            (topic.handed_out, topic.lag) = (topic.handed_out.saturating_add(handed_out), topic.lag.max(lag));
            whole.add(Figures { stored: 0, handed_out, lag });
            all.entry(Subject::Group(reader.group)).or_default().add(Figures { stored, handed_out, lag });
        }
        if topic != Figures::default() {
            all.insert(Subject::Topic(name.clone()), topic);
        }
    }
    all.insert(Subject::Cluster, whole);
    Ok(all)
}

impl Samples {
    fn add(&mut self, at: u64, is_master: bool, mut figures: HashMap<Subject, Figures>) {
        // The clock has been set back.
        if self.times.back().is_some_and(|&(last, _)| last >= at) {
            *self = Self::default();
        }
        push(&mut self.times, (at, is_master));
        self.series.retain(|subject, series| {
            push(series, figures.remove(subject).unwrap_or_default());
            series.iter().rev().any(|figures| *figures != Figures::default())
        });
        for (subject, first) in figures.into_iter().filter(|(_, figures)| *figures != Figures::default()) {
            if self.series.len() < MAX_SERIES || subject == Subject::Cluster {
                self.series.insert(subject, [first].into());
            } else {
                self.overflowed_at = Some(at);
            }
        }
    }

    fn points(&self, subject: &Subject) -> Vec<Point> {
        let mut kept = self.series.get(subject).into_iter().flatten().rev().copied();
        let per_second = |count: u32| f64::from(count) * 1000.0 / PERIOD_MILLIS as f64;
        let point = |&(at, is_master): &(u64, bool)| {
            let figures = kept.next().or_else(|| (Some(at) > self.overflowed_at).then(Figures::default))?;
            Some(Point {
                at: at as i64,
                in_per_second: per_second(figures.stored),
                out_per_second: is_master.then(|| per_second(figures.handed_out)),
                lag: Some(figures.lag.into()),
            })
        };
        let mut points: Vec<_> = self.times.iter().rev().map_while(point).collect();
        points.reverse();
        points
    }
}

fn push<T>(series: &mut VecDeque<T>, newest: T) {
    if series.len() == POINTS {
        series.pop_front();
    }
    series.push_back(newest);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lags(lags: impl IntoIterator<Item = (usize, u32)>) -> HashMap<Subject, Figures> {
        lags.into_iter().map(|(number, lag)| (group(number), Figures { lag, ..Figures::default() })).collect()
    }

    fn group(number: usize) -> Subject {
        Subject::Group(number.to_string())
    }

    #[test]
    fn a_quiet_subject_takes_no_room_and_reads_as_zero() {
        let mut samples = Samples::default();
        samples.add(1, false, lags([(0, 0)]));
        samples.add(2, true, lags([(0, 7)]));
        samples.add(3, true, lags([]));
        let seen: Vec<_> = samples.points(&group(0)).iter().map(|it| (it.at, it.out_per_second, it.lag)).collect();
        assert_eq!(seen, [(1, None, Some(0)), (2, Some(0.0), Some(7)), (3, Some(0.0), Some(0))]);
        (4..4 + POINTS as u64).for_each(|at| samples.add(at, true, lags([])));
        assert_eq!((samples.series.len(), samples.points(&group(0)).len()), (0, POINTS));
    }

    #[test]
    fn a_subject_that_found_no_room_is_not_shown_as_zero() {
        let mut samples = Samples::default();
        samples.add(1, true, lags((0..MAX_SERIES).map(|number| (number, 1))));
        samples.add(2, true, lags([(MAX_SERIES, 5)]));
        assert_eq!([0, MAX_SERIES].map(|number| samples.points(&group(number)).len()), [2, 0]);
    }
}
