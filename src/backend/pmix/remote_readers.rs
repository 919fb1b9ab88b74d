//! Keeps a node's data within reach until every node has finalized.
//!
//! Open MPI 5's daemons fetch a remote rank's data only when asked, and one whose ranks have all exited
//! never answers. So each node's first rank stays behind: for a limited time in finalize, and for the rest when the
//! process exits, since another node may be waiting for what it does in between.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::barrier::JobBarrier;
use super::connection::Connection;
use super::placement;
use crate::launcher;
use crate::model::error::Result;
use crate::node::backoff::Backoff;
use crate::sys::exit_hook;
use crate::sys::pmix::PendingFence;
use crate::sys::pmix::types::RANK_WILDCARD;

pub const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub fn close_after_remote_readers(
    connection: &Arc<Connection>,
    barrier: &JobBarrier,
    limit: Duration,
) -> Result<()> {
    let Some(fence) = wait_for_remote_readers(connection, barrier, limit) else { return connection.close() };
    let connection = connection.clone();
    exit_hook::add(move |status| {
        // A failure ends the job, and the launcher must hear of it at once.
        if status == 0 {
            _ = fence.wait();
        }
        _ = connection.close();
    });
    Ok(())
}

/// Returns the fence in which the nodes meet, if it is still pending after `limit`.
fn wait_for_remote_readers(
    connection: &Connection,
    barrier: &JobBarrier,
    limit: Duration,
) -> Option<PendingFence> {
    let neighbours = connection.node.ranks()?;
    if neighbours[0] != connection.job.rank
        || connection.is_one_node()
        || !launcher::open_mpi::is_prrte(launcher::OWN)
    {
        return None;
    }
    // Before the first barrier nobody has anything to read.
    if !barrier.has_begun() {
        return None;
    }
    let deadline = Instant::now() + limit;
    // Worked out alone, since the node's folder may be gone.
    let layout = placement::from_hosts(&connection.pmix, connection.job.size)?;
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
    if fence.wait_for(deadline.saturating_duration_since(Instant::now())).is_some() {
        None
    } else {
        Some(fence)
    }
}
