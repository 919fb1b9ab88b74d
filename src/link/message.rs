//! What agents tell each other.
//!
//! A job's agents form a tree. The root's agent also has the hub, which holds all that the job shares. The other
//! agents only pass messages on: [`Up`] to the hub, and [`Down`] from it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Card;
use crate::model::error::Result;
use crate::model::group::GroupId;
use crate::model::ranks::RankSet;
use crate::protocol::agent::{Ending, Host, NameRequest, NodeAnswer, Response, Survey};

/// Changes with any type that a message holds.
pub const VERSION: u32 = 1;
/// For one message, in bytes.
pub const LIMIT: usize = 1 << 30;

/// An agent's place in the tree. One that joins again gets another.
pub type MemberId = u32;
pub const ROOT: MemberId = 0;
/// A random number that an agent keeps for life.
pub type AgentId = u64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    /// An agent's first words to the root. With them it gives up any place that it has got before.
    AskForPlace(AgentId),
    /// With no `parent`, this very link is the one to keep.
    Place {
        member: MemberId,
        parent: Option<Card>,
    },
    Up(MemberId, Up),
    /// To one member, or to all.
    Down(Option<MemberId>, Down),
    /// From a parent that hangs up on purpose.
    Goodbye(Goodbye),
    /// The only request on a link from another job, and its reply.
    Visit(Visit),
    VisitEnded(Result<Response>),
}

