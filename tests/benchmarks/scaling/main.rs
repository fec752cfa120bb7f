//! Whether a broker's work stays in proportion to the job. Prints each cost at one size and at ten times that.
//!
//! `make bench-scaling ARGS='[--scale DIVISOR] [CASE...]'`

mod broker;
mod catalog;
mod clients;
mod costs;
mod lists;
mod pop;
mod transactions;

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::{Parser, ValueEnum};
use futures::FutureExt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::costs::Costs;

/// For one case at one size, with its setup.
const TIME_LIMIT: Duration = Duration::from_secs(90);

#[derive(Parser)]
struct Options {
    /// All of them, if none is named
    cases: Vec<Case>,
    /// Divides every size, for a quick run
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100))]
    scale: u32,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    Reply,
    Filter,
    Scrape,
    Commit,
    LeaveOneGroup,
    LeaveManyGroups,
    ExpiredTransactions,
    OpenTransactions,
    InFlight,
    Roll,
    Routes,
    Lists,
    Console,
}

impl Case {
    /// The larger size, and what it counts.
    fn size(self) -> (usize, &'static str) {
        match self {
            Self::Reply => (3072, "KiB in a reply to a paused requester"),
            Self::Filter => (3500, "terms in an SQL92 filter"),
            Self::Scrape => (1_000_000, "offsets, during a scrape"),
            Self::Commit => (1_000_000, "offsets, beside one consumer that commits"),
            Self::LeaveOneGroup => (15_000, "clients leave one group"),
            Self::LeaveManyGroups => (15_000, "clients leave a group each"),
            Self::ExpiredTransactions => (50_000, "open transactions whose file has expired"),
            Self::OpenTransactions => (200_000, "open transactions"),
            Self::InFlight => (1_000_000, "messages in flight"),
            Self::Roll => (20_000, "topics with 25 offsets each, at a file roll"),
            Self::Routes => (48_000, "topics with long names"),
            Self::Lists => (10_000, "topics and half as many consumer groups, listed"),
            Self::Console => (10_000, "topics and half as many consumer groups, in the console"),
        }
    }

    async fn run(self, size: usize, scale: u32, costs: &mut Costs) -> Result<()> {
        match self {
            Self::Reply => clients::reply(size, costs).await,
            Self::Filter => clients::filter(size, costs).await,
            Self::Scrape => catalog::scrape(size, costs).await,
            Self::Commit => catalog::commit(size, scale, costs).await,
            Self::LeaveOneGroup => clients::leave(size, 1, costs).await,
            Self::LeaveManyGroups => clients::leave(size, size, costs).await,
            Self::ExpiredTransactions => transactions::expired(size, costs).await,
            Self::OpenTransactions => transactions::open(size, costs).await,
            Self::InFlight => pop::in_flight(size, costs).await,
            Self::Roll => catalog::roll(size, costs).await,
            Self::Routes => catalog::routes(size, costs).await,
            Self::Console => lists::in_console(size, costs).await,
            Self::Lists => lists::all(size, costs).await,
        }
    }

    /// A failure is a result too, so that a build which cannot do the job can be compared with one that can.
    async fn measure(self, size: usize, scale: u32) -> Costs {
        let mut costs = Costs::default();
        let run = AssertUnwindSafe(self.run(size, scale, &mut costs)).catch_unwind();
        let outcome = match tokio::time::timeout(TIME_LIMIT, run).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Err(anyhow!("see the panic above")),
            Err(_) => Err(anyhow!("not done after {TIME_LIMIT:?}")),
        };
        costs.failure = outcome.err();
        costs
    }
}

#[tokio::main]
async fn main() {
    let Options { cases, scale, .. } = Options::parse();
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).expect("cannot raise the limit on files");

    println!("{}", costs::HEADING);
    for case in if cases.is_empty() { Case::value_variants() } else { &cases } {
        let (size, counted) = case.size();
        let large = size / scale as usize;
        let small = large / 10;
        let (first, second) = (case.measure(small, scale).await, case.measure(large, scale).await);
        costs::print(&format!("{small} and {large} {counted}"), &first, &second);
    }
}
