//! What a call is waiting for.

use std::sync::Arc;

use crate::observe::late::hosts::{self, NodeRanks};

#[derive(Clone)]
pub struct Wait {
    /// Follows the function's name in a report, as in `#2` or `for key "k"`.
    pub detail: String,
    pub backend: &'static str,
    pub scope: Scope,
    /// The likely cause, and what to try.
    pub advice: &'static str,
    /// `None` until the job has been joined.
    pub job: Option<Arc<dyn Peers>>,
    /// In a group's barrier, the ranks that are known not to have reached it, sorted.
    pub missing_members: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// It may be this node alone that waits.
    Node,
    /// Every rank that gets here waits alike.
    Job,
    Barrier(u32),
    /// No call: the program has begun PMI, and may be waiting for its node's other ranks to do so.
    StartUp,
}

/// What the watchdog can do about the rest of the job.
pub trait Peers: Send + Sync {
    /// Which of `ranks` have reached barrier `number`, if the back end can tell.
    fn arrived(&self, number: u32, ranks: &[u32]) -> Option<Vec<u32>>;
    /// Lets other nodes know that this rank may be held up by a neighbour that has not begun PMI.
    fn announce_held(&self);
    /// Which of `ranks` have announced that.
    fn held(&self, ranks: &[u32]) -> Vec<u32>;
    /// `ranks`, which are sorted, by their nodes.
    fn nodes_of(&self, ranks: &[u32]) -> Vec<NodeRanks>;
    /// The same in words, as in `5-6 on n3`.
    fn locate(&self, ranks: &[u32]) -> String {
        hosts::describe(self.nodes_of(ranks))
    }
    /// Ends the whole job, this process included.
    fn end(&self, code: i32, message: &[u8]) -> !;
}

impl Wait {
    pub fn new(backend: &'static str, scope: Scope, advice: &'static str) -> Self {
        Self { detail: String::new(), backend, scope, advice, job: None, missing_members: Vec::new() }
    }

    pub fn barrier(&self) -> Option<u32> {
        if let Scope::Barrier(number) = self.scope { Some(number) } else { None }
    }

    /// As in `PMI_Barrier #2 (pmix)`.
    pub fn title(&self, function: &str) -> String {
        if self.detail.is_empty() {
            format!("{function} ({})", self.backend)
        } else {
            format!("{function} {} ({})", self.detail, self.backend)
        }
    }
}
