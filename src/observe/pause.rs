//! `PMISHIM_PAUSE`: holds chosen ranks before init, so that a debugger can attach.

use std::sync::Arc;

use super::identity::Identity;
use crate::settings::Settings;
use crate::sys;
use crate::sys::process_id::ProcessId;

pub fn is_asked(settings: &Settings, identity: &Identity) -> bool {
    settings.pause.contains(identity.place().rank)
}

pub fn hold_this_process(identity: &Identity) {
    sys::debugger::wait(|| announce(identity, std::process::id()));
    identity.say("resuming");
}

/// For `pmishim run`, whose child `pid` was started after [`sys::debugger::stop_at_exec`]. Returns at once.
pub fn hold_program(identity: &Arc<Identity>, pid: u32) {
    sys::debugger::stop_child(pid);
    announce(identity, pid);
    let program = ProcessId::of(pid);
    let identity = identity.clone();
    _ = sys::thread::spawn("pmishim-pause", move || {
        sys::debugger::wait_for_child(program);
        identity.say("resuming");
    });
}

fn announce(identity: &Identity, pid: u32) {
    identity.say(&format!(
        "paused on host {}, pid {pid} (PMISHIM_PAUSE). There, attach with `gdb -p {pid}`, or go on with \
         `kill -CONT {pid}`",
        identity.host
    ));
}

/// Whether another rank may be sitting in a debugger, for a time that this one cannot measure.
pub fn holds_a_peer(settings: &Settings, identity: &Identity) -> bool {
    let place = identity.place();
    match settings.pause.iter().find(|&paused| paused != place.rank) {
        Some(paused) => paused < place.size.unwrap_or(u32::MAX),
        None => false,
    }
}
