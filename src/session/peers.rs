//! The rest of the job, as the watchdog and `pmishim run` need it: who is where, and how to end it all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::backend::Backend;
use crate::model::ranks::RankSet;
use crate::model::text::counted;
use crate::node::Node;
use crate::observe::identity::Identity;
use crate::observe::watchdog::Peers;
use crate::sys;

const HOSTS_SHOWN: usize = 12;
const RANGES_SHOWN: usize = 12;

/// Needs none of the session's locks, so it works while other threads are stuck in calls.
pub struct JobHandle {
    backend: Arc<dyn Backend>,
    node: Arc<Node>,
    identity: Arc<Identity>,
}

#[derive(Default)]
struct NodeRanks {
    count: usize,
    named: Vec<u32>,
}

impl JobHandle {
    pub fn new(backend: Arc<dyn Backend>, node: Arc<Node>, identity: Arc<Identity>) -> Self {
        Self { backend, node, identity }
    }

    /// Whether one of a few other ranks turns up in `barrier` within some seconds. Only PMIx can tell.
    pub fn is_awaited_in(&self, barrier: u32) -> bool {
        const PATIENCE: Duration = Duration::from_secs(2);
        let job = self.backend.job();
        let others = [1, job.size / 2, job.size - 1].map(|distance| (job.rank + distance) % job.size);
        let start = Instant::now();
        while let Some(arrived) = self.backend.arrived(barrier, &others) {
            if !arrived.is_empty() || start.elapsed() > PATIENCE {
                return !arrived.is_empty();
            }
            std::thread::sleep(PATIENCE / 20);
        }
        false
    }

    fn describe(&self, node: &NodeRanks) -> String {
        let host = self.backend.host_of(node.named[0]).unwrap_or_else(|| "an unknown host".to_owned());
        let whole = if node.named.len() == node.count { " (the whole node)" } else { "" };
        format!("{} on {host}{whole}", abbreviated(&node.named))
    }
}

fn abbreviated(ranks: &[u32]) -> String {
    ranks.iter().copied().collect::<RankSet>().abbreviated(RANGES_SHOWN)
}

impl Peers for JobHandle {
    fn arrived(&self, number: u32, ranks: &[u32]) -> Option<Vec<u32>> {
        self.backend.arrived(number, ranks)
    }

    fn locate(&self, ranks: &[u32]) -> String {
        let Ok(Some(layout)) = self.backend.layout() else { return abbreviated(ranks) };
        let mut by_number: BTreeMap<u32, NodeRanks> = BTreeMap::new();
        for (rank, number) in layout.node_of_each_rank().enumerate() {
            let node = by_number.entry(number).or_default();
            node.count += 1;
            if ranks.binary_search(&(rank as u32)).is_ok() {
                node.named.push(rank as u32);
            }
        }
        let mut nodes: Vec<NodeRanks> =
            by_number.into_values().filter(|node| !node.named.is_empty()).collect();
        nodes.sort_unstable_by_key(|node| node.named[0]);

        let (shown, rest) = nodes.split_at(nodes.len().min(HOSTS_SHOWN));
        let mut places: Vec<String> = shown.iter().map(|node| self.describe(node)).collect();
        if !rest.is_empty() {
            let more: usize = rest.iter().map(|node| node.named.len()).sum();
            places.push(format!(
                "and {} on {}",
                counted(more, "more rank"),
                counted(rest.len(), "other node")
            ));
        }
        places.join(", ")
    }

    fn end(&self, code: i32, message: &[u8]) -> ! {
        self.node.discard();
        self.identity.stderr.drain();
        sys::process::force_exit_code(code);
        let backend = self.backend.clone();
        let owned_message = message.to_vec();
        if sys::thread::within(Duration::from_secs(5), move || backend.abort(code, &owned_message)).is_err() {
            self.backend.abort(code, message);
        }
        sys::process::exit_now(code)
    }
}
