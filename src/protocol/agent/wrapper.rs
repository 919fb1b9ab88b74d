//! What a rank's `pmishim run`, its wrapper, and the node's agent tell each other.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::request::{Abort, Datum, Function, LinkRequest, Response};
use crate::model::error::{Error, Result};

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
    Responded {
        call: u64,
        result: Result<Response>,
    },
    ProgramEnded(Ending),
    /// The wrapper is about to exit, and the launcher to end the job.
    EndingJob,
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
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RankInfo {
    pub number: u32,
    pub has_joined: bool,
    /// `None` if the launcher does not say.
    pub appnum: Option<u32>,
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
    },
    Link {
        call: u64,
        request: LinkRequest,
    },
    /// These two go into the rank's status record.
    Stage(Stage),
    Progress(Progress),
    Trace(CallRecord),
    Log {
        is_warning: bool,
        message: String,
    },
    /// Tell other nodes that this rank waits for a neighbour, so that they do not blame it.
    AnnounceHeld,
    /// Speak for the node.
    Stalled(StallReport),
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
    /// The ranks of this node that it waits for. `None` if it may wait for one that the agent has not met.
    pub late: Option<Vec<u32>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StallKind {
    StartUp,
    /// Only one that the launcher carries can wait for another node.
    Barrier {
        number: u32,
        is_launchers: bool,
    },
    Other,
}