impl Message {
    /// With its length before it.
    pub fn encode(&self) -> Arc<Vec<u8>> {
        let mut bytes = postcard::to_extend(self, vec![0; 4]).expect("every message can be serialised");
        let length = u32::try_from(bytes.len() - 4).unwrap_or(u32::MAX);
        bytes[..4].copy_from_slice(&length.to_le_bytes());
        Arc::new(bytes)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Goodbye {
    /// The job is over.
    RootAfterPmi,
    /// The tasks' next `pmishim run` may bring another root. With a rank that has failed before init, if any has.
    RootWithoutPmi(Option<EndedRank>),
    /// The root has another place to give.
    Branch,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Up {
    /// With a `card` if it can be a parent.
    Join {
        job_size: u32,
        host: String,
        card: Option<Card>,
        news: NodeNews,
    },
    News(NodeNews),
    Leave,
    /// From their parent, or from an agent above that.
    Lost(Vec<MemberId>),
    Ask {
        call: u64,
        request: HubRequest,
    },
    Answer {
        survey: u64,
        answer: NodeAnswer,
    },
    RankData {
        fetch: u64,
        data: Result<Response>,
    },
    /// The wait that this member has reported is over.
    StallEnded(Subject),
    JobEnds(JobEnd),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Down {
    Welcome {
        roots_host: String,
    },
    Refused(Refusal),
    News(JobNews),
    /// Where all ranks are, in a job whose launcher does not say.
    Placement(Vec<Host>),
    /// One copy goes to each child that has any of the `askers` below it.
    Reply {
        askers: Vec<Asker>,
        result: Result<HubReply>,
    },
    /// Every rank has reached it. The `puts` of all nodes are [records](crate::model::record).
    JobBarrier {
        number: u32,
        #[serde(with = "serde_bytes")]
        puts: Vec<u8>,
    },
    Question {
        survey: u64,
        question: Question,
    },
    FetchRankData {
        fetch: u64,
        rank: u32,
        generation: u32,
    },
    /// For a cause that only the hub has seen.
    EndJob {
        code: i32,
        message: Option<String>,
    },
}

/// A member's request that waits for its reply.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Asker {
    pub member: MemberId,
    pub call: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub why: String,
    /// Whether it may come from the root of the tasks' earlier `pmishim run`.
    pub is_passing: bool,
}

/// What the hub knows of a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeNews {
    /// Those whose wrappers have come.
    pub ranks: RankSet,
    /// Whether each of them has begun PMI, or ended.
    pub have_all_begun: bool,
    /// Whether each has begun PMI with this agent, or ended for good. Only then is it sure that the agent does not
    /// belong to the tasks' earlier `pmishim run`.
    pub is_committed: bool,
    /// Whether it will be committed once each has begun PMI, as far as is known.
    pub will_commit: bool,
    /// Whether one is between init and finalize.
    pub is_in_pmi: bool,
    pub is_running: bool,
    pub ended: Vec<EndedRank>,
    /// Those that a job which keeps going has lost.
    pub dead: RankSet,
    /// Set once the node gives no later barrier than this to the launcher.
    pub last_launchers_barrier: Option<u32>,
    /// Whether a barrier of the launcher's is over. Every `pmishim run` of the job has started by then.
    pub has_passed_a_barrier: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct EndedRank {
    pub rank: u32,
    pub ending: Ending,
    pub has_used_pmi: bool,
    /// If so, the launcher has seen how far the program came, and acts on its end.
    pub is_launchers_concern: bool,
    /// Whether a script is above its `pmishim run`, and may start another.
    pub may_run_again: bool,
}

impl EndedRank {
    pub fn is_early_failure(&self) -> bool {
        !self.has_used_pmi && !self.is_launchers_concern && !self.ending.status().success()
    }

    /// Whether the job's PMI program may be this rank's next.
    pub fn is_awaited_again(&self) -> bool {
        self.may_run_again && (!self.has_used_pmi || self.is_launchers_concern)
    }
}

/// What every node knows of the job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobNews {
    /// Whether every rank is behind an agent that has joined, and is not awaited again; and whether each has begun
    /// PMI, or ended.
    pub have_all_come: bool,
    pub have_all_begun: bool,
    pub is_in_pmi: bool,
    pub is_running: bool,
    pub dead: RankSet,
    pub barriers: BarrierCarrier,
    /// Whether the links will take the barriers over as soon as all ranks have begun, which a barrier needs anyway.
    pub expects_change: bool,
    pub end: Option<JobEnd>,
}

/// Who carries the job's barriers. The launcher does until all agents have agreed on its last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum BarrierCarrier {
    #[default]
    Launcher,
    /// Each agent is to hold further barriers back, and tell its last.
    Changing,
    LinksAfter(u32),
    /// A link was lost during the change.
    LauncherForGood,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobEnd {
    pub code: i32,
    /// `None` if the cause lies with no rank that is still there.
    pub rank: Option<u32>,
    pub host: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HubRequest {
    /// All of the node's ranks have reached it. `title` names it in a message, here and below.
    JobBarrier {
        number: u32,
        title: String,
        #[serde(with = "serde_bytes")]
        puts: Vec<u8>,
    },
    /// The reply has the objects of all `members`, in order.
    GroupBarrier {
        id: GroupId,
        title: String,
        members: RankSet,
        objects: Vec<(u32, Vec<u8>)>,
    },
    Name(NameRequest),
    RankData {
        rank: u32,
        generation: u32,
    },
    /// Asks every node, unless another has the `claim`.
    Survey {
        question: Question,
        claim: Option<Claim>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HubReply {
    Response(Response),
    Survey(Survey),
    /// Another node reports this stall.
    Claimed,
}

/// The right to report a stall for the whole job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub subject: Subject,
    /// How many reports came before. `None` if `PMISHIM_TIMEOUT` has run out.
    pub round: Option<u32>,
}

/// What ranks wait for. It is the same on all nodes that wait for the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Subject {
    /// Ranks in start-up count as waiting for the first.
    JobBarrier(u32),
    Group(GroupId),
    MpiFinalize,
    /// By its title.
    OtherCall(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    /// Number 0 asks who has not begun PMI.
    LateForBarrier(u32),
    LateForGroup {
        id: GroupId,
        members: RankSet,
    },
    LateForMpiFinalize,
    /// Only the claim counts.
    Nothing,
    /// Every rank, for `pmishim status`.
    Status {
        with_stacks: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Visit {
    /// The reply has the objects of all places, in order.
    Meet {
        name: String,
        place: u32,
        object: Vec<u8>,
    },
    Get {
        key: Vec<u8>,
    },
}
