//! Gives libpmix's server the socket of a client that we have accepted and checked.
//!
//! libpmix cannot be handed one. It opens a port on the loopback interface, believes the user id that a client
//! sends, and serves nobody while one connection stays silent. So the command defines `accept` itself. Whatever
//! connects to that port is closed unread, and libpmix gets the next of our sockets in its place.

use std::ffi::c_int;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{IntoRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// Past this, the library is taken to accept its clients by some other call.
const TIME_LIMIT: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(100);

static IS_ON: AtomicBool = AtomicBool::new(false);
static NEXT_CLIENT: Mutex<Option<OwnedFd>> = Mutex::new(None);
static TAKEN: Condvar = Condvar::new();

/// Makes [`accept`] the program's own, which takes the place of libc's in every library that it loads. The
/// library must never do this: it lives in other people's programs.
#[macro_export]
macro_rules! define_accept {
    () => {
        #[cfg(not(test))]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn accept(
            listener: std::ffi::c_int,
            address: *mut libc::sockaddr,
            length: *mut libc::socklen_t,
        ) -> std::ffi::c_int {
            // SAFETY: the caller's promises are those of libc's function.
            unsafe { $crate::sys::pmix::handover::accept(listener, address, length) }
        }
    };
}

/// Must come before libpmix opens its port.
pub fn turn_on() {
    IS_ON.store(true, Ordering::SeqCst);
}

/// # Safety
/// As for accept(2).
pub unsafe fn accept(listener: c_int, address: *mut libc::sockaddr, length: *mut libc::socklen_t) -> c_int {
    // SAFETY: the caller's promise.
    let accepted = unsafe { libc::accept4(listener, address, length, 0) };
    if !IS_ON.load(Ordering::SeqCst) {
        return accepted;
    }
    // SAFETY: nothing else has this descriptor, and closing -1 does no harm.
    unsafe { libc::close(accepted) };
    if let Some(client) = NEXT_CLIENT.lock().take() {
        TAKEN.notify_one();
        return client.into_raw_fd();
    }
    // At most other errors libpmix stops listening for good.
    // SAFETY: this is the calling thread's own errno.
    unsafe { *libc::__errno_location() = libc::EAGAIN };
    -1
}

/// Returns once libpmix, which listens on `port`, has taken `client`.
pub fn give(client: OwnedFd, port: SocketAddr) -> io::Result<()> {
    let start = Instant::now();
    let mut next = NEXT_CLIENT.lock();
    *next = Some(client);
    while next.is_some() {
        if start.elapsed() > TIME_LIMIT {
            return Err(io::ErrorKind::TimedOut.into());
        }
        // This only makes libpmix call `accept`.
        _ = TcpStream::connect_timeout(&port, RETRY_AFTER);
        TAKEN.wait_for(&mut next, RETRY_AFTER);
    }
    Ok(())
}
