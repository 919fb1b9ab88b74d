//! A counter in a file, which the processes of one node can add to and sleep on.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU32;
use std::time::Duration;
use std::{io, ptr};

const LENGTH: usize = size_of::<AtomicU32>();

/// The mapping is never removed, which makes the reference sound for as long as anyone holds it.
pub struct SharedCounter(pub &'static AtomicU32);

impl SharedCounter {
    pub fn map(file: &File) -> io::Result<Self> {
        let descriptor = file.as_raw_fd();
        // With its space allocated, a full disk is an error now and not a SIGBUS later. Unlike
        // posix_fallocate, this never falls back to writing over a neighbour's count.
        // SAFETY: takes no pointers.
        let allocate = || super::check(unsafe { libc::fallocate(descriptor, 0, 0, LENGTH as _) });
        super::signals::without_write_signals(allocate)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: asks for a new mapping at an address of the kernel's choice.
        let address = unsafe { libc::mmap(ptr::null_mut(), LENGTH, access, libc::MAP_SHARED, descriptor, 0) };
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the address is page-aligned, stays mapped, and is only ever used atomically.
        Ok(Self(unsafe { AtomicU32::from_ptr(address.cast()) }))
    }

    /// Sleeps until woken or `limit` has passed, unless the counter no longer holds `seen`.
    pub fn sleep(&self, seen: u32, limit: Duration) {
        let limit = super::signals::timespec(limit);
        // SAFETY: the word and the limit are valid for the call.
        unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), libc::FUTEX_WAIT, seen, &limit) };
    }

    pub fn wake_all(&self) {
        // SAFETY: the word is valid for the call.
        unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
    }
}
