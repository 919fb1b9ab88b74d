//! Keeps a node's data within reach until every node has finalized.
//!
//! Open MPI 5's daemons fetch a remote rank's data only when asked, and one whose ranks have all exited
//! never answers. So each node's first rank stays behind, for a limited time.

use std::time::{Duration, Instant};

use super::barrier::JobBarrier;
use super::connection::Connection;
use super::placement;
use crate::launcher;
use crate::node::backoff::Backoff;
use crate::sys::pmix::types::RANK_WILDCARD;

pub const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub fn wait_for_remote_readers(connection: &Connection, barrier: &JobBarrier, limit: Duration) {
    let Some(neighbours) = connection.node.ranks() else { return };
    if neighbours[0] != connection.job.rank
        || connection.is_one_node()
        || !launcher::open_mpi::is_prrte(launcher::OWN)
    {
        return;
    }
    // Before the first barrier nobody has anything to read.
    if !barrier.has_begun() {
        return;
    }
    let deadline = Instant::now() + limit;
    // Worked out alone, since the node's folder may be gone.
    let Some(layout) = placement::from_hosts(&connection.pmix, connection.job.size) else { return };
    if barrier.node_barrier().is_some() {
        let backoff = Backoff::start();
        while !connection.node.have_all_finalized() && Instant::now() < deadline {
            backoff.sleep();
        }
    }
    let mut first_ranks = layout.first_ranks();
    if first_ranks.len() == connection.job.size as usize {
        // This fence may stay pending, and the barriers of the task's next program list all ranks.
        first_ranks = vec![RANK_WILDCARD];
    }
    let fence = connection.pmix.start_fence(&first_ranks, false);
    fence.wait_for(deadline.saturating_duration_since(Instant::now()));
}
