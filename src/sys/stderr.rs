//! Writes messages so that they reach the user whole.

use std::cell::Cell;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FileType;
use rustix::stdio::stderr;

use super::signals;
use crate::model::text::counted;

/// Launchers read a rank's pipe in pieces of this size and forward each as it is, so a line that lay
/// across two pieces would get other ranks' output in its middle. A pipe that has room takes this much.
const PIECE: usize = 4096;
const PATIENCE: Duration = Duration::from_millis(500);
const PATIENCE_WHEN_FULL: Duration = Duration::from_secs(2);

thread_local!(static THREAD_MAY_BLOCK: Cell<bool> = const { Cell::new(true) });

/// From now on this thread drops a message that stderr does not take soon. That is for threads which end
/// the job, or must stay able to.
pub fn never_block_this_thread() {
    THREAD_MAY_BLOCK.set(false);
}

pub struct Stderr {
    may_block: bool,
    /// A reader that collects the output only at the end costs one wait, not one per line.
    reader_is_idle: AtomicBool,
    /// The messages that were dropped since the last one that got through.
    lost: AtomicU32,
}

impl Stderr {
    pub fn new(may_block: bool) -> Self {
        Self { may_block, reader_is_idle: AtomicBool::new(false), lost: AtomicU32::new(0) }
    }

    pub fn write(&self, message: &[u8]) {
        self.wait_until_unread_at_most(PIECE.saturating_sub(message.len()));
        let may_block = self.may_block && THREAD_MAY_BLOCK.get();
        let lost = self.lost.swap(0, Ordering::Relaxed);
        if lost > 0 {
            if !may_block && !has_room_within(Duration::ZERO) {
                self.lost.fetch_add(lost + 1, Ordering::Relaxed);
                return;
            }
            let notice = format!("pmishim: {} lost while stderr was full\n", counted(lost, "message"));
            write_all(notice.as_bytes(), may_block);
        }
        if !write_all(message, may_block) {
            self.lost.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Gives the launcher a moment to read what was written, before the job is killed.
    pub fn drain(&self) {
        self.wait_until_unread_at_most(0);
    }

    fn wait_until_unread_at_most(&self, bytes: usize) {
        let start = Instant::now();
        while unread_in_pipe() > bytes {
            if self.reader_is_idle.load(Ordering::Relaxed) || start.elapsed() > PATIENCE {
                self.reader_is_idle.store(true, Ordering::Relaxed);
                return;
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        self.reader_is_idle.store(false, Ordering::Relaxed);
    }
}

/// For a message from where no [`Stderr`] is at hand. It takes no lock, and does not block.
pub fn write(message: &[u8]) {
    write_all(message, false);
}

/// Returns false if it gave up waiting for room.
fn write_all(mut message: &[u8], may_block: bool) -> bool {
    while !message.is_empty() {
        let mut length = message.len();
        if !may_block {
            if !has_room_within(PATIENCE_WHEN_FULL) {
                return false;
            }
            length = length.min(PIECE);
        }
        match signals::without_write_signals(|| Ok(rustix::io::write(stderr(), &message[..length])?)) {
            Ok(written) if written > 0 => message = &message[written..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                if !has_room_within(PATIENCE_WHEN_FULL) {
                    return false;
                }
            }
            _ => break,
        }
    }
    true
}

fn has_room_within(limit: Duration) -> bool {
    let limit = Timespec::try_from(limit).ok();
    let mut wanted = [PollFd::from_borrowed_fd(stderr(), PollFlags::OUT)];
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut wanted, limit.as_ref())) == Ok(1)
}

fn unread_in_pipe() -> usize {
    let Ok(status) = rustix::fs::fstat(stderr()) else { return 0 };
    if FileType::from_raw_mode(status.st_mode) != FileType::Fifo {
        return 0;
    }
    rustix::io::ioctl_fionread(stderr()).unwrap_or(0) as usize
}
