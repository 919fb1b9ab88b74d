//! Keeps new descriptors away from the numbers 0 to 2 in a process that has closed some of them.
//!
//! A file or socket with such a number would receive the program's output.

use std::mem;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags};

/// Occupies the closed standard descriptors until it is dropped. That also covers what other libraries open
/// meanwhile. Reads and writes on a placeholder fail with EBADF, as they do on a closed descriptor.
pub struct Reserved(Vec<OwnedFd>);

pub fn reserve() -> Reserved {
    let mut placeholders = Vec::new();
    while let Ok(placeholder) = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
        if placeholder.as_raw_fd() > libc::STDERR_FILENO {
            break;
        }
        placeholders.push(placeholder);
    }
    Reserved(placeholders)
}

impl Drop for Reserved {
    fn drop(&mut self) {
        for placeholder in self.0.drain(..) {
            // Another thread may have put a file of its own there with dup2.
            let flags = rustix::fs::fcntl_getfl(&placeholder).unwrap_or(OFlags::empty());
            if !flags.contains(OFlags::PATH) {
                mem::forget(placeholder);
            }
        }
    }
}
