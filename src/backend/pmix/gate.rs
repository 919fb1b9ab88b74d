//! Keeps a node's ranks out of the fence until all of them have arrived.
//!
//! A PMIx server drops a rank that exits from the fence that its neighbours are in, and the fence then
//! reports success on every node. Behind the gate, a fence that some rank never reaches never starts.

use std::sync::atomic::Ordering;
use std::time::Duration;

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

    /// Returns when every neighbour has reached barrier `number`. `launcher_saw_all` asks the launcher.
    pub fn pass(&self, number: u32, launcher_saw_all: impl Fn() -> bool) {
        let Some(all) = number.checked_mul(self.neighbours).filter(|&all| all < ABANDONED) else { return };
        let counter = self.arrivals.0;
        let mut seen = counter.fetch_add(1, Ordering::SeqCst) + 1;
        if seen == all {
            return self.arrivals.wake_all();
        }
        // Once one barrier has been passed, the counter is known to be shared.
        let (in_doubt, mut patience) = (seen == 1, Duration::from_secs(1));
        while seen < all {
            let start = std::time::Instant::now();
            self.arrivals.sleep(seen, if in_doubt { patience } else { Duration::MAX / 4 });
            if in_doubt && start.elapsed() >= patience {
                patience = (patience * 2).min(Duration::from_secs(30));
                if counter.load(Ordering::SeqCst) < all
                    && launcher_saw_all()
                    && counter.load(Ordering::SeqCst) < all
                {
                    log::info!(
                        "this node's ranks share no folder, so a rank that exits early may go unnoticed in \
                         a barrier"
                    );
                    counter.fetch_or(ABANDONED, Ordering::SeqCst);
                    self.arrivals.wake_all();
                }
            }
            seen = counter.load(Ordering::SeqCst);
        }
    }
}
