//! Keeps a node's ranks out of the fence until all of them have arrived.
//!
//! A PMIx server drops a rank that exits from the fence that its neighbours are in, and the fence then
//! reports success on every node. Behind the gate, a fence that some rank never reaches never starts.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::node_dir::NodeDir;
use crate::sys::counter;

/// Set once the ranks are known not to share the counter, as in a container for each.
const ABANDONED: u32 = 1 << 31;

pub struct Gate {
    arrivals: &'static AtomicU32,
    /// For each of `ranks`, the last barrier to which it brought an object.
    signatures: &'static [AtomicU32],
    ranks: Vec<u32>,
    /// This rank's place in `ranks`.
    place: usize,
}

impl Gate {
    pub fn open(node_dir: &NodeDir, ranks: &[u32], me: u32) -> Option<Self> {
        let place = ranks.iter().position(|&rank| rank == me)?;
        let counters = node_dir.open("arrivals").and_then(|file| counter::map(&file, 1 + ranks.len()));
        let counters = counters.inspect_err(|error| log::info!("{}", node_dir.failure(error))).ok()?;
        Some(Self { arrivals: &counters[0], signatures: &counters[1..], ranks: ranks.to_vec(), place })
    }

    pub fn is_shared(&self) -> bool {
        self.arrivals.load(Ordering::SeqCst) < ABANDONED
    }

    pub fn ranks(&self) -> &[u32] {
        &self.ranks
    }

    pub fn leader(&self) -> u32 {
        self.ranks[0]
    }

    pub fn sign_roll(&self, barrier: u32) {
        self.signatures[self.place].store(barrier, Ordering::SeqCst);
    }

    /// The ranks that signed for `barrier`. Complete once the gate is passed, and until the fence.
    pub fn roll(&self, barrier: u32) -> impl Iterator<Item = u32> {
        let signed = self.signatures.iter().map(move |signature| signature.load(Ordering::SeqCst) == barrier);
        self.ranks.iter().zip(signed).filter_map(|(&rank, signed)| signed.then_some(rank))
    }

    /// Returns when every neighbour has reached barrier `number`. While it waits it calls `check_launcher`,
    /// first after `patience`.
    pub fn pass(
        &self,
        number: u32,
        mut patience: Duration,
        check_launcher: impl Fn() -> Result<()>,
        launcher_saw_all: impl Fn() -> bool,
    ) -> Result<()> {
        let all = number.checked_mul(self.ranks.len() as u32).filter(|&all| all < ABANDONED);
        let all =
            all.ok_or_else(|| Error::failed("this node's ranks pass the limit of 2^31 barrier calls"))?;
        let mut seen = self.arrivals.fetch_add(1, Ordering::SeqCst) + 1;
        if seen == all {
            counter::wake_all(self.arrivals);
        }
        // Once one barrier has been passed, the counter is known to be shared.
        let in_doubt = seen == 1;
        let is_short = || self.arrivals.load(Ordering::SeqCst) < all;
        let mut since = Instant::now();
        while seen < all {
            counter::sleep(self.arrivals, seen, patience.saturating_sub(since.elapsed()));
            if since.elapsed() >= patience && is_short() {
                check_launcher()?;
                if in_doubt && launcher_saw_all() && is_short() {
                    log::info!("this node's ranks share no folder, so a barrier may miss a rank that exits");
                    self.arrivals.fetch_or(ABANDONED, Ordering::SeqCst);
                    counter::wake_all(self.arrivals);
                }
                (patience, since) = ((patience * 2).min(Duration::from_secs(8)), Instant::now());
            }
            seen = self.arrivals.load(Ordering::SeqCst);
        }
        Ok(())
    }
}
