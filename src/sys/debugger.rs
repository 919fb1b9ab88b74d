//! Waits for a debugger or SIGCONT. A rank itself keeps running, since launchers react to stopped ranks.
//! The program of `pmishim run` is no child of theirs, and is stopped.

use std::ffi::c_int;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{mem, ptr};

use rustix::process::{PTracer, Pid, Signal, WaitId, WaitIdOptions};

use super::process_id::ProcessId;
use super::signals::SignalSet;
use super::{process, thread};

static CONTINUED: AtomicBool = AtomicBool::new(false);

extern "C" fn on_continue(_: c_int) {
    CONTINUED.store(true, Ordering::Relaxed);
}

/// Calls `announce` once SIGCONT can no longer be missed.
pub fn wait(announce: impl FnOnce()) {
    CONTINUED.store(false, Ordering::Relaxed);
    // SAFETY: zeroed sigactions are valid, and the handler only stores to an atomic.
    let previous_action = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        let mut previous: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_continue as extern "C" fn(c_int) as usize;
        action.sa_flags = libc::SA_RESTART;
        libc::sigaction(libc::SIGCONT, &action, &mut previous);
        previous
    };
    let previous_mask = SignalSet::of(&[libc::SIGCONT]).unblock();
    // Under Yama only ancestors may attach, unless the process allows more.
    allow_tracer(PTracer::Any);

    let detector = AttachDetector::start();
    if let Err(error) = &detector {
        log::info!("a brief attach may go unnoticed: {error}");
    }
    announce();
    while !CONTINUED.load(Ordering::Relaxed) && !is_traced(std::process::id()) {
        std::thread::sleep(Duration::from_millis(20));
    }
    if let Ok(detector) = detector {
        detector.stop();
    }

    allow_tracer(PTracer::None);
    previous_mask.restore();
    // SAFETY: puts back what sigaction returned.
    unsafe { libc::sigaction(libc::SIGCONT, &previous_action, ptr::null_mut()) };
}

/// Makes the child of `command` wait for [`stop_child`] before its first instruction.
pub fn stop_at_exec(command: &mut Command) {
    // SAFETY: the closure makes only async-signal-safe calls, and the request takes no pointers.
    unsafe {
        command.pre_exec(|| {
            allow_tracer(PTracer::Any);
            libc::ptrace(libc::PTRACE_TRACEME, 0, 0usize, 0usize);
            Ok(())
        })
    };
}

/// Leaves a child that was started after [`stop_at_exec`] stopped, and free for a debugger.
pub fn stop_child(child: u32) {
    let Some(pid) = Pid::from_raw(child as i32) else { return };
    // This alone has to do where tracing is forbidden, though the program may have run a little by then.
    _ = rustix::process::kill_process(pid, Signal::STOP);
    let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    _ = rustix::process::waitid(WaitId::Pid(pid), changes);
    // SAFETY: takes no pointers. The last argument replaces the signal at which the child has stopped.
    unsafe { libc::ptrace(libc::PTRACE_DETACH, child as libc::pid_t, 0usize, libc::SIGSTOP as usize) };
    _ = rustix::process::waitid(WaitId::Pid(pid), changes);
}

/// Waits until a stopped child is continued. One to which a debugger attaches is continued here, or it would
/// stop again when the debugger leaves.
pub fn wait_for_child(child: ProcessId) {
    // A debugger may come and go between two looks, but then the child has stopped again. The first stop may not
    // have been counted yet.
    let stops = || super::task::status(child.pid).map_or(0, |status| status.context_switches);
    let first_stops = stops();
    while child.is_stopped() {
        if let (true, Some(pid)) =
            (is_traced(child.pid) || stops() > first_stops + 1, Pid::from_raw(child.pid as i32))
        {
            _ = rustix::process::kill_process(pid, Signal::CONT);
            return;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn is_traced(pid: u32) -> bool {
    super::task::status(pid).is_some_and(|status| status.tracer != 0)
}

fn allow_tracer(tracer: PTracer) {
    if !process::is_privileged() {
        _ = rustix::process::set_ptracer(tracer);
    }
}

/// A debugger that attaches and detaches again never shows in `TracerPid`, but its stop interrupts a socket
/// read that has a time limit (signal(7)). The thread blocks all signals, so no handler does that.
struct AttachDetector {
    socket: UnixStream,
    thread: JoinHandle<()>,
}

impl AttachDetector {
    fn start() -> io::Result<Self> {
        let (mut socket, mut threads_end) = UnixStream::pair()?;
        threads_end.set_read_timeout(Some(Duration::from_secs(365 * 24 * 3600)))?;
        let thread = thread::spawn("pmishim-pause", move || {
            _ = threads_end.write(&[0]);
            if threads_end.read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {
                CONTINUED.store(true, Ordering::Relaxed);
            }
        })?;
        // It must be running before anyone is told to attach.
        _ = socket.read_exact(&mut [0]);
        Ok(Self { socket, thread })
    }

    fn stop(self) {
        _ = self.socket.shutdown(std::net::Shutdown::Both);
        _ = self.thread.join();
    }
}
