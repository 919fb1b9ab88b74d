//! Runs the program of `pmishim run` so that it gets our signals and does not outlive us.

use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::{io, mem, ptr};

use super::signals::SignalSet;

const FORWARDED: [c_int; 10] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGCONT,
    libc::SIGURG,
    libc::SIGXCPU,
];

/// Starts `command` from the main thread, which must then call [`wait`]. Other threads must block all signals.
pub fn spawn(command: &mut Command) -> io::Result<Child> {
    // An ignored SIGCHLD, if inherited, would discard the child's status.
    // SAFETY: the default action needs no handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    let original_mask = awaited().mask(libc::SIG_BLOCK);
    let parent = std::process::id() as libc::pid_t;
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe {
        command.pre_exec(move || {
            original_mask.mask(libc::SIG_SETMASK);
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            if libc::getppid() != parent {
                libc::_exit(1);
            }
            Ok(())
        })
    };
    command.spawn()
}

fn awaited() -> SignalSet {
    SignalSet::of(&[&FORWARDED[..], &[libc::SIGCHLD]].concat())
}

/// Forwards signals to `child` until it ends.
pub fn wait(child: &mut Child) -> io::Result<ExitStatus> {
    let awaited = awaited();
    loop {
        if let Some(status) = child.try_wait()? {
            awaited.mask(libc::SIG_UNBLOCK);
            return Ok(status);
        }
        // SAFETY: a zeroed siginfo is valid, and the child is not reaped yet, so its id is still its own.
        unsafe {
            let mut details: libc::siginfo_t = mem::zeroed();
            let signal = libc::sigwaitinfo(&awaited.0, &mut details);
            // A terminal signals the whole process group, so the child has that one already.
            let from_terminal =
                details.si_code == libc::SI_KERNEL && matches!(signal, libc::SIGINT | libc::SIGQUIT);
            if FORWARDED.contains(&signal) && !from_terminal {
                libc::kill(child.id() as libc::pid_t, signal);
            }
        }
    }
}

/// Dies as the child did, so that the launcher reports the signal. The core file stays the child's.
pub fn die_of(signal: c_int) -> ! {
    // SAFETY: the limit is initialised, and a zeroed sigaction is the default action.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::sigaction(signal, &mem::zeroed(), ptr::null_mut());
        SignalSet::of(&[signal]).mask(libc::SIG_UNBLOCK);
        libc::raise(signal);
    }
    super::process::exit_now(128 + signal)
}
