//! Chooses the few ranks that report a stall, without any exchange between them.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::model::text;
use crate::observe::identity;
use crate::settings::launcher;
use crate::sys;

const SPEAKERS: u32 = 8;

/// The ranks in order of seniority. Reversing the bits spreads the first few over the whole job, and so
/// over many nodes.
pub fn by_seniority(size: u32) -> impl Iterator<Item = u32> {
    let span = u64::from(size).next_power_of_two();
    let reversed =
        move |index: u64| index.reverse_bits().checked_shr(64 - span.trailing_zeros()).unwrap_or(0);
    // The plain reversal would pick only even ranks, which a cyclic layout puts on half of the nodes.
    let mixed = move |index: u64| reversed(index) ^ (index % SPEAKERS as u64 * u64::from(span >= 64));
    (0..span).map(mixed).filter(move |&rank| rank < size.into()).map(|rank| rank as u32)
}

#[derive(Clone, Copy)]
pub struct Seniority {
    /// How many ranks are senior to this one.
    pub position: u32,
    pub size: u32,
}

impl Seniority {
    pub fn of_this_rank() -> Self {
        let (rank, size) = identity::rank_and_size();
        match size {
            Some(size) => {
                Self { position: by_seniority(size).take_while(|&other| other != rank).count() as u32, size }
            }
            None => Self { position: rank, size: u32::MAX },
        }
    }

    /// The first round in which this rank may speak. Each round admits eight times as many.
    pub fn tier(self) -> u32 {
        self.position.max(1).ilog(SPEAKERS)
    }

    /// Whether it is this rank's turn, where the job takes turns eight ranks at a time.
    pub fn has_turn(self, round: u32) -> bool {
        round % self.size.div_ceil(SPEAKERS).max(1) == self.position / SPEAKERS
    }
}

/// Held by the one rank of a node that speaks about something. The kernel frees it with the process.
pub struct Floor(#[expect(dead_code, reason = "held for its address")] Option<UnixDatagram>);

impl Floor {
    pub fn take(subject: &str) -> Option<Self> {
        let launch = format!(
            "{:?} {} {} {subject}",
            launcher::launch_name(),
            launcher::launch_token(),
            identity::host()
        );
        let name = format!("pmishim-{}-{}", sys::process::user_id(), text::short_hash(launch.as_bytes()));
        match SocketAddr::from_abstract_name(name).and_then(|address| UnixDatagram::bind_addr(&address)) {
            Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => None,
            bound => Some(Self(bound.ok())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rank_has_one_place_in_the_order() {
        for size in [1, 2, 7, 63, 64, 65, 1000] {
            let mut ranks: Vec<u32> = by_seniority(size).collect();
            assert_eq!(ranks[0], 0);
            ranks.sort_unstable();
            assert_eq!(ranks, (0..size).collect::<Vec<_>>());
        }
    }

    #[test]
    fn the_first_speakers_are_on_different_nodes_in_block_and_cyclic_layouts() {
        let nodes = |node_of: fn(u32) -> u32| {
            by_seniority(256).take(8).map(node_of).collect::<std::collections::HashSet<_>>().len()
        };
        assert_eq!((nodes(|rank| rank / 16), nodes(|rank| rank % 16)), (8, 8));
    }
}
