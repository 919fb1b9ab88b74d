//! Words in a file, which the processes of one node can change and sleep on.

use std::fs::File;
use std::sync::atomic::AtomicU32;
use std::time::Duration;
use std::{io, ptr, slice};

use rustix::fs::FallocateFlags;
use rustix::mm::{MapFlags, ProtFlags};
use rustix::thread::futex;

use super::signals;

/// Gives `file` at least `length` bytes of real space, so that a full disk is an error now and not a SIGBUS
/// later. Unlike posix_fallocate, this never falls back to writing over what a neighbour has stored.
pub fn allocate(file: &File, length: usize) -> io::Result<()> {
    signals::without_write_signals(|| {
        rustix::io::retry_on_intr(|| rustix::fs::fallocate(file, FallocateFlags::empty(), 0, length as u64))?;
        Ok(())
    })
}

/// Maps `count` words of `file`. The mapping is never removed, so the reference stays sound.
pub fn map(file: &File, count: usize) -> io::Result<&'static [AtomicU32]> {
    let length = count * size_of::<AtomicU32>();
    allocate(file, length)?;
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: asks for a new mapping at an address of the kernel's choice.
    let address = unsafe { rustix::mm::mmap(ptr::null_mut(), length, access, MapFlags::SHARED, file, 0) }?;
    // SAFETY: the address is page-aligned, stays mapped for that length, and is only ever used atomically.
    Ok(unsafe { slice::from_raw_parts(address.cast(), count) })
}

/// Sleeps until woken or `limit` has passed, unless `word` no longer holds `seen`.
pub fn sleep(word: &AtomicU32, seen: u32, limit: Duration) {
    let limit = futex::Timespec::try_from(limit).ok();
    _ = futex::wait(word, futex::Flags::empty(), seen, limit.as_ref());
}

pub fn wake_all(word: &AtomicU32) {
    _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
}
