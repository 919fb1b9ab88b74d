//! Writes messages so that they reach the user whole.

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::{check, signals};

/// Launchers read a rank's pipe in pieces of this size and forward each as it is, so a line that lay
/// across two pieces would get other ranks' output in its middle.
const FORWARDED_PIECE: usize = 4096;

pub fn write(mut message: &[u8]) {
    wait_until_unread_at_most(FORWARDED_PIECE.saturating_sub(message.len()));
    while !message.is_empty() {
        // SAFETY: the buffer is as long as stated.
        let write =
            || check(unsafe { libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len()) });
        match signals::without_write_signals(write) {
            Ok(written @ 1..) => message = &message[written as usize..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => return,
        }
    }
}

/// Gives the launcher a moment to read what was written, before the job is killed.
pub fn drain() {
    wait_until_unread_at_most(0);
}

fn wait_until_unread_at_most(bytes: usize) {
    const PATIENCE: Duration = Duration::from_millis(500);
    // A reader that collects the output only at the end costs one wait, not one per line.
    static READER_IS_IDLE: AtomicBool = AtomicBool::new(false);
    let start = Instant::now();
    while unread_in_pipe() > bytes {
        if READER_IS_IDLE.load(Ordering::Relaxed) || start.elapsed() > PATIENCE {
            return READER_IS_IDLE.store(true, Ordering::Relaxed);
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    READER_IS_IDLE.store(false, Ordering::Relaxed);
}

fn unread_in_pipe() -> usize {
    let mut status = MaybeUninit::<libc::stat>::zeroed();
    let mut unread: c_int = 0;
    // SAFETY: each call writes one value of the type that it is given, and a zeroed stat is valid.
    unsafe {
        libc::fstat(libc::STDERR_FILENO, status.as_mut_ptr());
        if status.assume_init().st_mode & libc::S_IFMT == libc::S_IFIFO {
            libc::ioctl(libc::STDERR_FILENO, libc::FIONREAD, &mut unread);
        }
    }
    unread as usize
}
