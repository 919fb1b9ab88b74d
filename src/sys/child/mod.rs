//! Runs the program of `pmishim run` as if it had been started in our place: it gets each signal once,
//! stops and continues with us, and does not outlive us.

mod sibling;

use std::collections::VecDeque;
use std::ffi::c_int;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{io, ptr};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{self, Pid, Resource, Rlimit, WaitOptions};

use self::sibling::Sibling;
use super::signal_queue::{Signal, SignalQueue};
use super::signals::SignalSet;
use super::startup::InheritedSignals;

/// How long a launcher that signals a job's processes one by one may take from us to the sibling.
const BROADCAST_TIME: Duration = Duration::from_millis(50);
/// How long a program that handles a stop signal may take to stop.
const STOP_TIME: Duration = Duration::from_secs(5);
const STOP_SIGNALS: [c_int; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
const ENDING_SIGNALS: [c_int; 3] = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM];
/// How long after the program's death the signal that ends the whole job may reach us.
const ENDING_TIME: Duration = Duration::from_millis(200);

pub struct Ended {
    pub status: ExitStatus,
    /// The process that told us, too, to end.
    pub terminated_by: Option<u32>,
}

pub struct Child {
    pid: Pid,
    signals: SignalQueue,
    sibling: Sibling,
    /// Signals that we got and that the program may lack, oldest first, each with the time it came.
    undecided: VecDeque<(Signal, Instant)>,
    /// The last stop signal that we got, with its time, until SIGCONT comes.
    stop_request: Option<(c_int, Instant)>,
    is_stopped: bool,
    terminated_by: Option<u32>,
}

impl Child {
    /// Must be called from the main thread, while all other threads block all signals.
    pub fn spawn(command: &mut Command, inherited: &InheritedSignals) -> io::Result<Self> {
        SignalSet::all().block();
        let signals = SignalQueue::open()?;
        let sibling = Sibling::start(&signals)?;
        let parent = process::getpid();
        // SAFETY: the closure makes only async-signal-safe calls.
        unsafe {
            command.pre_exec(move || {
                process::set_parent_process_death_signal(Some(process::Signal::KILL))?;
                if process::getppid() != Some(parent) {
                    super::process::exit_now(1);
                }
                Ok(())
            })
        };
        inherited.restore_before_exec(command);
        let pid = Pid::from_child(&command.spawn()?);
        Ok(Self {
            pid,
            signals,
            sibling,
            undecided: VecDeque::new(),
            stop_request: None,
            is_stopped: false,
            terminated_by: None,
        })
    }

    pub fn id(&self) -> u32 {
        self.pid.as_raw_nonzero().get() as u32
    }

    /// Passes signals on until the program ends.
    pub fn wait(mut self) -> io::Result<Ended> {
        loop {
            self.take_signals();
            if let Some(status) = self.check_program()? {
                self.wait_for_ending_signal(status);
                // What is left to do may hang, so the usual ways to end a process must work again.
                SignalSet::of(&[libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM]).unblock();
                return Ok(Ended { status, terminated_by: self.terminated_by });
            }
            self.forward_signals();
            self.stop_with_program();
            self.wait_for_news();
        }
    }

    /// A launcher may signal the program before it signals us, or kills us.
    fn wait_for_ending_signal(&mut self, status: ExitStatus) {
        // A shell gives its child's signal as a status.
        let signal = status.signal().unwrap_or(status.code().unwrap_or(0) - 128);
        if signal != libc::SIGKILL && !ENDING_SIGNALS.contains(&signal) {
            return;
        }
        let start = Instant::now();
        while self.terminated_by.is_none() && start.elapsed() < ENDING_TIME {
            std::thread::sleep(ENDING_TIME / 40);
            self.take_signals();
        }
    }

