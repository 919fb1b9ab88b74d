//! Tells a signal that was sent to the whole job from one that was sent to `pmishim run` alone.
//!
//! Nothing in a signal says whether it went to a process group, or to every process of a Slurm step. The
//! program then has it already, and must not get it from us again. So an idle sibling of the program, whose
//! process id nobody knows, reports the signals that reach it too.

use std::ffi::{c_int, c_uint};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::process::{self, Pid, WaitOptions};

use crate::sys::signal_queue::{Signal, SignalQueue};

/// In place of a signal's number: all that arrived before the question has been reported.
const UP_TO_DATE: u32 = 0;
const ANSWER_LIMIT: Duration = Duration::from_secs(1);
/// A report that no signal of ours has matched by then was of a signal to the sibling alone.
const REPORT_LIFETIME: Duration = Duration::from_secs(2);

pub struct Sibling {
    pid: Pid,
    socket: OwnedFd,
    reports: Vec<Report>,
    is_alive: bool,
}

struct Report {
    number: c_int,
    sender: u32,
    time: Instant,
}

impl Sibling {
    /// The calling thread must have all signals blocked.
    pub fn start(signals: &SignalQueue) -> io::Result<Self> {
        let (socket, siblings_end) =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        // SAFETY: the child makes only async-signal-safe calls, and never returns.
        let pid = unsafe { libc::fork() };
        if pid < 0 {
            return Err(io::Error::last_os_error());
        }
        match Pid::from_raw(pid) {
            Some(pid) => Ok(Self { pid, socket, reports: Vec::new(), is_alive: true }),
            None => report_signals(signals, &siblings_end),
        }
    }

    /// Becomes readable when there are reports to [collect](Self::collect).
    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        if self.is_alive { Some(self.socket.as_fd()) } else { None }
    }

    /// Takes in the reports that have arrived. Returns whether the answer to a question was among them.
    pub fn collect(&mut self) -> bool {
        self.reports.retain(|report| report.time.elapsed() < REPORT_LIFETIME);
        let mut is_answered = false;
        loop {
            let mut message = [[0u8; 4]; 2];
            match net::recv(&self.socket, message.as_flattened_mut(), RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN) => return is_answered,
                Ok((0, _)) | Err(_) => {
                    self.is_alive = false;
                    return true;
                }
                Ok(_) => {}
            }
            let [number, sender] = message.map(u32::from_ne_bytes);
            if number == UP_TO_DATE {
                is_answered = true;
            } else {
                self.reports.push(Report { number: number as c_int, sender, time: Instant::now() });
            }
        }
    }

    /// Waits until it has reported all that it got so far. On a busy node it may not have run yet.
    pub fn catch_up(&mut self) {
        self.collect();
        _ = net::send(&self.socket, &[0], SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
        let limit = Timespec::try_from(ANSWER_LIMIT).ok();
        while !self.collect() {
            if rustix::event::poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], limit.as_ref()) == Ok(0) {
                // It was stopped with the whole group, and then we alone were continued.
                _ = process::kill_process(self.pid, process::Signal::CONT);
                return;
            }
        }
    }

    /// Whether it has reported `signal`. Each report answers for one signal.
    pub fn also_got(&mut self, signal: &Signal) -> bool {
        let is_same = |report: &Report| report.number == signal.number && report.sender == signal.sender;
        let Some(index) = self.reports.iter().position(is_same) else { return false };
        self.reports.remove(index);
        true
    }

    /// Drops the reports of the signals `numbers` that have been collected so far.
    pub fn forget(&mut self, numbers: &[c_int]) {
        self.reports.retain(|report| !numbers.contains(&report.number));
    }
}

impl Drop for Sibling {
    fn drop(&mut self) {
        _ = process::kill_process(self.pid, process::Signal::KILL);
        _ = process::waitpid(Some(self.pid), WaitOptions::empty());
    }
}

/// The sibling's whole life. It ends when `socket` is closed, and so with its parent.
fn report_signals(signals: &SignalQueue, socket: &OwnedFd) -> ! {
    // Not our own name, so that `pkill -USR1 pmishim` counts as a signal to the command alone.
    _ = rustix::thread::set_name(c"signal-probe");
    _ = process::set_parent_process_death_signal(Some(process::Signal::KILL));
    close_all_but(signals.as_fd().as_raw_fd(), socket.as_raw_fd());
    let send = |number: u32, sender: u32| {
        let message = [number.to_ne_bytes(), sender.to_ne_bytes()];
        _ = net::send(socket, message.as_flattened(), SendFlags::NOSIGNAL);
    };
    loop {
        let mut events = [PollFd::new(signals, PollFlags::IN), PollFd::new(socket, PollFlags::IN)];
        _ = rustix::event::poll(&mut events, None);
        let question = net::recv(socket, &mut [0u8], RecvFlags::DONTWAIT);
        while let Some(signal) = signals.take() {
            send(signal.number as u32, signal.sender);
        }
        match question {
            Err(Errno::AGAIN) => {}
            Ok((1, _)) => send(UP_TO_DATE, 0),
            _ => crate::sys::process::exit_now(0),
        }
    }
}

/// A launcher may wait for its pipes and sockets to close.
fn close_all_but(first: c_int, second: c_int) {
    let highest_kept = first.max(second);
    // SAFETY: this process uses no other descriptor again. Before Linux 5.9 the last call fails, and higher
    // descriptors stay open until the sibling ends with its parent.
    unsafe {
        for descriptor in 0..highest_kept {
            if descriptor != first && descriptor != second {
                libc::close(descriptor);
            }
        }
        libc::syscall(libc::SYS_close_range, highest_kept + 1, c_uint::MAX, 0);
    }
}
