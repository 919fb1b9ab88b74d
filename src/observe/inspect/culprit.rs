//! Follows a rank's script or wrapper down to the process that holds it up.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use super::blocked;
use super::sockets::Sockets;
use super::state::{State, Target};
use super::tree::ProcessTree;
use crate::model::text::printable;
use crate::sys::task::{self, Status};

const MOST_THREADS: usize = 256;
const MOST_DESCRIPTORS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Activity {
    /// The process that was asked about, or the descendant for which it waits.
    pub pid: u32,
    /// Its `argv[0]`, or else its short name, without control characters.
    pub command: String,
    pub state: State,
}

/// What can be said without a file of /proc that may block.
pub fn at_a_glance(process: &ProcessTree) -> Option<Activity> {
    if process.is_wrapper && !matches!(process.status.state, b'T' | b't') {
        return at_a_glance(process.children.last()?);
    }
    let state = match process.status.state {
        _ if process.status.has_ended() => State::Exited(None),
        b'T' => State::Stopped,
        b't' => in_debugger(&process.status),
        b'D' => State::InKernel(None),
        b'S' => State::Waiting,
        _ => return None,
    };
    Some(Activity { pid: process.pid, command: printable(&process.status.name), state })
}

pub struct CulpritSearch {
    /// When the processes' CPU times had been read.
    sampled_at: Instant,
    sockets: Sockets,
}

impl CulpritSearch {
    pub fn new(sampled_at: Instant) -> Self {
        Self { sampled_at, sockets: Sockets::default() }
    }

    /// May block for as long as the process does.
    pub fn culprit(&mut self, process: &ProcessTree) -> Option<Activity> {
        let status = task::status(process.pid)?;
        let state = self.state_of(process, &status);
        let mut culprit: Option<Activity> = None;
        for child in &process.children {
            if !waits_for(process, &state, child) {
                continue;
            }
            let Some(activity) = self.culprit(child) else { continue };
            // Among equals the youngest wins: a script starts its helpers before its program.
            if culprit.as_ref().is_none_or(|best| suspicion(&activity.state) >= suspicion(&best.state)) {
                culprit = Some(activity);
            }
        }
        if culprit.is_some() {
            return culprit;
        }
        let command = task::first_argument(process.pid).unwrap_or(status.name.into_bytes());
        Some(Activity { pid: process.pid, command: printable(&String::from_utf8_lossy(&command)), state })
    }

    fn state_of(&mut self, process: &ProcessTree, status: &Status) -> State {
        let used = match (process.cpu_time, task::cpu_time(process.pid)) {
            (Some(before), Some(now)) => now.saturating_sub(before),
            _ => Duration::ZERO,
        };
        match status.state {
            _ if status.has_ended() => return ending(process.pid),
            b'T' => return State::Stopped,
            // Under strace a process stops all the time, and yet gets on.
            b't' if used.is_zero() => return in_debugger(status),
            // On a crowded node it may have had no turn at all.
            b'R' if process.status.state == b'R' => return State::Computing,
            _ => {}
        }
        if used >= self.sampled_at.elapsed() / 2 {
            return State::Computing;
        }
        let state = blocked::state_of(process.pid, status.state, &mut self.sockets);
        if state == State::WaitingForLock || status.state == b'Z' {
            return self.state_of_other_threads(process.pid, used).unwrap_or(state);
        }
        state
    }

    /// The main thread waits for the others. Libraries' idle threads, in `poll` and the like, explain nothing.
    fn state_of_other_threads(&mut self, pid: u32, used: Duration) -> Option<State> {
        for thread in task::threads(pid).into_iter().take(MOST_THREADS) {
            let Some(status) = task::status(thread) else { continue };
            if status.state == b'R' && used >= Duration::from_millis(1) {
                return Some(State::Computing);
            }
            let state = blocked::state_of(thread, status.state, &mut self.sockets);
            match &state {
                State::Blocked { target: Some(Target::File(path)), .. }
                    if path.starts_with(b"/") && !path.starts_with(b"/dev/") =>
                {
                    return Some(state);
                }
                State::LoadingLibraries { .. } | State::WaitingForFileLock(_) | State::InKernel(_) => {
                    return Some(state);
                }
                _ => {}
            }
        }
        None
    }
}

fn ending(pid: u32) -> State {
    let Some(status) = task::wait_status(pid).map(ExitStatus::from_raw) else { return State::Exited(None) };
    match status.signal() {
        Some(signal) => State::Killed { signal },
        None => State::Exited(status.code()),
    }
}

fn in_debugger(status: &Status) -> State {
    State::InDebugger { debugger: task::status(status.tracer).map(|debugger| printable(&debugger.name)) }
}

fn waits_for(parent: &ProcessTree, state: &State, child: &ProcessTree) -> bool {
    if state.is_stopped() || state.has_ended() {
        return false;
    }
    if parent.is_wrapper || child.status.tracer == parent.pid {
        return true;
    }
    // A parent that waited for a zombie would have collected it.
    if child.status.has_ended() {
        return false;
    }
    match state {
        State::WaitingForChild | State::Blocked { call: "sigsuspend" | "sigtimedwait", .. } => true,
        State::Blocked {
            call: "read" | "poll" | "select" | "epoll_wait",
            target: None | Some(Target::Pipe),
        }
        | State::Waiting => reads_output_of(parent.pid, child.pid),
        _ => false,
    }
}

/// As a shell does for `$(command)`, and Python for `subprocess.run`.
fn reads_output_of(parent: u32, child: u32) -> bool {
    let Some(output) = task::link(child, "fd/1") else { return false };
    if !output.starts_with(b"pipe:[") || task::link(parent, "fd/1").as_ref() == Some(&output) {
        return false;
    }
    for number in task::descriptors(parent).into_iter().take(MOST_DESCRIPTORS) {
        if number > 2 && task::link(parent, &format!("fd/{number}")).as_ref() == Some(&output) {
            return true;
        }
    }
    false
}

/// Which of several children is the likeliest cause. In `app | tee log`, `tee` only waits for `app`.
fn suspicion(state: &State) -> u32 {
    match state {
        State::Blocked { target: Some(Target::Pipe), .. } => 0,
        State::Waiting => 1,
        State::Stopped | State::InDebugger { .. } => 3,
        _ => 2,
    }
}
