//! How the program of `pmishim run` ended.

use pmishim::model::signal;

/// What launchers end a job with.
const TERMINATIONS: [i32; 4] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGKILL];
const CRASHES: [i32; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGSYS];

pub struct Ending {
    /// As a shell gives it.
    pub code: i32,
    pub used_pmi: bool,
    pub has_finalized: bool,
    /// Whether the launcher is known to have told the rank to end. The first release does not say.
    pub by_launcher: bool,
    pub time: u64,
}

impl Ending {
    fn signal(&self) -> Option<i32> {
        if (129..160).contains(&self.code) { Some(self.code - 128) } else { None }
    }

    pub fn is_healthy(&self) -> bool {
        self.code == 0 && self.used_pmi && self.has_finalized
    }

    pub fn is_termination(&self) -> bool {
        let has_its_signal = self.signal().is_some_and(|signal| TERMINATIONS.contains(&signal));
        has_its_signal || (self.by_launcher && !self.is_healthy())
    }

    /// A launcher's SIGKILL takes `run` too, which then records nothing. This one hit the program alone, as
    /// the kernel's does when memory runs out.
    pub fn is_kill(&self) -> bool {
        self.signal() == Some(libc::SIGKILL) && !self.by_launcher
    }

    pub fn is_crash(&self) -> bool {
        self.signal().is_some_and(|signal| CRASHES.contains(&signal)) && !self.by_launcher
    }

    /// As in `status 139 (SIGSEGV)`.
    pub fn status(&self) -> String {
        match self.signal() {
            Some(signal) => format!("status {} ({})", self.code, signal::name(signal)),
            None => format!("status {}", self.code),
        }
    }

    pub fn describe(&self) -> String {
        let when = if !self.used_pmi {
            " without calling PMI"
        } else if self.code == 0 {
            " before PMI_Finalize"
        } else {
            ""
        };
        format!("the program ended with {}{when}", self.status())
    }
}
