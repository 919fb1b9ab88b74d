//! Names this node's late ranks, and their causes, from status records.

use std::sync::Arc;

use super::wait::{Scope, Wait};
use crate::observe::late::causes::{self, Cause};
use crate::observe::late::hosts::{self, NodeRanks};
use crate::observe::late::{Finder, Goal};
use crate::protocol::agent::MpiCall;

/// In a larger job a node does not repeat what it has said: there may be thousands like it.
const REPEATING_SIZE: u32 = 512;

/// The occasion of the last report.
pub const TIMEOUT: &str = "timeout";

pub struct Finding {
    /// Follows the call's title.
    pub text: String,
    pub causes: Vec<Cause>,
    /// Whether no other node can have anything to add.
    pub covers_job: bool,
}

/// One rank's part in the search, for one slow call.
pub struct RecordSearch {
    finder: Arc<Finder>,
}

impl RecordSearch {
    pub fn new(finder: Arc<Finder>) -> Self {
        Self { finder }
    }

    /// `None` for a wait that is not for the job's other ranks.
    pub fn goal(&self, wait: &Wait) -> Option<Goal> {
        match wait.scope {
            Scope::Barrier(number) => Some(Goal::Barrier { session: self.finder.session(), number }),
            Scope::StartUp => Some(Goal::StartUp),
            Scope::Job if wait.job.is_none() => Some(Goal::Init),
            Scope::Job | Scope::Node => None,
        }
    }

    /// This node's late ranks, and whether it has all the job's ranks.
    pub fn late_here(&self, wait: &Wait) -> Option<LateHere> {
        let goal = self.goal(wait)?;
        let node = self.finder.survey()?;
        Some(LateHere {
            ranks: goal.late_ranks(&node).numbers(),
            is_only_node: node.size == Some(node.ranks.len() as u32),
            have_all_arrived: node.ranks.iter().all(|rank| rank.has_record),
        })
    }

    /// What this rank has to say about `wait` on this `occasion`. One rank of a node looks.
    pub fn search(&self, title: &str, occasion: &str, wait: &Wait) -> Option<Finding> {
        let goal = self.goal(wait)?;
        let subject = format!("{title} {goal:?} {occasion}");
        if !self.finder.status.claim(&subject) {
            return None;
        }
        let mut node = self.finder.survey()?;
        let size = node.size.unwrap_or(u32::MAX);
        let is_only_node = node.ranks.len() == size as usize;
        let late_ranks = goal.late_ranks(&node).numbers();
        if late_ranks.is_empty() {
            return None;
        }
        let is_repeatable = size <= REPEATING_SIZE || is_only_node || occasion == TIMEOUT;
        if !is_repeatable && !self.finder.status.claim(&format!("{title} {goal:?} {late_ranks:?}")) {
            return None;
        }
        node.inspect();
        let late = goal.late_ranks(&node);
        if late.ranks.is_empty() {
            return None;
        }
        let place = hosts::describe(vec![NodeRanks::of(&late, node.ranks.len())]);
        let count = late.ranks.len();
        let causes = causes::group(&[late], MpiCall::NoMpi);
        let text = format!("; missing ranks: {place}{}", causes::lines(&causes, count));
        Some(Finding { text, causes, covers_job: is_only_node })
    }

    /// Lines on those of the sorted `ranks` that are on this node.
    pub fn explain(&self, ranks: &[u32]) -> String {
        let Some(mut node) = self.finder.survey() else { return String::new() };
        node.ranks.retain(|rank| ranks.binary_search(&rank.rank).is_ok());
        node.inspect();
        let count = node.ranks.len();
        causes::lines(&causes::group(&[node], MpiCall::NoMpi), count)
    }
}

pub struct LateHere {
    pub ranks: Vec<u32>,
    pub is_only_node: bool,
    /// If none is late: whether that is known of each.
    pub have_all_arrived: bool,
}
