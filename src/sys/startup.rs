//! The command's entry point.
//!
//! Before an ordinary `main`, Rust ignores SIGPIPE and opens closed standard streams, and forgets how they
//! were. `pmishim run` must hand both to its program as it got them.

use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{mem, ptr};

use super::signals::SignalSet;
use super::standard_streams::{self, Reserved};

/// Makes `$main`, which takes an [`Inherited`] and returns the exit status, the C `main` of a `no_main` crate.
#[macro_export]
macro_rules! entry_point {
    ($main:path) => {
        #[cfg_attr(not(test), unsafe(export_name = "main"))]
        #[cfg_attr(test, allow(dead_code))]
        extern "C" fn entry_point() -> std::ffi::c_int {
            $main(&$crate::sys::startup::Inherited::take_over())
        }
    };
}

/// What the process was started with.
pub struct Inherited {
    pub signals: InheritedSignals,
    _closed_streams: Reserved,
}

#[derive(Clone)]
pub struct InheritedSignals {
    ignored: Vec<c_int>,
    mask: SignalSet,
}

impl Inherited {
    pub fn take_over() -> Self {
        let mut ignored = Vec::new();
        for signal in 1..=libc::SIGRTMAX() {
            // SAFETY: a zeroed sigaction is valid, and no new action is given.
            let action = unsafe {
                let mut action: libc::sigaction = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &mut action);
                action
            };
            if action.sa_sigaction == libc::SIG_IGN {
                ignored.push(signal);
            }
        }
        // A write to a closed pipe should give an error, and a child's status must not be discarded.
        // SAFETY: neither action needs a handler.
        unsafe {
            libc::signal(libc::SIGPIPE, libc::SIG_IGN);
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        }
        let signals = InheritedSignals { ignored, mask: SignalSet::of(&[]).block() };
        Self { signals, _closed_streams: standard_streams::reserve() }
    }
}

impl InheritedSignals {
    /// Makes the program of `command` begin with them.
    pub fn restore_before_exec(&self, command: &mut Command) {
        let signals = self.clone();
        // SAFETY: the closure makes only async-signal-safe calls.
        unsafe {
            command.pre_exec(move || {
                signals.restore();
                Ok(())
            })
        };
    }

    /// For a child between fork and exec: it makes only async-signal-safe calls.
    fn restore(&self) {
        for signal in 1..=libc::SIGRTMAX() {
            let action = if self.ignored.contains(&signal) { libc::SIG_IGN } else { libc::SIG_DFL };
            // SAFETY: neither action needs a handler, and a signal that cannot be changed gives an error.
            unsafe { libc::signal(signal, action) };
        }
        self.mask.restore();
    }
}
