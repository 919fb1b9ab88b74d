//! Tells a forked child from the rank that owns the connection, without a system call.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use super::reentry;

static CONNECTED: AtomicBool = AtomicBool::new(false);
static CHILD: AtomicBool = AtomicBool::new(false);

/// While `connected`, a fork makes a child for which [`is_child`] holds.
pub fn set_connected(connected: bool) {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        // SAFETY: the handler only touches atomics and a thread-local, and the library is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    });
    CONNECTED.store(connected, Ordering::Relaxed);
}

extern "C" fn in_child() {
    // Under aprun, Cray's library forks the node's ranks itself (open-mpi/ompi#2458).
    if CONNECTED.load(Ordering::Relaxed) && !reentry::is_inside_vendor() {
        CHILD.store(true, Ordering::Relaxed);
    }
}

#[inline]
pub fn is_child() -> bool {
    CHILD.load(Ordering::Relaxed)
}
