//! Status records: what each rank of this node is doing, for its neighbours and for `pmishim status`.
//!
//! A rank's [`Recorder`] makes its record when init begins, and keeps it up to date through shared memory.
//! The records of one launch on one node share a folder. It is not the [`Node`](super::Node)'s, whose name
//! is known only once init has succeeded. The last rank to leave removes it; that of a killed job goes when
//! the next one is made, or looked for.
//!
//! Any process of the same user can read them:
//!
//! ```text
//! for job in status::running_jobs() {     // LocalJob: name, size, back end, host
//!     for &rank in &job.ranks {           // the node's ranks, as far as they are known
//!         match job.record(rank) {        // Record: process, program, stage, call, barriers, ending
//!             Some(record) => ...,        // record.is_alive(), record.program_pid()
//!             None => ...,                // it has not called PMI_Init, or does not use pmishim
//! ```

mod folders;
mod format;
mod jobs;
mod recorder;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

pub use self::jobs::{LocalJob, running_jobs};
pub use self::recorder::Recorder;
use crate::model::status::BlockingCall;
use crate::sys::process_id::ProcessId;

/// How far a rank's program has come. Under `pmishim run`, the command's own init and finalize do not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// Only under `pmishim run`: the program has not begun PMI.
    #[default]
    Silent,
    InInit,
    InitFailed,
    Initialized,
    Finalized,
}

/// How a program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Killed(i32),
}

impl From<ExitStatus> for Ending {
    fn from(status: ExitStatus) -> Self {
        match status.signal() {
            Some(signal) => Self::Killed(signal),
            None => Self::Exited(status.code().unwrap_or(0)),
        }
    }
}

/// One process's record, as it was when it was read. Its texts are not yet safe to print.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// Until init has succeeded, these two come from the launcher's variables.
    pub rank: u32,
    pub size: Option<u32>,
    pub host: String,
    /// The launcher's name for the job, which is known before init.
    pub launch: Option<String>,
    /// These two are `None` until init has succeeded.
    pub job: Option<Vec<u8>>,
    pub backend: Option<String>,
    /// The node's ranks, in order. Empty while they are unknown.
    pub neighbours: Vec<u32>,
    /// How many PMI programs the rank has run before this one.
    pub session: u32,
    /// The process that keeps the record.
    pub process: ProcessId,
    /// Whether that is `pmishim run`.
    pub is_wrapper: bool,
    /// Then the name of the socket on which its agent answers `pmishim status`.
    pub agent: Option<String>,
    /// The same process; under `pmishim run` its child, once that has been started.
    pub program: Option<ProcessId>,
    /// The first word of the program's command line.
    pub command: String,
    pub stage: Stage,
    pub call: Option<BlockingCall>,
    pub barriers_reached: u32,
    pub barriers_passed: u32,
    /// Known under `pmishim run`, and for a program that has called `exit` or returned from `main`.
    pub ending: Option<Ending>,
    /// Whether the keeper, or a child that it forked, still held its lock on the file.
    is_locked: bool,
}

impl Record {
    /// Whether the process that keeps it still runs.
    pub fn is_alive(&self) -> bool {
        self.process.is_running().unwrap_or(self.is_locked)
    }

    /// The id by which the caller can inspect the program. `None` if it is gone, or in another PID namespace.
    pub fn program_pid(&self) -> Option<u32> {
        self.program?.local_pid()
    }
}
