//! Keeps a node's data within reach until every node has finalized.
//!
//! Open MPI 5's daemons fetch a remote rank's data only when asked, and one whose ranks have all exited
//! never answers. So each node's first rank stays behind, for a limited time.

use std::time::{Duration, Instant};

use super::client::Client;
use super::gate::Gate;
use super::placement;
use crate::node::folder::Backoff;
use crate::settings as config;
use crate::settings::launcher;

const LONGEST: Duration = Duration::from_secs(10);

impl Client {
    pub(super) fn linger(&self) {
        let Some(neighbours) = self.neighbours.as_deref() else { return };
        // The gate is set up by the first barrier, before which nobody has anything to read.
        let Some(gate) = self.gate.get() else { return };
        let is_keeper = neighbours[0] == self.job.rank && !self.is_one_node();
        if !is_keeper || launcher::variable("PRTE_LAUNCHED").is_none() {
            return;
        }
        let deadline = Instant::now() + config::get().short_of_a_stall(LONGEST);
        // Worked out alone, since sharing the work would bring the folder back.
        let Some(layout) = placement::from_hosts(&self.pmix, self.job.size) else { return };

        // The node's last rank to finalize removes the folder.
        let folder = self.node_dir.as_ref().filter(|_| gate.as_ref().is_some_and(Gate::is_shared));
        let backoff = Backoff::new();
        while folder.is_some_and(|folder| folder.path().exists()) && Instant::now() < deadline {
            backoff.sleep();
        }
        self.pmix.meet(&layout.first_ranks(), deadline.saturating_duration_since(Instant::now()));
    }
}
