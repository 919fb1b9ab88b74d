//! Keeps our threads and writes out of the host's signal handling.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, ptr};

use super::mailbox::Mailbox;

#[derive(Clone, Copy)]
pub struct SignalSet(pub(super) libc::sigset_t);

impl SignalSet {
    pub fn of(signals: &[c_int]) -> Self {
        let mut set = MaybeUninit::uninit();
        // SAFETY: sigemptyset initialises the set, and sigaddset checks each number.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            signals.iter().for_each(|&signal| _ = libc::sigaddset(set.as_mut_ptr(), signal));
            Self(set.assume_init())
        }
    }

    fn full() -> Self {
        let mut set = Self::of(&[]);
        // SAFETY: the set is initialised.
        unsafe { libc::sigfillset(&mut set.0) };
        set
    }

    /// Changes this thread's mask, and returns the old one.
    pub(super) fn mask(&self, how: c_int) -> Self {
        let mut previous = Self::of(&[]);
        // SAFETY: both sets are initialised.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut previous.0) };
        previous
    }

    /// Takes a pending signal of this set, waiting up to `limit` for one.
    pub(super) fn take(&self, limit: Duration) -> io::Result<c_int> {
        let limit = timespec(limit);
        // SAFETY: the set and the limit are initialised, and the details may be NULL.
        super::check(unsafe { libc::sigtimedwait(&self.0, ptr::null_mut(), &limit) })
    }
}

pub(super) fn timespec(duration: Duration) -> libc::timespec {
    libc::timespec { tv_sec: duration.as_secs() as _, tv_nsec: duration.subsec_nanos() as _ }
}

/// Runs `action` with every signal blocked, so that the threads it starts take none.
fn all_blocked<T>(action: impl FnOnce() -> T) -> T {
    let previous = SignalSet::full().mask(libc::SIG_SETMASK);
    let result = action();
    previous.mask(libc::SIG_SETMASK);
    result
}

/// The body is boxed so that the library holds one copy of the code that starts a thread.
pub fn spawn(name: &str, body: Box<dyn FnOnce() + Send>) -> io::Result<JoinHandle<()>> {
    all_blocked(|| thread::Builder::new().name(name.to_owned()).spawn(body))
}

/// Gives `body` up to `limit` on a thread of its own, for calls that cannot be cancelled.
pub fn within<T: Send + 'static>(limit: Duration, body: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let mailbox = Arc::new(Mailbox::new());
    let sender = mailbox.clone();
    let thread = spawn("pmishim-helper", Box::new(move || sender.send(body()))).ok()?;
    mailbox.receive(limit).inspect(|_| _ = thread.join())
}

/// Runs `write` so that a closed pipe or a file size limit gives an error, not a fatal signal.
pub fn without_write_signals<T>(write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let previous = SignalSet::of(&[libc::SIGPIPE, libc::SIGXFSZ]).mask(libc::SIG_BLOCK);
    let result = write();
    match result.as_ref().err().and_then(io::Error::raw_os_error) {
        Some(libc::EPIPE) => _ = SignalSet::of(&[libc::SIGPIPE]).take(Duration::ZERO),
        Some(libc::EFBIG) => _ = SignalSet::of(&[libc::SIGXFSZ]).take(Duration::ZERO),
        _ => {}
    }
    previous.mask(libc::SIG_SETMASK);
    result
}
