//! Keeps our threads and writes out of the host's signal handling.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, ptr};

#[derive(Clone, Copy)]
pub struct SignalSet(pub(super) libc::sigset_t);

impl SignalSet {
    pub fn of(signals: &[c_int]) -> Self {
        let mut set = MaybeUninit::uninit();
        // SAFETY: sigemptyset initialises the set, and sigaddset checks each number.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            for &signal in signals {
                libc::sigaddset(set.as_mut_ptr(), signal);
            }
            Self(set.assume_init())
        }
    }

    pub fn all() -> Self {
        let mut set = Self::of(&[]);
        // SAFETY: the set is initialised.
        unsafe { libc::sigfillset(&mut set.0) };
        set
    }

    /// Blocks these signals in this thread, and returns the old mask.
    pub fn block(&self) -> Self {
        self.change_mask(libc::SIG_BLOCK)
    }

    /// Unblocks these signals in this thread, and returns the old mask.
    pub fn unblock(&self) -> Self {
        self.change_mask(libc::SIG_UNBLOCK)
    }

    /// Makes this set the thread's mask.
    pub fn restore(&self) {
        self.change_mask(libc::SIG_SETMASK);
    }

    fn change_mask(&self, how: c_int) -> Self {
        let mut previous = Self::of(&[]);
        // SAFETY: both sets are initialised.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut previous.0) };
        previous
    }

    /// Takes one pending signal of this set, if there is one.
    fn discard_pending(&self) {
        let no_wait = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the set and the limit are initialised, and the details may be NULL.
        unsafe { libc::sigtimedwait(&self.0, ptr::null_mut(), &no_wait) };
    }
}

/// For a tool that is started by a thread which blocks signals.
pub fn unblock_in_child(command: &mut Command) {
    let unblock = || {
        SignalSet::of(&[]).restore();
        Ok(())
    };
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe { command.pre_exec(unblock) };
}

/// Runs `write` so that a closed pipe or a file size limit gives an error, not a fatal signal.
pub fn without_write_signals<T>(write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let previous_mask = SignalSet::of(&[libc::SIGPIPE, libc::SIGXFSZ]).block();
    let result = write();
    if let Err(error) = &result {
        match error.raw_os_error() {
            Some(libc::EPIPE) => SignalSet::of(&[libc::SIGPIPE]).discard_pending(),
            Some(libc::EFBIG) => SignalSet::of(&[libc::SIGXFSZ]).discard_pending(),
            _ => {}
        }
    }
    previous_mask.restore();
    result
}
