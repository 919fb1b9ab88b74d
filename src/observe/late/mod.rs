//! Finds the ranks that others are waiting for, and says what they are doing.
//!
//! A [`NodeStatus`] describes one node's ranks, from their status records and from /proc. It is made on that
//! node, by [`NodeStatus::of`] and [`NodeStatus::inspect`]. A [`Goal`] picks the late ranks from it, and `causes`
//! puts them into words.

pub(crate) mod causes;
mod goal;
pub mod hosts;
mod node_status;
mod processes;

use std::sync::Arc;

use parking_lot::Mutex;

pub use self::goal::Goal;
pub(crate) use self::goal::is_held_in_start_up;
use self::hosts::Hosts;
use crate::model::status::{NodeStatus, Progress};
use crate::node::Node;
use crate::node::status::Recorder;

/// What a rank knows about the others, also before init has succeeded.
pub struct Finder {
    pub status: Arc<Recorder>,
    node: Mutex<Option<Arc<Node>>>,
    hosts: Mutex<Option<Arc<Hosts>>>,
}

impl Finder {
    pub fn new(status: Arc<Recorder>) -> Self {
        Self { status, node: Mutex::default(), hosts: Mutex::default() }
    }

    pub fn forget_node(&self) {
        *self.node.lock() = None;
    }

    pub fn set_node(&self, node: Arc<Node>) {
        *self.node.lock() = Some(node);
    }

    /// How many PMI programs this rank had run when it joined the job.
    pub fn session(&self) -> u32 {
        self.status.own_record().map_or(0, |record| record.session)
    }

    /// For a launcher that cannot be asked while a call is waiting.
    pub fn set_hosts(&self, hosts: Hosts) {
        *self.hosts.lock() = Some(Arc::new(hosts));
    }

    pub fn hosts(&self) -> Option<Arc<Hosts>> {
        self.hosts.lock().clone()
    }

    /// This node's ranks, not yet inspected. `None` if this rank has no record.
    pub fn survey(&self) -> Option<NodeStatus> {
        let mut status = NodeStatus::of(&self.status.local_job()?);
        let node = self.node.lock().clone();
        // A rank that was here and gone before any other came has taken its record with it.
        let joined = node.map(|node| node.ranks_that_joined()).unwrap_or_default();
        for rank in &mut status.ranks {
            if !rank.has_record && joined.contains(&rank.rank) {
                rank.progress = if rank.has_ended { Progress::Initialized } else { Progress::Unknown };
            }
        }
        Some(status)
    }
}
