//! What a process is doing, in words.

use std::fmt;

use crate::model::signal;
use crate::model::text::{printable, quoted};

/// Holds nothing that is peculiar to one process, so that ranks with one cause compare equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum State {
    /// With its status, unless that is closed to us.
    Exited(Option<i32>),
    Killed {
        signal: i32,
    },
    Stopped,
    InDebugger {
        debugger: Option<String>,
    },
    Computing,
    Sleeping,
    Blocked {
        call: &'static str,
        target: Option<Target>,
    },
    /// Blocked in a call that the dynamic loader made.
    LoadingLibraries {
        call: &'static str,
        target: Option<Target>,
    },
    WaitingForFileLock(Option<Target>),
    /// On a futex or a semaphore.
    WaitingForLock,
    WaitingForChild,
    /// A FIFO whose name is closed to us.
    OpeningFifo,
    /// A sleep that no signal interrupts, as for a disk or a file server, in this function of the kernel.
    InKernel(Option<String>),
    /// It uses little or no CPU time, and /proc says no more.
    Waiting,
}

/// What a system call works on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Target {
    File(Vec<u8>),
    Pipe,
    /// With words such as `TCP socket to 10.0.0.1:2049`.
    Socket(String),
}

impl State {
    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Exited(_) | Self::Killed { .. })
    }

    pub fn is_stopped(&self) -> bool {
        matches!(self, Self::Stopped | Self::InDebugger { .. })
    }

    pub fn is_working(&self) -> bool {
        match self {
            Self::Computing | Self::InKernel(_) => true,
            Self::Blocked { call, target: Some(Target::File(_)) } => {
                call.contains("write") || call.ends_with("sync")
            }
            _ => false,
        }
    }

    /// One word, for programs.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Exited(_) => "exited",
            Self::Killed { .. } => "killed",
            Self::Stopped => "stopped",
            Self::InDebugger { .. } => "debugged",
            Self::Computing => "computing",
            Self::Sleeping => "sleeping",
            Self::Blocked { .. } | Self::OpeningFifo | Self::InKernel(_) => "blocked",
            Self::LoadingLibraries { .. } => "loading",
            Self::WaitingForFileLock(_) | Self::WaitingForLock => "lock",
            Self::WaitingForChild | Self::Waiting => "waiting",
        }
    }
}

/// One line without control characters.
impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(Some(code)) => write!(out, "exited with status {code}"),
            Self::Exited(None) => write!(out, "ended"),
            Self::Killed { signal } => write!(out, "killed by {}", signal::name(*signal)),
            Self::Stopped => write!(out, "stopped by a signal"),
            Self::InDebugger { debugger: Some(name) } => {
                write!(out, "stopped in a debugger ({})", printable(name))
            }
            Self::InDebugger { debugger: None } => write!(out, "stopped in a debugger"),
            Self::Computing => write!(out, "computing"),
            Self::Sleeping => write!(out, "sleeping"),
            Self::Blocked { call, target } => write_blocked(out, call, target),
            Self::LoadingLibraries { call, target } => {
                write!(out, "still loading libraries, ")?;
                write_blocked(out, call, target)
            }
            Self::WaitingForFileLock(Some(file)) => write!(out, "waiting for a lock on {file}"),
            Self::WaitingForFileLock(None) => write!(out, "waiting for a lock on a file"),
            Self::WaitingForLock => write!(out, "waiting for a lock or another thread"),
            Self::WaitingForChild => write!(out, "waiting for a child process"),
            Self::OpeningFifo => write!(out, "blocked opening a FIFO"),
            Self::InKernel(Some(function)) => write!(out, "blocked in the kernel ({})", printable(function)),
            Self::InKernel(None) => write!(out, "blocked in the kernel"),
            Self::Waiting => write!(out, "waiting"),
        }
    }
}

fn write_blocked(out: &mut fmt::Formatter<'_>, call: &str, target: &Option<Target>) -> fmt::Result {
    match target {
        Some(target) => write!(out, "blocked in {call}({target})"),
        None => write!(out, "blocked in {call}"),
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => out.write_str(&quoted(path)),
            Self::Pipe => out.write_str("a pipe"),
            Self::Socket(words) => out.write_str(&printable(words)),
        }
    }
}
