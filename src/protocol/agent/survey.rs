//! What the agents find out about ranks, for a stall report or for `pmishim status`.

use serde::{Deserialize, Serialize};

use crate::model::ranks::RankSet;
use crate::model::status::{NodeStatus, Stack};

/// The answers of some nodes, or of the whole job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    pub nodes: Vec<NodeAnswer>,
    /// The hosts of nodes that had joined, and have not answered.
    pub silent_hosts: Vec<(String, RankSet)>,
    /// Why other nodes may have no link, where something is known of that.
    pub link_problem: Option<String>,
}

impl Survey {
    /// The ranks for which no node has spoken.
    pub fn unanswered(&self, job_size: u32) -> RankSet {
        let mut answered: Vec<u32> = self.nodes.iter().flat_map(|node| node.ranks.iter()).collect();
        answered.sort_unstable();
        answered.dedup();
        RankSet::all().without(answered.into_iter(), job_size)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeAnswer {
    /// All for which the node speaks.
    pub ranks: RankSet,
    /// Those of them that were asked for.
    pub status: NodeStatus,
    /// Each with the ranks that have it.
    pub stacks: Vec<(RankSet, Stack)>,
}

/// What a wrapper is to look into for its node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Inspection {
    /// Of the ranks that the agent has `met`, it knows which are `late`. For the others the records tell who has
    /// not reached `barrier`.
    Late {
        met: RankSet,
        late: RankSet,
        barrier: Option<u32>,
    },
    /// Takes longer, to see whether the late ranks write.
    Work {
        met: RankSet,
        late: RankSet,
    },
    All {
        with_stacks: bool,
    },
}

/// Where a rank's program is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum MpiCall {
    /// Or it cannot be seen.
    #[default]
    NoMpi,
    Init,
    Finalize,
    Other,
}

/// The only request of `pmishim status` to an agent. The reply is a [`Survey`].
#[derive(Serialize, Deserialize)]
pub struct StatusRequest {
    pub with_stacks: bool,
}
