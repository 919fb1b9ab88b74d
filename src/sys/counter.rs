//! Counters in a file, which the processes of one node can change and sleep on.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU32;
use std::time::Duration;
use std::{io, ptr, slice};

/// The mapping is never removed, which makes the reference sound for as long as anyone holds it.
pub fn map(file: &File, count: usize) -> io::Result<&'static [AtomicU32]> {
    let (descriptor, length) = (file.as_raw_fd(), count * size_of::<AtomicU32>());
    // With its space allocated, a full disk is an error now and not a SIGBUS later. Unlike
    // posix_fallocate, this never falls back to writing over a neighbour's count.
    // SAFETY: takes no pointers.
    let allocate = || super::check(unsafe { libc::fallocate(descriptor, 0, 0, length as _) });
    super::signals::without_write_signals(allocate)?;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: asks for a new mapping at an address of the kernel's choice.
    let address = unsafe { libc::mmap(ptr::null_mut(), length, access, libc::MAP_SHARED, descriptor, 0) };
    if address == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the address is page-aligned, stays mapped for that length, and is only ever used atomically.
    Ok(unsafe { slice::from_raw_parts(address.cast(), count) })
}

/// Sleeps until woken or `limit` has passed, unless `counter` no longer holds `seen`.
pub fn sleep(counter: &AtomicU32, seen: u32, limit: Duration) {
    let limit = super::signals::timespec(limit);
    // SAFETY: the word and the limit are valid for the call.
    unsafe { libc::syscall(libc::SYS_futex, counter.as_ptr(), libc::FUTEX_WAIT, seen, &limit) };
}

pub fn wake_all(counter: &AtomicU32) {
    // SAFETY: the word is valid for the call.
    unsafe { libc::syscall(libc::SYS_futex, counter.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}
