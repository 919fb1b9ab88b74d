//! `PMISHIM_PAUSE`: holds chosen ranks before init, so that a debugger can attach.

use crate::observe::identity;
use crate::settings as config;
use crate::sys;

pub fn if_asked() {
    if !config::get().pause.contains(identity::rank_and_size().0) {
        return;
    }
    let (host, pid) = (identity::host(), std::process::id());
    let message = format!(
        "paused on host {host}, pid {pid} (PMISHIM_PAUSE). There, attach with `gdb -p {pid}`, or go on \
         with `kill -CONT {pid}`"
    );
    sys::debugger::wait(|| identity::say(&message));
    identity::say("resuming");
}

/// Whether another rank may be sitting in a debugger, for a time that this one cannot measure.
pub fn holds_a_peer() -> bool {
    let (rank, size) = identity::rank_and_size();
    config::get()
        .pause
        .iter()
        .take_while(|&paused| size.is_none_or(|size| paused < size))
        .any(|paused| paused != rank)
}