    fn take_signals(&mut self) {
        // Before our own signals are read, so that these reports are of no later ones.
        self.sibling.collect();
        while let Some(signal) = self.signals.take() {
            let is_from_our_child = signal.number == libc::SIGCHLD && signal.code > 0;
            if is_from_our_child || signal.sender == std::process::id() {
                continue;
            }
            if ENDING_SIGNALS.contains(&signal.number) {
                self.terminated_by = Some(signal.sender);
            }
            // As in the kernel, a stop signal and SIGCONT cancel each other while they are pending.
            if signal.number == libc::SIGCONT {
                self.stop_request = None;
                self.cancel(&STOP_SIGNALS);
            } else if STOP_SIGNALS.contains(&signal.number) {
                self.stop_request = Some((signal.number, Instant::now()));
                self.cancel(&[libc::SIGCONT]);
                // This one's report must be in by the time that SIGCONT cancels it.
                self.sibling.catch_up();
            }
            self.undecided.push_back((signal, Instant::now()));
        }
    }

    /// The sibling's reports go too. One that stayed would make the next such signal to us alone look like one
    /// that the program has got already.
    fn cancel(&mut self, numbers: &[c_int]) {
        self.undecided.retain(|(earlier, _)| !numbers.contains(&earlier.number));
        self.sibling.forget(numbers);
    }

    /// Its status, if it has ended.
    fn check_program(&mut self) -> io::Result<Option<ExitStatus>> {
        let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        while let Some((_, status)) = process::waitpid(Some(self.pid), changes)? {
            if status.exited() || status.signaled() {
                return Ok(Some(ExitStatus::from_raw(status.as_raw())));
            }
            self.is_stopped = status.stopped();
        }
        Ok(None)
    }

    fn forward_signals(&mut self) {
        self.sibling.collect();
        while let Some(&(signal, time)) = self.undecided.front() {
            let mut is_broadcast = self.sibling.also_got(&signal);
            if !is_broadcast {
                if time.elapsed() < BROADCAST_TIME {
                    return;
                }
                self.sibling.catch_up();
                is_broadcast = self.sibling.also_got(&signal);
            }
            // A program that has made a process group of its own misses what is sent to ours.
            let is_in_our_group = process::getpgid(Some(self.pid)) == Ok(process::getpgrp());
            if !is_broadcast || !is_in_our_group {
                self.send(&signal);
            }
            self.undecided.pop_front();
        }
    }

    fn send(&self, signal: &Signal) {
        let pid = self.pid.as_raw_nonzero().get();
        let value = libc::sigval { sival_ptr: ptr::without_provenance_mut(signal.value as usize) };
        // SAFETY: the value is never followed, and the child is not reaped yet, so its id is still its own.
        unsafe {
            if signal.code == libc::SI_QUEUE {
                libc::sigqueue(pid, signal.number, value);
            } else {
                libc::kill(pid, signal.number);
            }
        }
    }

    /// Shows our parent that the program has stopped. A program that somebody stops by its own id will be
    /// continued in the same way, which would leave us stopped, so that is not followed.
    fn stop_with_program(&mut self) {
        let Some((number, time)) = self.stop_request else { return };
        if self.is_stopped && time.elapsed() < STOP_TIME {
            self.stop_request = None;
            self.undecided.retain(|(signal, _)| signal.number != number);
            take_default_action(number);
        }
    }

    fn wait_for_news(&self) {
        let mut events = vec![PollFd::new(&self.signals, PollFlags::IN)];
        if let Some(socket) = self.sibling.socket() {
            events.push(PollFd::from_borrowed_fd(socket, PollFlags::IN));
        }
        let mut limit = None;
        if let Some((_, time)) = self.undecided.front() {
            limit = Timespec::try_from(BROADCAST_TIME.saturating_sub(time.elapsed())).ok();
        }
        _ = rustix::event::poll(&mut events, limit.as_ref());
    }
}

/// Dies as the child did, so that the launcher reports the signal. The core file stays the child's.
pub fn die_of(signal: c_int) -> ! {
    _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    take_default_action(signal);
    super::process::exit_now(128 + signal)
}

fn take_default_action(signal: c_int) {
    // SAFETY: the default action needs no handler.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    let previous_mask = SignalSet::of(&[signal]).unblock();
    previous_mask.restore();
}
