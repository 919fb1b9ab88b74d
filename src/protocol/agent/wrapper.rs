//! What a rank's `pmishim run`, its wrapper, and the node's agent tell each other.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::request::{Abort, Datum, Function, Host, Response, WrapperRequest};
use super::survey::{MpiCall, Survey};
use crate::model::error::{Error, Result};
use crate::model::ranks::RankSet;

#[derive(Serialize, Deserialize)]
pub enum FromWrapper {
    /// It comes with the rank's stderr. A wrapper that joins its launcher later sends it again.
    Arrived(Arrival),
    /// The program has connected, and this comes with the socket.
    Connected {
        protocol: Protocol,
        pid: Option<u32>,
    },
    /// The program has connected to the launcher's own PMIx server.
    ConnectedToLauncher,
    SpokeToLauncher,
    LeftLauncher,
    /// The program has connected, and the launcher has not said where the job's ranks are.
    AwaitsPlacement,
    Responded {
        call: u64,
        result: Result<Response>,
    },
    ProgramEnded(Ending),
    /// The wrapper is about to exit with this status, and the job to end.
    EndingJob(i32),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Arrival {
    pub job: JobInfo,
    pub rank: RankInfo,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobInfo {
    pub name: Vec<u8>,
    pub pmix_namespace: Vec<u8>,
    pub size: u32,
    pub universe_size: u32,
    pub is_spawned: bool,
    /// In order. Empty until a wrapper has joined the launcher.
    pub local_ranks: Vec<u32>,
    /// How many there are, which is known before that.
    pub local_size: u32,
    /// If not, a key that the launcher reports absent may be there at the next try.
    pub is_sure_of_absence: bool,
    /// Whether the launcher has barriers among any of the ranks.
    pub has_group_barriers: bool,
    /// Whether its parent may want to read its keys.
    pub has_id_from_parent: bool,
    /// Whether it outlives a rank that dies between init and finalize.
    pub keeps_going: bool,
    pub ender: Ender,
    pub linking: Linking,
}

/// Who ends the job's other ranks for one that has failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Ender {
    #[default]
    Launcher,
    /// The launcher would report its own signal in place of the guilty rank's status. So it is asked only if the
    /// agents cannot reach every rank.
    AgentsOrLauncher,
    Agents,
}

/// How the job's agents can find each other.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Linking {
    /// The same on all nodes, and different for each job.
    pub identity: Vec<u8>,
    /// Where the root should be, if the launcher says.
    pub first_host: Option<String>,
    pub has_name_service: bool,
    /// Counted from 0. It may be a guess, since it only keeps most nodes quiet when they have no link.
    pub node_number: u32,
    /// Set if the launcher does not say which ranks this node has.
    pub is_node_unknown: bool,
    /// Set if the launcher has no PMI, so that links carry everything: how long a program waits for the job's
    /// other `pmishim run` to come.
    pub arrival_limit: Option<Duration>,
}

impl Linking {
    pub fn replaces_launcher(&self) -> bool {
        self.arrival_limit.is_some()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RankInfo {
    pub number: u32,
    pub has_joined: bool,
    /// Whether its agent is the root of the job's.
    pub is_first: bool,
    /// Whether a script is above the wrapper, and may start another.
    pub may_run_again: bool,
    /// `None` if the launcher does not say.
    pub appnum: Option<u32>,
    /// The processors that the launcher has given it.
    pub cpus: RankSet,
    /// The device of the wrapper's /dev/shm.
    pub shared_memory: u64,
    pub is_traced: bool,
    pub value_max: usize,
    pub stall: Option<Duration>,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Protocol {
    WireOnDescriptor,
    WireOnPort,
    /// With the files of the libraries that could serve it, best first.
    Pmix {
        libraries: Vec<OsString>,
        /// Whether it cannot see the agent's folder.
        is_isolated: bool,
    },
}

/// How a program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    /// As wait(2) gives it.
    pub wait_status: i32,
    /// Whether the launcher had told the rank to end.
    pub is_victim: bool,
}

impl Ending {
    pub fn status(self) -> ExitStatus {
        ExitStatus::from_raw(self.wait_status)
    }

    pub fn shell_status(self) -> i32 {
        match self.status().signal() {
            Some(signal) => 128 + signal,
            None => self.status().code().unwrap_or(1),
        }
    }

    /// Why the job ends. A victim's words would bury the cause, which has been given elsewhere.
    pub fn explained(self, words: String) -> Option<String> {
        if self.is_victim { None } else { Some(words) }
    }

    pub fn without_pmi(self, ranks: &RankSet) -> Option<String> {
        let (ranks, status) = (ranks.named(), self.status());
        self.explained(format!(
            "the program of {ranks} ended ({status}) without calling PMI, so other ranks could wait for ever"
        ))
    }

    pub fn without_entering(self, rank: u32, barrier: &str) -> Option<String> {
        self.explained(format!("rank {rank} ended ({}) without entering {barrier}", self.status()))
    }
}

/// How far a rank's program has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    BeforeInit,
    Initialized,
    Finalized,
}

/// From the agent to a wrapper.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// Start the program. It can keep the files of its MPI in this folder.
    Start {
        folder: Option<OsString>,
        /// For the status record.
        status_socket: Option<String>,
    },
    Placement(Vec<Host>),
    Ask {
        call: u64,
        request: WrapperRequest,
    },
    /// These two go into the rank's status record.
    Stage(Stage),
    Progress(Progress),
    Trace(CallRecord),
    Log {
        is_warning: bool,
        message: String,
    },
    /// Speak for the job.
    Stalled(Box<StallReport>),
    StallEnded {
        call: u64,
        succeeded: bool,
    },
    /// Its code is known.
    Abort(Abort),
    /// With no message if the cause has been given elsewhere.
    EndJob {
        code: i32,
        message: Option<String>,
    },
    /// The program's end is no concern of the other ranks.
    Leave,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The oldest call that waits: its function, and what it waits for.
    pub call: Option<(String, String)>,
    pub call_age: Duration,
    pub barriers_reached: u32,
    pub barriers_passed: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallRecord {
    pub function: Function,
    pub barrier: Option<u32>,
    /// `None` as the call begins to wait.
    pub outcome: Option<CallOutcome>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallOutcome {
    pub outputs: Vec<(String, Datum)>,
    pub error: Option<Error>,
    pub duration: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StallReport {
    pub call: u64,
    pub function: String,
    pub detail: String,
    pub advice: String,
    pub kind: StallKind,
    pub age: Duration,
    /// How many reports came before. `None` if `PMISHIM_TIMEOUT` has run out.
    pub round: Option<u32>,
    /// Where the waiting program is.
    pub mpi_call: MpiCall,
    /// The late ranks.
    pub survey: Survey,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StallKind {
    StartUp,
    /// The launcher can be asked only about one that it carries.
    Barrier {
        number: u32,
        is_launchers: bool,
    },
    /// With its members.
    Group(RankSet),
    MpiFinalize,
    Other,
}
