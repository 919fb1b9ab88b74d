//! Waits for a debugger or SIGCONT. The process keeps running, since launchers react to stopped ranks.

use std::ffi::c_int;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{mem, ptr};

use super::process;
use super::signals::{self, SignalSet};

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

    let sentry = post_sentry().inspect_err(|error| log::info!("a brief attach may go unnoticed: {error}"));
    announce();
    while !CONTINUED.load(Ordering::Relaxed) && process::status_field("self", "TracerPid").unwrap_or(0) == 0 {
        thread::sleep(Duration::from_millis(20));
    }
    if let Ok((line, sentry)) = sentry {
        _ = line.shutdown(std::net::Shutdown::Both);
        _ = sentry.join();
    }

    allow_tracer(0);
    previous_mask.mask(libc::SIG_SETMASK);
    // SAFETY: puts back what sigaction returned.
    unsafe { libc::sigaction(libc::SIGCONT, &previous_action, ptr::null_mut()) };
}

/// A debugger that attaches and detaches again never shows in `TracerPid`, but its stop interrupts a socket
/// read that has a time limit (signal(7)). The thread blocks all signals, so no handler does that.
fn post_sentry() -> io::Result<(UnixStream, JoinHandle<()>)> {
    let (mut ours, mut theirs) = UnixStream::pair()?;
    theirs.set_read_timeout(Some(Duration::from_secs(365 * 24 * 3600)))?;
    let watch = move || {
        _ = theirs.write(&[0]);
        if theirs.read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {
            CONTINUED.store(true, Ordering::Relaxed);
        }
    };
    let sentry = signals::spawn("pmishim-pause", Box::new(watch))?;
    // It must be running before anyone is told to attach.
    _ = ours.read_exact(&mut [0]);
    Ok((ours, sentry))
}

fn allow_tracer(tracer: libc::c_ulong) {
    if !process::is_privileged() {
        // SAFETY: takes no pointers.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, tracer, 0, 0, 0) };
    }
}
