//! Waits for a debugger or SIGCONT. The process keeps running, since launchers react to stopped ranks.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use super::process;
use super::signals::SignalSet;

static CONTINUED: AtomicBool = AtomicBool::new(false);

extern "C" fn on_continue(_: c_int) {
    CONTINUED.store(true, Ordering::Relaxed);
}

/// Calls `announce` once SIGCONT can no longer be missed.
pub fn wait(announce: impl FnOnce()) {
    CONTINUED.store(false, Ordering::Relaxed);
    // SAFETY: zeroed sigactions are valid, and the handler only stores to an atomic.
    let previous_action = unsafe {
        let (mut action, mut previous): (libc::sigaction, libc::sigaction) = (mem::zeroed(), mem::zeroed());
        action.sa_sigaction = on_continue as extern "C" fn(c_int) as usize;
        action.sa_flags = libc::SA_RESTART;
        libc::sigaction(libc::SIGCONT, &action, &mut previous);
        previous
    };
    let previous_mask = SignalSet::of(&[libc::SIGCONT]).mask(libc::SIG_UNBLOCK);
    // Under Yama only ancestors may attach, unless the process allows more.
    allow_tracer(libc::PR_SET_PTRACER_ANY);

    announce();
    while !CONTINUED.load(Ordering::Relaxed) && process::status_field("self", "TracerPid").unwrap_or(0) == 0 {
        if nap_was_held_up() {
            break;
        }
    }

    allow_tracer(0);
    previous_mask.mask(libc::SIG_SETMASK);
    // SAFETY: puts back what sigaction returned.
    unsafe { libc::sigaction(libc::SIGCONT, &previous_action, ptr::null_mut()) };
}

/// A debugger that attaches and detaches again never lets us see it, but it interrupts the nap and
/// makes it long. A signal handler only interrupts it, and a busy machine only makes it long.
fn nap_was_held_up() -> bool {
    const NAP: Duration = Duration::from_millis(20);
    let start = Instant::now();
    let interrupted =
        SignalSet::of(&[]).take(NAP).is_err_and(|error| error.kind() == io::ErrorKind::Interrupted);
    interrupted && start.elapsed() > 3 * NAP
}

fn allow_tracer(tracer: libc::c_ulong) {
    if !process::is_privileged() {
        // SAFETY: takes no pointers.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, tracer, 0, 0, 0) };
    }
}
