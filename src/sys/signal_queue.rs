//! Signals as data. All of this is async-signal-safe.

use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{io, mem, slice};

use crate::sys::signals::SignalSet;

#[derive(Clone, Copy)]
pub struct Signal {
    pub number: c_int,
    /// 0 for the kernel, or for a process in another PID namespace.
    pub sender: u32,
    /// As in `siginfo_t`: above 0 if the kernel made it.
    pub code: c_int,
    /// What sigqueue sent with it.
    pub value: u64,
}

/// Gives the process that reads it its own pending signals, which all its threads must block.
pub struct SignalQueue(OwnedFd);

impl SignalQueue {
    pub fn open() -> io::Result<Self> {
        Self::of_set(&SignalSet::all())
    }

    pub fn of(signals: &[c_int]) -> io::Result<Self> {
        Self::of_set(&SignalSet::of(signals))
    }

    fn of_set(set: &SignalSet) -> io::Result<Self> {
        // SAFETY: the set is initialised.
        let descriptor = unsafe { libc::signalfd(-1, &set.0, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(descriptor) }))
    }

    /// The next pending signal, without waiting for one.
    pub fn take(&self) -> Option<Signal> {
        // SAFETY: the struct is plain integers, so zeros are valid.
        let mut details: libc::signalfd_siginfo = unsafe { mem::zeroed() };
        // SAFETY: so is any other content, and the slice covers exactly the struct.
        let bytes =
            unsafe { slice::from_raw_parts_mut((&raw mut details).cast::<u8>(), size_of_val(&details)) };
        rustix::io::read(&self.0, bytes).ok()?;
        Some(Signal {
            number: details.ssi_signo as c_int,
            sender: details.ssi_pid,
            code: details.ssi_code,
            value: details.ssi_ptr,
        })
    }
}

impl AsFd for SignalQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
