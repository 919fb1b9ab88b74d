//! A deadline that the kernel enforces, with no thread and no handler.

use std::time::Duration;
use std::{io, mem, ptr};

/// Kills this process with SIGKILL when its time is up, unless it is dropped first.
pub struct KillTimer(libc::timer_t);

impl KillTimer {
    pub fn start(after: Duration) -> io::Result<Self> {
        let mut id: libc::timer_t = ptr::null_mut();
        // SAFETY: a zeroed sigevent is valid, and both pointers are to whole values.
        let status = unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            event.sigev_notify = libc::SIGEV_SIGNAL;
            event.sigev_signo = libc::SIGKILL;
            libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut id)
        };
        if status != 0 {
            return Err(io::Error::last_os_error());
        }
        let once = libc::itimerspec {
            it_interval: libc::timespec { tv_sec: 0, tv_nsec: 0 },
            it_value: libc::timespec { tv_sec: after.as_secs() as _, tv_nsec: after.subsec_nanos() as _ },
        };
        // SAFETY: the timer exists, and its old setting may be NULL.
        unsafe { libc::timer_settime(id, 0, &once, ptr::null_mut()) };
        Ok(Self(id))
    }
}

impl Drop for KillTimer {
    fn drop(&mut self) {
        // SAFETY: the timer exists, and is deleted only here.
        unsafe { libc::timer_delete(self.0) };
    }
}
