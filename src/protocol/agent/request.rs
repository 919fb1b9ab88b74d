//! What a rank's program can ask of the agent, whichever protocol it speaks.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::survey::{Inspection, MpiCall, NodeAnswer};
use crate::model::error::{Error, Result, Status};
use crate::model::job::Spawn;

/// Keys are as the store holds them, with their space in them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    Init,
    Finalize,
    /// It gets no response.
    Abort(Abort),
    Put {
        key: Vec<u8>,
        #[serde(with = "serde_bytes")]
        value: Vec<u8>,
    },
    /// `owner` is a guess at who has put it.
    Get {
        key: Vec<u8>,
        owner: Option<u32>,
    },
    Keys,
    Barrier,
    /// A barrier whose response has all that the job has put for it, unless that passes `size_limit`.
    Exchange {
        size_limit: u32,
    },
    /// Only one rank gets them.
    PutsToShare,
    /// Afterwards each member can get what the others had put.
    GroupBarrier {
        members: Vec<u32>,
        tag: Vec<u8>,
    },
    /// A group's barrier that gives every member the objects of all, in the order of their ranks.
    Allgather {
        members: Vec<u32>,
        tag: Vec<u8>,
        object: Vec<u8>,
    },
    /// Waits until a rank of the node has put it.
    AwaitAttribute {
        name: Vec<u8>,
    },
    Name(NameRequest),
    /// A lookup that waits until the service is published, or for `limit`.
    AwaitName {
        service: Vec<u8>,
        limit: Duration,
    },
    /// What a rank of another node has committed to its PMIx server of this `generation`.
    RankData {
        rank: u32,
        generation: u32,
    },
    /// For `PMI2_Job_Connect`.
    Connect {
        job: Vec<u8>,
    },
    /// A barrier of `count` ranks of any jobs, among which this one has `place`. It gives the objects of all, in order.
    MeetJobs {
        name: String,
        place: u32,
        count: u32,
        object: Vec<u8>,
    },
    Wrapper(WrapperRequest),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum NameRequest {
    Publish { service: Vec<u8>, port: Vec<u8> },
    Unpublish { service: Vec<u8> },
    Lookup { service: Vec<u8> },
}

impl NameRequest {
    pub fn service(&self) -> &[u8] {
        let (Self::Publish { service, .. } | Self::Unpublish { service } | Self::Lookup { service }) = self;
        service
    }
}

/// Who is to find an agent's card.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Audience {
    /// The job's other agents, in the launcher's name service.
    OwnJob,
    /// Jobs that connect to this one, by its id.
    ConnectedJobs,
    /// The other members of the meeting of this name.
    Meeting(String),
}

