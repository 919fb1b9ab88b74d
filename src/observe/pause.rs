//! `PMISHIM_PAUSE`: holds chosen ranks before init, so that a debugger can attach.

use super::identity::Identity;
use crate::settings::Settings;
use crate::sys;

pub fn if_asked(settings: &Settings, identity: &Identity) {
    if !settings.pause.contains(identity.place().rank) {
        return;
    }
    let pid = std::process::id();
    let message = format!(
        "paused on host {}, pid {pid} (PMISHIM_PAUSE). There, attach with `gdb -p {pid}`, or go on with \
         `kill -CONT {pid}`",
        identity.host
    );
    sys::debugger::wait(|| identity.say(&message));
    identity.say("resuming");
}

/// Whether another rank may be sitting in a debugger, for a time that this one cannot measure.
pub fn holds_a_peer(settings: &Settings, identity: &Identity) -> bool {
    let place = identity.place();
    match settings.pause.iter().find(|&paused| paused != place.rank) {
        Some(paused) => paused < place.size.unwrap_or(u32::MAX),
        None => false,
    }
}
