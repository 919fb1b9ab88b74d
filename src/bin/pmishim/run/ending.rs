//! What the end of the program means for the job.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use pmishim::front::{OWN_FAILURE, Stage};
use pmishim::launcher;
use pmishim::session::Process;
use pmishim::sys;
use pmishim::sys::child::Ended;

/// As shells give them, and as the loader ends a program that it cannot start.
pub const CANNOT_EXECUTE: i32 = 126;
pub const NOT_FOUND: i32 = 127;

pub fn shell_status(status: ExitStatus) -> i32 {
    match status.signal() {
        Some(signal) => 128 + signal,
        None => status.code().unwrap_or(OWN_FAILURE),
    }
}

/// Leaves the job or ends it, and returns the command's exit status.
pub fn conclude(process: &Process, size: u32, stage: Stage, ended: &Ended) -> i32 {
    let status = ended.status;
    let code = shell_status(status);
    let is_victim = is_victim(ended);
    process.observer.tracer.program_ended(code, stage != Stage::Silent, is_victim);
    if size > 1 && leaves_others_waiting(process, stage, status) {
        // The job is ending for a reason that has been given elsewhere, and that this would bury.
        if is_victim {
            process.end_job(code.max(1), b"");
        }
        let message =
            format!("the program ended ({status}) before PMI_Finalize, so other ranks could wait for ever");
        process.abort(code.max(1), message.as_bytes());
    }
    let finalized = process.observer.own_call("PMI_Finalize", |call| process.finalize(call));
    if let Some(signal) = status.signal() {
        sys::child::die_of(signal);
    }
    if code == 0 && finalized.is_err() { OWN_FAILURE } else { code }
}

/// Whether the launcher has told this rank to end.
pub fn is_victim(ended: &Ended) -> bool {
    let Some(sender) = ended.terminated_by else { return false };
    match launcher::innermost_daemon() {
        Some(daemon) => sender == daemon.pid,
        // A sender of 0 is outside this process's PID namespace.
        None => sender == 0 || sys::procfs::ancestors().any(|pid| pid == sender),
    }
}

fn leaves_others_waiting(process: &Process, stage: Stage, status: ExitStatus) -> bool {
    match (stage, status.code()) {
        (Stage::Initialized, _) => true,
        (Stage::Finalized, _) | (Stage::Silent, Some(0)) => false,
        (Stage::Silent, None | Some(CANNOT_EXECUTE | NOT_FOUND)) => true,
        // Whether this is a PMI job at all shows only in what the other ranks do.
        (Stage::Silent, Some(_)) => process.is_awaited(),
    }
}