/// What only a rank's wrapper can do, since it has the session with the launcher and is the program's parent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WrapperRequest {
    /// `puts` are [records](crate::model::record).
    Barrier {
        puts: Vec<u8>,
    },
    Allgather {
        members: Vec<u32>,
        tag: Vec<u8>,
        object: Vec<u8>,
    },
    Get {
        key: Vec<u8>,
        owner: Option<u32>,
    },
    Keys,
    PutNodeAttribute {
        name: Vec<u8>,
        value: Vec<u8>,
    },
    NodeAttribute {
        name: Vec<u8>,
    },
    JobAttribute {
        name: Vec<u8>,
    },
    NodeFacts,
    Mapping,
    Hosts,
    /// The response is [`Response::Unserved`] if the job's names need links.
    Name(NameRequest),
    /// Then this does the rest, in `PMISHIM_SHARED_DIR`.
    SharedName(NameRequest),
    /// For PMI-2, the response is the id by which this job can connect to the new one.
    Spawn {
        spawn: Spawn,
        interface: Interface,
    },
    IdFromParent,
    /// The agent's `card` lets that job read this one's keys.
    Connect {
        job: Vec<u8>,
        card: Vec<u8>,
    },
    Disconnect {
        job: Vec<u8>,
    },
    GetFromJob {
        job: Vec<u8>,
        key: Vec<u8>,
    },
    OfferCard {
        audience: Audience,
        card: Vec<u8>,
    },
    WithdrawCard(Audience),
    /// The root's, from the launcher's name service or else from the first exchange.
    FindCard {
        is_in_exchange: bool,
    },
    /// Finds the agent that has place 0 in a meeting of jobs, and waits there.
    VisitMeeting {
        name: String,
        place: u32,
        object: Vec<u8>,
    },
    FindMpiCall,
    Inspect(Inspection),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Response {
    Done,
    Unserved,
    /// `None` if it is absent.
    Value(#[serde(with = "serde_bytes")] Option<Vec<u8>>),
    Puts(Puts),
    Values(Vec<Vec<u8>>),
    /// Empty if the launcher does not say where ranks run.
    Hosts(Vec<Host>),
    NodeFacts(NodeFacts),
    MpiCall(MpiCall),
    NodeAnswer(NodeAnswer),
}

/// All that the job has put for one barrier.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Puts {
    /// As [records](crate::model::record). Of two with one key, the later counts.
    Here(#[serde(with = "serde_bytes")] Vec<u8>),
    /// One of the node's ranks is to ask for them, and leave them to the others in a file of this `name`.
    ToShare { name: String },
    /// Each key must be asked for.
    ByKey,
}

impl Response {
    pub fn puts(self) -> Result<Puts> {
        if let Self::Puts(puts) = self { Ok(puts) } else { Err(Self::unexpected()) }
    }

    pub fn value(self) -> Result<Option<Vec<u8>>> {
        if let Self::Value(value) = self { Ok(value) } else { Err(Self::unexpected()) }
    }

    pub fn values(self) -> Result<Vec<Vec<u8>>> {
        if let Self::Values(values) = self { Ok(values) } else { Err(Self::unexpected()) }
    }

    pub fn hosts(self) -> Result<Vec<Host>> {
        if let Self::Hosts(hosts) = self { Ok(hosts) } else { Err(Self::unexpected()) }
    }

    pub fn unexpected() -> Error {
        Error::failed("the node's agent has answered another request")
    }
}

/// For a call in the name of that rank.
pub fn has_ended(rank: u32) -> Error {
    Error::quiet(Status::Fail, format!("rank {rank} has ended"))
}

/// For a group's barrier, in a job that keeps going.
pub fn has_died(member: u32) -> Error {
    Error::failed(format!("rank {member}, which is a member, has died"))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub name: Option<String>,
    pub ranks: Vec<u32>,
}

/// What the library needs to share node attributes with ranks that have no `pmishim run`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeFacts {
    pub job: Vec<u8>,
    pub ranks: Option<Vec<u32>>,
    pub folder: Option<OsString>,
    /// How many other `pmishim run` stand between this one and the launcher.
    pub depth: u32,
    pub session: u32,
    pub is_traced: bool,
    pub lists_every_key: bool,
    pub is_sure_of_absence: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Abort {
    pub interface: Interface,
    /// `None` if the client tells it only by its exit status, as Slurm's PMI-2 client does.
    pub code: Option<i32>,
    /// Whether the client can mean status 0. If not, a script round it has lost the status.
    pub may_succeed: bool,
    pub message: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Interface {
    Pmi1,
    Pmi2,
    Pmix,
}

/// The C function that a request stands for, in traces and stall reports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    /// `None` for a step of a larger call, which the trace leaves out.
    pub args: Option<Vec<(String, Datum)>>,
}

impl Function {
    pub fn traced(name: &str, args: &[(&str, Datum)]) -> Self {
        let args = args.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
        Self { name: name.to_owned(), args: Some(args) }
    }

    pub fn untraced(name: &str) -> Self {
        Self { name: name.to_owned(), args: None }
    }
}

/// An argument or a result in a trace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Datum {
    Null,
    Number(i64),
    Text(#[serde(with = "serde_bytes")] Vec<u8>),
}

impl From<&[u8]> for Datum {
    fn from(text: &[u8]) -> Self {
        Self::Text(text.to_vec())
    }
}

impl From<Option<&[u8]>> for Datum {
    fn from(text: Option<&[u8]>) -> Self {
        text.map_or(Self::Null, Self::from)
    }
}

impl From<u32> for Datum {
    fn from(number: u32) -> Self {
        Self::Number(number.into())
    }
}

impl From<i32> for Datum {
    fn from(number: i32) -> Self {
        Self::Number(number.into())
    }
}

/// From our library or the PMIx server.
#[derive(Serialize, Deserialize)]
pub enum FromClient {
    Call {
        /// `None` if no response is wanted.
        id: Option<u64>,
        /// Only the PMIx server can speak for other ranks than that of its connection.
        rank: u32,
        function: Function,
        request: Request,
    },
    /// The PMIx server has started, with this library.
    Serving { library: String },
    /// The PMIx server cannot go on, and so neither can the job.
    Broken { code: i32, reason: String },
    /// A rank has left a fence that others are in. Its own end may tell more.
    Deserted { reason: String },
    /// What the agent has asked the PMIx server for.
    RankData { fetch: u64, data: Option<Vec<u8>> },
    /// For the user, from the PMIx server.
    Warning { rank: u32, message: String },
}

#[derive(Serialize, Deserialize)]
pub struct ToClient {
    pub id: u64,
    pub result: Result<Response>,
}
