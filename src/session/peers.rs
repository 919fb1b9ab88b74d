//! Where the rest of the job is, for the watchdog and for `pmishim run`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::backend::{Backend, Job};
use crate::model::ranks::RankSet;
use crate::model::text::counted;
use crate::observe::watchdog;

const PATIENCE: Duration = Duration::from_secs(2);
const HOSTS_SHOWN: usize = 12;
const RANGES_SHOWN: usize = 12;

impl super::Session {
    /// Whether one of a few other ranks turns up in the next barrier within some seconds. Only PMIx can tell.
    pub fn is_awaited(&self) -> bool {
        let Job { rank, size, .. } = self.job;
        let others: Vec<u32> = [1, size / 2, size - 1].map(|distance| (rank + distance) % size).into();
        let arrived = || self.chosen.backend.clone().arrived(self.kvs.barriers_started() + 1, &others);
        let start = Instant::now();
        loop {
            match arrived() {
                Some(ranks) if !ranks.is_empty() => return true,
                Some(_) if start.elapsed() < PATIENCE => std::thread::sleep(PATIENCE / 20),
                _ => return false,
            }
        }
    }
}

pub struct Peers(pub Arc<dyn Backend>);

impl watchdog::Peers for Peers {
    fn arrived(&self, number: u32, ranks: &[u32]) -> Option<Vec<u32>> {
        self.0.clone().arrived(number, ranks)
    }

    fn locate(&self, ranks: &[u32]) -> String {
        let Ok(Some(layout)) = self.0.layout() else {
            return RankSet::from_iter(ranks.iter().copied()).abbreviated(RANGES_SHOWN);
        };
        // For each node, how many ranks it has and which of them are among `ranks`.
        let mut nodes: HashMap<u32, (usize, Vec<u32>)> = HashMap::new();
        for (rank, node) in (0..).zip(layout.node_of_each_rank()) {
            let (count, named) = nodes.entry(node).or_default();
            *count += 1;
            named.extend(ranks.binary_search(&rank).map(|_| rank));
        }
        let mut nodes: Vec<_> = nodes.into_values().filter(|(_, named)| !named.is_empty()).collect();
        nodes.sort_unstable_by_key(|(_, named)| named[0]);
        let (shown, rest) = nodes.split_at(nodes.len().min(HOSTS_SHOWN));
        let describe = |(count, named): &(usize, Vec<u32>)| {
            let host = self.0.host_of(named[0]).unwrap_or_else(|| "an unknown host".to_owned());
            let whole = if named.len() == *count { " (the whole node)" } else { "" };
            format!(
                "{} on {host}{whole}",
                RankSet::from_iter(named.iter().copied()).abbreviated(RANGES_SHOWN)
            )
        };
        let more: usize = rest.iter().map(|(_, named)| named.len()).sum();
        let more = (more > 0)
            .then(|| format!("and {} on {}", counted(more, "more rank"), counted(rest.len(), "other node")));
        shown.iter().map(describe).chain(more).collect::<Vec<_>>().join(", ")
    }

    fn end(&self, code: i32, message: &[u8]) -> ! {
        super::lifecycle::end_job(self.0.clone(), code, message)
    }
}
