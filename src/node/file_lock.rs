//! An exclusive lock on a file of the node's folder.

use std::fs::File;
use std::io;

use rustix::fs::FlockOperation;

pub struct FileLock<'a>(&'a File);

impl<'a> FileLock<'a> {
    /// Waits for the lock, also through the host's signals.
    pub fn take(file: &'a File) -> io::Result<Self> {
        rustix::io::retry_on_intr(|| rustix::fs::flock(file, FlockOperation::LockExclusive))?;
        Ok(Self(file))
    }
}

impl Drop for FileLock<'_> {
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}
