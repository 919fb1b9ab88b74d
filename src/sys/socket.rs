//! A stream socket that never raises SIGPIPE, whether it was inherited or is our own.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use super::check;

pub struct Socket(OwnedFd);

impl Socket {
    /// A duplicate of `descriptor`, so that the host can close or reuse the number without harm.
    pub fn inherited(descriptor: RawFd) -> Result<Self, &'static str> {
        // SAFETY: takes no pointers, and fails on a descriptor that is not open.
        let duplicate =
            check(unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3) }).map_err(|_| "is not open")?;
        // SAFETY: the duplicate is new, so nothing else owns it.
        let socket = Self(unsafe { OwnedFd::from_raw_fd(duplicate) });
        let mut kind: c_int = 0;
        let mut length = size_of::<c_int>() as libc::socklen_t;
        // SAFETY: the option's buffer is as long as stated.
        let asked = unsafe {
            libc::getsockopt(duplicate, libc::SOL_SOCKET, libc::SO_TYPE, (&raw mut kind).cast(), &mut length)
        };
        match (asked, kind) {
            (0, libc::SOCK_STREAM) => Ok(socket),
            (0, _) => Err("is not a stream socket"),
            _ => Err("is not a socket"),
        }
    }

    pub fn send_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            // SAFETY: the buffer is as long as stated.
            let send = || unsafe {
                libc::send(self.0.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL)
            };
            bytes = &bytes[self.when_ready(libc::POLLOUT, send)?..];
        }
        Ok(())
    }

    /// Repeats `transfer` past signals, and waits where the launcher left the socket non-blocking.
    fn when_ready(&self, events: i16, mut transfer: impl FnMut() -> isize) -> io::Result<usize> {
        loop {
            match check(transfer()) {
                Ok(count) => return Ok(count as usize),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let mut wanted = libc::pollfd { fd: self.0.as_raw_fd(), events, revents: 0 };
                    // SAFETY: one entry, as stated.
                    unsafe { libc::poll(&mut wanted, 1, -1) };
                }
                Err(error) => return Err(error),
            }
        }
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }
}

impl<T: Into<OwnedFd>> From<T> for Socket {
    fn from(socket: T) -> Self {
        Self(socket.into())
    }
}

impl io::Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // SAFETY: the buffer is as long as stated.
        self.when_ready(libc::POLLIN, || unsafe {
            libc::recv(self.0.as_raw_fd(), buffer.as_mut_ptr().cast(), buffer.len(), 0)
        })
    }
}

/// Sets whether programs that this process executes get `descriptor`.
pub fn set_inheritable(descriptor: RawFd, inheritable: bool) {
    // SAFETY: takes no pointers, and changes only this one flag.
    unsafe { libc::fcntl(descriptor, libc::F_SETFD, if inheritable { 0 } else { libc::FD_CLOEXEC }) };
}
