//! The rest of the job, as the watchdog and `pmishim run` need it: who is where, and how to end it all.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::Backend;
use crate::node::Node;
use crate::observe::identity::Identity;
use crate::observe::late::hosts::{self, NodeRanks};
use crate::observe::watchdog::Peers;
use crate::sys;

/// Needs none of the session's locks, so it works while other threads are stuck in calls.
pub struct JobHandle {
    backend: Arc<dyn Backend>,
    node: Arc<Node>,
    identity: Arc<Identity>,
}

impl JobHandle {
    pub fn new(backend: Arc<dyn Backend>, node: Arc<Node>, identity: Arc<Identity>) -> Self {
        Self { backend, node, identity }
    }
}

impl Peers for JobHandle {
    fn arrived(&self, number: u32, ranks: &[u32]) -> Option<Vec<u32>> {
        self.backend.arrived(number, ranks)
    }

    fn announce_held(&self) {
        self.backend.announce_held();
    }

    fn held(&self, ranks: &[u32]) -> Vec<u32> {
        self.backend.held(ranks)
    }

    fn nodes_of(&self, ranks: &[u32]) -> Vec<NodeRanks> {
        let Ok(Some(layout)) = self.backend.layout() else {
            return vec![NodeRanks { ranks: ranks.to_vec(), is_whole_node: false, host: None }];
        };
        let mut nodes: Vec<NodeRanks> = hosts::by_node_number(&layout, ranks).into_values().collect();
        for node in hosts::shown(&mut nodes) {
            node.host = match self.backend.host_of(node.ranks[0]) {
                None if self.node.ranks().is_some_and(|here| here.contains(&node.ranks[0])) => {
                    Some(self.identity.host.clone())
                }
                host => host,
            };
        }
        nodes
    }

    fn end(&self, code: i32, message: &[u8]) -> ! {
        self.node.discard();
        self.identity.stderr.drain();
        sys::process::force_exit_code(code);
        let backend = self.backend.clone();
        let owned_message = message.to_vec();
        if sys::thread::within(Duration::from_secs(5), move || backend.abort(code, &owned_message)).is_err() {
            self.backend.abort(code, message);
        }
        sys::process::exit_now(code)
    }
}
