//! Keeps a node's ranks out of the fence until all of them have arrived.
//!
//! A PMIx server drops a rank that exits from the fence that its neighbours are in, and the fence then
//! reports success on every node. Behind the gate, a fence that some rank never reaches never starts.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use crate::model::error::{Error, Result};
use crate::model::record;
use crate::node::folder::NodeDir;
use crate::sys::counter;

/// Set once the ranks are known not to share the counter, as in a container for each.
const ABANDONED: u32 = 1 << 31;
const TRAY_WORDS: usize = 256;
const TRAY_BYTES: usize = 4 * (TRAY_WORDS - 1);

pub struct Gate {
    arrivals: &'static AtomicU32,
    /// The last barrier whose roll the leader has committed.
    rolled: &'static AtomicU32,
    /// A tray for each of `ranks`: the length of its object, and the object if it fits.
    trays: &'static [[AtomicU32; TRAY_WORDS]],
    ranks: Vec<u32>,
    /// This rank's place in `ranks`.
    place: usize,
}

impl Gate {
    pub fn open(node_dir: &NodeDir, ranks: &[u32], me: u32) -> Option<Self> {
        let place = ranks.iter().position(|&rank| rank == me)?;
        let counters =
            node_dir.open("arrivals").and_then(|file| counter::map(&file, 2 + ranks.len() * TRAY_WORDS));
        let counters = counters.inspect_err(|error| log::info!("{}", node_dir.failure(error))).ok()?;
        Some(Self {
            arrivals: &counters[0],
            rolled: &counters[1],
            trays: counters[2..].as_chunks().0,
            ranks: ranks.to_vec(),
            place,
        })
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

    /// Leaves `object` for the leader's roll, and says whether it fitted. Passing the gate publishes it.
    pub fn hand_in(&self, object: &[u8]) -> bool {
        let ([length, words @ ..], fits) = (&self.trays[self.place], object.len() <= TRAY_BYTES);
        length.store(object.len() as u32, Ordering::Relaxed);
        for (word, chunk) in words.iter().zip(object.chunks(4)).filter(|_| fits) {
            let mut bytes = [0; 4];
            bytes[..chunk.len()].copy_from_slice(chunk);
            word.store(u32::from_ne_bytes(bytes), Ordering::Relaxed);
        }
        fits
    }

    /// What the node's ranks handed in. Whole once the gate is passed, and until the fence.
    pub fn roll(&self) -> Result<Vec<u8>> {
        let mut roll = Vec::new();
        for (rank, [length, words @ ..]) in self.ranks.iter().zip(self.trays) {
            let bytes = words.iter().flat_map(|word| word.load(Ordering::Relaxed).to_ne_bytes());
            let object: Vec<u8> = match length.load(Ordering::Relaxed) as usize {
                0 => continue,
                length @ ..=TRAY_BYTES => bytes.take(length).collect(),
                _ => Vec::new(),
            };
            record::append(&mut roll, &rank.to_le_bytes(), &object)?;
        }
        Ok(roll)
    }

    pub fn announce_roll(&self, barrier: u32) {
        self.rolled.store(barrier, Ordering::SeqCst);
        counter::wake_all(self.rolled);
    }

    pub fn await_roll(
        &self,
        barrier: u32,
        patience: Duration,
        check_launcher: impl Fn() -> Result<()>,
    ) -> Result<()> {
        wait_until(self.rolled, barrier, patience, &check_launcher)
    }

    /// Returns when every neighbour has reached barrier `number`.
    pub fn pass(
        &self,
        number: u32,
        patience: Duration,
        check_launcher: impl Fn() -> Result<()>,
        launcher_saw_all: impl Fn() -> bool,
    ) -> Result<()> {
        let all = number.checked_mul(self.ranks.len() as u32).filter(|&all| all < ABANDONED);
        let all =
            all.ok_or_else(|| Error::failed("this node's ranks pass the limit of 2^31 barrier calls"))?;
        let arrived = self.arrivals.fetch_add(1, Ordering::SeqCst) + 1;
        if arrived == all {
            counter::wake_all(self.arrivals);
        }
        wait_until(self.arrivals, all, patience, &|| {
            check_launcher()?;
            // Once one barrier has been passed, the counter is known to be shared.
            if arrived == 1 && launcher_saw_all() && self.arrivals.load(Ordering::SeqCst) < all {
                log::info!("this node's ranks share no folder, so a barrier may miss a rank that exits");
                self.arrivals.fetch_or(ABANDONED, Ordering::SeqCst);
                counter::wake_all(self.arrivals);
            }
            Ok(())
        })
    }
}

/// Waits for `count` to reach `goal`. Calls `when_slow` after `patience`, and then at growing intervals.
fn wait_until(
    count: &AtomicU32,
    goal: u32,
    mut patience: Duration,
    when_slow: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let mut since = Instant::now();
    while let Some(seen) = Some(count.load(Ordering::SeqCst)).filter(|&seen| seen < goal) {
        if since.elapsed() >= patience {
            when_slow()?;
            (patience, since) = ((patience * 2).min(Duration::from_secs(8)), Instant::now());
        }
        counter::sleep(count, seen, patience.saturating_sub(since.elapsed()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_roll_holds_objects_that_fit_and_names_those_that_do_not() {
        let parent = tempfile::tempdir().unwrap();
        let (folder, ranks) = (NodeDir::at(parent.path().join("job")), [2, 3, 5, 7]);
        let gates = ranks.map(|rank| Gate::open(&folder, &ranks, rank).unwrap());
        gates.iter().for_each(|gate| assert!(gate.hand_in(b"from the barrier before")));
        let objects: [&[u8]; 4] = [b"", b"odd", &[7; TRAY_BYTES], &[7; TRAY_BYTES + 1]];
        let fitted: Vec<bool> =
            gates.iter().zip(objects).map(|(gate, object)| gate.hand_in(object)).collect();
        assert_eq!(fitted, [true, true, true, false]);
        let roll = gates[0].roll().unwrap();
        let records: Vec<_> =
            record::read(&roll).map(Result::unwrap).map(|(rank, object)| (rank[0], object)).collect();
        assert_eq!(records, [(3, objects[1]), (5, objects[2]), (7, b"")]);
    }
}
