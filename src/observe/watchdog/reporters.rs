//! Chooses the few ranks that report a stall, without any exchange between them.

use crate::launcher::{self, Place};
use crate::sys::name_lock::NameLock;

/// How many ranks may report at first.
const REPORTERS: u32 = 8;

/// The ranks in the order in which they get to report. Reversing the bits spreads the first few over the
/// whole job, and so over many nodes.
pub fn reporting_order(size: u32) -> impl Iterator<Item = u32> {
    let bits = u64::from(size).next_power_of_two().trailing_zeros();
    (0..1u64 << bits).map(move |index| rank_at(index as u32, bits)).filter(move |&rank| rank < size)
}

fn rank_at(index: u32, bits: u32) -> u32 {
    if bits == 0 {
        return 0;
    }
    let reversed = index.reverse_bits() >> (32 - bits);
    // The plain reversal would pick only even ranks, which a cyclic layout puts on half of the nodes.
    if bits >= 6 { reversed ^ (index % REPORTERS) } else { reversed }
}

/// This rank's place in the [`reporting_order`].
#[derive(Clone, Copy)]
pub struct Priority {
    /// How many ranks come before this one.
    pub position: u32,
    pub size: u32,
}

impl Priority {
    pub fn of(place: Place) -> Self {
        let Some(size) = place.size else { return Self { position: place.rank, size: u32::MAX } };
        let position = reporting_order(size).position(|rank| rank == place.rank).unwrap_or(0);
        Self { position: position as u32, size }
    }

    /// The first round in which this rank may report. Each round admits eight times as many.
    pub fn first_round(self) -> u32 {
        self.position.max(1).ilog(REPORTERS)
    }

    /// Whether it is this rank's turn, where the job takes turns eight ranks at a time.
    pub fn has_turn(self, round: u32) -> bool {
        let turns = self.size.div_ceil(REPORTERS).max(1);
        round % turns == self.position / REPORTERS
    }
}

/// Held by the one rank of a node that reports on something.
pub struct ReportLock {
    _lock: NameLock,
}

impl ReportLock {
    pub fn take(host: &str, subject: &str) -> Option<Self> {
        let name = format!("{:?} {} {host} {subject}", launcher::launch_name(), launcher::launch_token());
        Some(Self { _lock: NameLock::take(&name).ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rank_has_one_place_in_the_order() {
        for size in [1, 2, 7, 63, 64, 65, 1000] {
            let mut ranks: Vec<u32> = reporting_order(size).collect();
            assert_eq!(ranks[0], 0);
            ranks.sort_unstable();
            assert_eq!(ranks, (0..size).collect::<Vec<_>>());
        }
    }

    #[test]
    fn the_first_reporters_are_on_different_nodes_in_block_and_cyclic_layouts() {
        let nodes = |node_of: fn(u32) -> u32| {
            reporting_order(256).take(8).map(node_of).collect::<std::collections::HashSet<_>>().len()
        };
        assert_eq!((nodes(|rank| rank / 16), nodes(|rank| rank % 16)), (8, 8));
    }
}
