//! Keeps a node's ranks out of the fence until all of them have arrived.
//!
//! A PMIx server drops a rank that exits from the fence that its neighbours are in, and the fence then
//! reports success on every node. Behind the gate, a fence that some rank never reaches never starts.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::node_dir::NodeDir;
use crate::sys::counter::SharedCounter;

/// Set once the ranks are known not to share the counter, as in a container for each.
const ABANDONED: u32 = 1 << 31;

pub struct Gate {
    arrivals: SharedCounter,
    neighbours: u32,
}

impl Gate {
    pub fn open(node_dir: &NodeDir, name: &str, neighbours: usize) -> Option<Self> {
        let arrivals = node_dir.open(name).and_then(|file| SharedCounter::map(&file));
        let arrivals = arrivals.inspect_err(|error| log::info!("{}", node_dir.failure(error))).ok()?;
        Some(Self { arrivals, neighbours: neighbours as u32 })
    }

    pub fn is_shared(&self) -> bool {
        self.arrivals.0.load(Ordering::SeqCst) < ABANDONED
    }

    /// Lets every neighbour through, now and from now on.
    fn abandon(&self) {
        self.arrivals.0.fetch_or(ABANDONED, Ordering::SeqCst);
        self.arrivals.wake_all();
    }

    /// Returns when every neighbour has reached barrier `number`, or when the launcher is gone.
    pub fn pass(
        &self,
        number: u32,
        launcher_is_gone: impl Fn() -> bool,
        launcher_saw_all: impl Fn() -> bool,
    ) {
        let Some(all) = number.checked_mul(self.neighbours).filter(|&all| all < ABANDONED) else { return };
        let counter = self.arrivals.0;
        let mut seen = counter.fetch_add(1, Ordering::SeqCst) + 1;
        if seen == all {
            return self.arrivals.wake_all();
        }
        // Once one barrier has been passed, the counter is known to be shared.
        let in_doubt = seen == 1;
        let is_short = || counter.load(Ordering::SeqCst) < all;
        let (mut patience, mut since) = (Duration::from_secs(1), Instant::now());
        while seen < all {
            self.arrivals.sleep(seen, patience.saturating_sub(since.elapsed()));
            if since.elapsed() >= patience && is_short() {
                if launcher_is_gone() {
                    return;
                }
                if in_doubt && launcher_saw_all() && is_short() {
                    log::info!("this node's ranks share no folder, so a barrier may miss a rank that exits");
                    return self.abandon();
                }
                (patience, since) = ((patience * 2).min(Duration::from_secs(8)), Instant::now());
            }
            seen = counter.load(Ordering::SeqCst);
        }
    }
}
