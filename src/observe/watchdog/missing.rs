//! Asks the launcher which ranks have not reached a barrier.

use std::time::{Duration, Instant};

use super::reporters::{self, Priority};
use super::wait::{Peers, Wait};
use crate::observe::late::hosts;

/// The longest search, and how many ranks it asks about at once.
const SEARCH_LIMIT: Duration = Duration::from_secs(20);
const SEARCH_BATCH: usize = 4096;

pub const LAUNCHER_IS_STUCK: &str =
    "The launcher's exchange is slow or stuck: check its daemons and the network";

/// A barrier about which the launcher can be asked.
pub struct Inquiry<'a> {
    job: &'a dyn Peers,
    barrier: u32,
}

impl<'a> Inquiry<'a> {
    pub fn about(wait: &'a Wait) -> Option<Self> {
        let job = wait.job.as_deref()?;
        let barrier = wait.barrier()?;
        job.arrived(barrier, &[])?;
        Some(Self { job, barrier })
    }

    /// Whether a rank that comes before this one in the reporting order has arrived.
    pub fn has_earlier_reporter(&self, priority: Priority) -> bool {
        let earlier: Vec<u32> =
            reporters::reporting_order(priority.size).take(priority.position as usize).collect();
        // Nearly always one of the first few has arrived, and the rest need not be asked.
        let (first, rest) = earlier.split_at(earlier.len().min(8));
        self.has_any_arrived(first) || rest.chunks(SEARCH_BATCH).any(|batch| self.has_any_arrived(batch))
    }

    fn has_any_arrived(&self, ranks: &[u32]) -> bool {
        self.job.arrived(self.barrier, ranks).is_some_and(|arrived| !arrived.is_empty())
    }

    /// Takes the ranks that have arrived out of the sorted `unseen`.
    fn ask(&self, unseen: &mut Vec<u32>) -> Option<Missing> {
        let start = Instant::now();
        let mut ranks = Vec::new();
        let mut asked = 0;
        for batch in unseen.chunks(SEARCH_BATCH) {
            if start.elapsed() > SEARCH_LIMIT {
                break;
            }
            let mut arrived = self.job.arrived(self.barrier, batch)?;
            arrived.sort_unstable();
            ranks.extend(batch.iter().filter(|rank| arrived.binary_search(rank).is_err()));
            asked += batch.len();
        }
        let first_unasked = unseen.get(asked).copied();
        *unseen = [&ranks, &unseen[asked..]].concat();
        Some(Missing { ranks, first_unasked })
    }

    #[cfg(feature = "command")]
    pub fn drop_arrived(&self, unseen: &mut Vec<u32>) {
        self.ask(unseen);
    }

    /// Which of the sorted `unseen` ranks are to blame. Takes those that have arrived out of them.
    pub fn find_missing(&self, unseen: &mut Vec<u32>) -> Option<Missing> {
        let mut missing = self.ask(unseen)?;
        if self.barrier == 1 && !missing.ranks.is_empty() {
            let mut held = self.job.held(&missing.ranks[..missing.ranks.len().min(SEARCH_BATCH)]);
            held.sort_unstable();
            if held.len() == missing.ranks.len() {
                // Those who held them up have come. If they do not follow now, they are late themselves.
                return self.ask(unseen);
            }
            missing.ranks.retain(|rank| held.binary_search(rank).is_err());
        }
        Some(missing)
    }

    pub fn describe(&self, missing: &Missing, is_only_node: bool) -> String {
        let unasked = match missing.first_unasked {
            Some(rank) => format!(" (ranks from {rank} on were not checked)"),
            None => String::new(),
        };
        if !missing.ranks.is_empty() {
            return format!(
                "missing ranks: {}{unasked}\nthey are slow to start, have exited, or skipped this barrier. A \
                 node that also has waiting ranks says which; `{}` shows each node's ranks",
                self.job.locate(&missing.ranks),
                hosts::status_command()
            );
        }
        if is_only_node {
            return format!("no rank is missing{unasked}. {LAUNCHER_IS_STUCK}");
        }
        format!(
            "every rank has reached it{unasked}. If one has been stopped or killed inside it, its node says \
             so. If none does, the launcher's daemons or the network are slow or stuck"
        )
    }
}

pub struct Missing {
    /// In order.
    ranks: Vec<u32>,
    first_unasked: Option<u32>,
}

impl Missing {
    /// `others` are sorted.
    pub fn is_within(&self, others: &[u32]) -> bool {
        self.first_unasked.is_none() && self.ranks.iter().all(|rank| others.binary_search(rank).is_ok())
    }
}
