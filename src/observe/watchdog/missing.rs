//! Asks the launcher which ranks have not reached a barrier.

use std::time::{Duration, Instant};

use super::reporters::{self, Priority};
use super::wait::{Peers, Wait};

/// The longest search, and how many ranks it asks about at once.
const SEARCH_LIMIT: Duration = Duration::from_secs(20);
const SEARCH_BATCH: usize = 4096;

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

    /// Says which of the sorted `unseen` ranks are missing, and takes those that have arrived out of them.
    pub fn describe_missing(&self, unseen: &mut Vec<u32>) -> Option<String> {
        let start = Instant::now();
        let mut missing = Vec::new();
        let mut asked = 0;
        for batch in unseen.chunks(SEARCH_BATCH) {
            if start.elapsed() > SEARCH_LIMIT {
                break;
            }
            let mut arrived = self.job.arrived(self.barrier, batch)?;
            arrived.sort_unstable();
            missing.extend(batch.iter().filter(|rank| arrived.binary_search(rank).is_err()));
            asked += batch.len();
        }
        let unasked = match unseen.get(asked) {
            Some(rank) => format!(" (ranks from {rank} on were not checked)"),
            None => String::new(),
        };
        *unseen = [&missing, &unseen[asked..]].concat();
        if missing.is_empty() {
            return Some(format!(
                "no rank is missing{unasked}. The launcher's exchange is slow or stuck: check its daemons and \
                 the network"
            ));
        }
        Some(format!(
            "missing ranks: {}{unasked}\nthey are slow to start, have exited, or skipped this barrier. Check \
             those hosts; PMISHIM_TRACE_DIR and `pmishim report` show each rank's last call",
            self.job.locate(&missing)
        ))
    }
}
