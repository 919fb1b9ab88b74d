//! Files that the processes of one node map: words to change and sleep on, and bytes to read.

use std::fs::File;
use std::ops::Deref;
use std::sync::atomic::AtomicU32;
use std::time::Duration;
use std::{io, ptr, slice};

use rustix::fs::FallocateFlags;
use rustix::mm::{MapFlags, ProtFlags};
use rustix::thread::futex;

use super::signals;

/// The model check puts another type in its place.
pub type Word = AtomicU32;

/// Gives `file` at least `length` bytes of real space, so that a full disk is an error now and not a SIGBUS
/// later. Unlike posix_fallocate, this never falls back to writing over what a neighbour has stored.
pub fn allocate(file: &File, length: usize) -> io::Result<()> {
    signals::without_write_signals(|| {
        rustix::io::retry_on_intr(|| rustix::fs::fallocate(file, FallocateFlags::empty(), 0, length as u64))?;
        Ok(())
    })
}

/// Maps `count` words of `file`. The mapping is never removed, so the reference stays sound.
pub fn map(file: &File, count: usize) -> io::Result<&'static [Word]> {
    let length = count * size_of::<Word>();
    allocate(file, length)?;
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: asks for a new mapping at an address of the kernel's choice.
    let address = unsafe { rustix::mm::mmap(ptr::null_mut(), length, access, MapFlags::SHARED, file, 0) }?;
    // SAFETY: the address is page-aligned, stays mapped for that length, and is only ever used atomically.
    Ok(unsafe { slice::from_raw_parts(address.cast(), count) })
}

/// A whole file that nobody writes to or cuts any more.
pub struct ReadOnlyMap(&'static [u8]);

impl ReadOnlyMap {
    /// Refuses a file that may still be written.
    pub fn of(file: &File) -> io::Result<Self> {
        let status = file.metadata()?;
        if !status.permissions().readonly() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let length = usize::try_from(status.len()).map_err(io::Error::other)?;
        // SAFETY: asks for a new mapping at an address of the kernel's choice.
        let address =
            unsafe { rustix::mm::mmap(ptr::null_mut(), length, ProtFlags::READ, MapFlags::SHARED, file, 0) }?;
        // SAFETY: it stays mapped until the drop, and no borrow outlives that. The file does not change.
        Ok(Self(unsafe { slice::from_raw_parts(address.cast(), length) }))
    }
}

impl Deref for ReadOnlyMap {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.0
    }
}

impl Drop for ReadOnlyMap {
    fn drop(&mut self) {
        // SAFETY: this is the whole of our own mapping, and nothing borrows it any more.
        _ = unsafe { rustix::mm::munmap(self.0.as_ptr().cast_mut().cast(), self.0.len()) };
    }
}

/// Sleeps until woken or `limit` has passed, unless `word` no longer holds `seen`.
pub fn sleep(word: &Word, seen: u32, limit: Duration) {
    let limit = futex::Timespec::try_from(limit).ok();
    _ = futex::wait(word, futex::Flags::empty(), seen, limit.as_ref());
}

pub fn wake_all(word: &Word) {
    _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
}
