//! The faults. They overlap freely: none destroys a disk, so nothing acknowledged may be lost whatever their order.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use gantry_harness::{Cluster, Signal, signal};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::GROUP;
use crate::load::Load;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillMaster,
    KillAnyMember,
    FreezeMaster,
    FreezeAnyMember,
    TerminateMaster,
    Switchover,
    /// `gantry up` itself: the controller and the group's address.
    FreezeController,
    KillEverything,
}

/// Shuffled and dealt to the end, so that a short run meets most kinds too.
const DECK: [Fault; 12] = [
    Fault::KillMaster,
    Fault::KillMaster,
    Fault::KillAnyMember,
    Fault::KillAnyMember,
    Fault::FreezeMaster,
    Fault::FreezeMaster,
    Fault::FreezeAnyMember,
    Fault::TerminateMaster,
    Fault::Switchover,
    Fault::Switchover,
    Fault::FreezeController,
    Fault::KillEverything,
];

pub struct Faults {
    random: Rng,
    members: Vec<String>,
    deck: Vec<Fault>,
    thaws: JoinSet<()>,
    injected: BTreeMap<Fault, usize>,
}

impl Faults {
    pub fn new(seed: u64, members: Vec<String>) -> Self {
        Self { random: Rng::with_seed(seed), members, deck: vec![], thaws: JoinSet::new(), injected: BTreeMap::new() }
    }

    pub async fn inject_one(&mut self, cluster: &mut Cluster) {
        if self.deck.is_empty() {
            self.deck = DECK.to_vec();
            self.random.shuffle(&mut self.deck);
        }
        let fault = self.deck.pop().expect("the deck was just filled");
        let anyone = self.members[self.random.usize(..self.members.len())].clone();
        // Both shorter and longer than the second after which silence counts as loss.
        let frozen_for = Duration::from_millis(self.random.u64(200..2500));

        let status = timeout(Duration::from_millis(500), cluster.status()).await;
        let master = status.ok().and_then(Result::ok).and_then(|mut status| status.groups.pop()?.master);
        let master = master.unwrap_or_else(|| anyone.clone());
        *self.injected.entry(fault).or_default() += 1;
        match fault {
            Fault::KillMaster => cluster.kill(&master).await,
            Fault::KillAnyMember => cluster.kill(&anyone).await,
            Fault::FreezeMaster => self.freeze(cluster, &master, frozen_for).await,
            Fault::FreezeAnyMember => self.freeze(cluster, &anyone, frozen_for).await,
            Fault::TerminateMaster => drop(cluster.signal(&master, Signal::TERM).await),
            // It may well be declined, or be overtaken by the next fault.
            Fault::Switchover => drop(timeout(frozen_for, cluster.run(&["switchover", GROUP])).await),
            Fault::FreezeController => {
                cluster.process().signal(Signal::STOP);
                sleep(frozen_for).await;
                cluster.process().signal(Signal::CONT);
            }
            Fault::KillEverything => {
                cluster.crash().await;
                cluster.restart();
            }
        }
    }

    /// Half of the faults follow on the heels of the last. The others wait until sends get through again.
    pub async fn pause(&mut self, load: &Load) {
        if self.random.bool() {
            sleep(Duration::from_millis(self.random.u64(..700))).await;
        } else {
            load.wait_for_progress().await;
            sleep(Duration::from_millis(self.random.u64(200..1500))).await;
        }
    }

    async fn freeze(&mut self, cluster: &Cluster, member: &str, duration: Duration) {
        let pid = cluster.signal(member, Signal::STOP).await;
        while self.thaws.try_join_next().is_some() {}
        self.thaws.spawn(async move {
            sleep(duration).await;
            signal(pid, Signal::CONT);
        });
    }

    /// Waits until no member is frozen.
    pub async fn end(&mut self) {
        while self.thaws.join_next().await.is_some() {}
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} faults {:?}", self.injected.values().sum::<usize>(), self.injected)
    }
}
