//! A stream socket that never raises SIGPIPE, whether it was inherited or is our own.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, SocketType};

pub struct Socket(OwnedFd);

/// What is at the other end of a socket.
#[derive(Debug, PartialEq, Eq)]
pub enum Peer {
    /// The other half of a socket pair, with the process that made the pair; 0 in another PID namespace.
    Pair {
        creator: u32,
    },
    /// A server on this host that listens on a path or a port.
    LocalServer,
    OtherHost,
    NotConnected,
}

impl Socket {
    /// A duplicate of `descriptor`, so that the host can close or reuse the number without harm.
    pub fn duplicate(descriptor: RawFd) -> Result<Self, &'static str> {
        // SAFETY: takes no pointers, and fails on a descriptor that is not open.
        let duplicate = unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3) };
        if duplicate < 0 {
            return Err("is not open");
        }
        // SAFETY: the duplicate is new, so nothing else owns it.
        let socket = Self(unsafe { OwnedFd::from_raw_fd(duplicate) });
        match net::sockopt::socket_type(&socket) {
            Ok(SocketType::STREAM) => Ok(socket),
            Ok(_) => Err("is not a stream socket"),
            Err(_) => Err("is not a socket"),
        }
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self(self.0.try_clone()?))
    }

    pub fn peer(&self) -> Peer {
        let (Ok(ours), Ok(Some(theirs))) = (net::getsockname(self), net::getpeername(self)) else {
            return Peer::NotConnected;
        };
        if let (Ok(ours), Ok(theirs)) = (SocketAddr::try_from(ours), SocketAddr::try_from(theirs.clone())) {
            let is_local = theirs.ip() == ours.ip() || IpAddr::is_loopback(&theirs.ip().to_canonical());
            return if is_local { Peer::LocalServer } else { Peer::OtherHost };
        }
        let is_unnamed = theirs.addr_len() as usize <= size_of::<libc::sa_family_t>();
        match peer_credentials(self) {
            Ok(peer) if is_unnamed => Peer::Pair { creator: peer.pid as u32 },
            _ => Peer::LocalServer,
        }
    }

    /// Whether `descriptor` is open, and is this same socket.
    pub fn is_also(&self, descriptor: RawFd) -> bool {
        Self::duplicate(descriptor).is_ok_and(|other| other.inode() == self.inode())
    }

    /// The same for all descriptors of this socket, in any process.
    pub fn inode(&self) -> u64 {
        rustix::fs::fstat(self).map_or(0, |status| status.st_ino)
    }

    pub fn send_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        loop {
            bytes = &bytes[self.send_without_waiting(bytes)?..];
            if bytes.is_empty() {
                return Ok(());
            }
            self.wait_for(PollFlags::OUT, None);
        }
    }

    /// Returns how many of `bytes` there was room for.
    pub fn send_without_waiting(&self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        match net::send(self, bytes, SendFlags::NOSIGNAL | SendFlags::DONTWAIT) {
            Ok(count) => Ok(count),
            Err(Errno::AGAIN | Errno::INTR) => Ok(0),
            Err(error) => Err(error.into()),
        }
    }

    /// Whether a read would return at once, after waiting up to `limit` for that.
    pub fn is_readable_within(&self, limit: Duration) -> bool {
        self.wait_for(PollFlags::IN, Some(limit))
    }

    /// From now on this process gets SIGIO when input comes, whoever reads it.
    pub fn signal_input(&self) {
        // SAFETY: the command takes an int, and the descriptor is open.
        unsafe { libc::fcntl(self.0.as_raw_fd(), libc::F_SETOWN, libc::getpid()) };
        if let Ok(flags) = rustix::fs::fcntl_getfl(&self.0) {
            _ = rustix::fs::fcntl_setfl(&self.0, flags | rustix::fs::OFlags::ASYNC);
        }
    }

    pub fn hangs_up_within(&self, limit: Duration) -> bool {
        self.wait_for(PollFlags::RDHUP, Some(limit))
    }

    pub fn has_peer_hung_up(&self) -> bool {
        self.hangs_up_within(Duration::ZERO)
    }

    fn wait_for(&self, event: PollFlags, limit: Option<Duration>) -> bool {
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        rustix::event::poll(&mut [PollFd::new(self, event)], limit.as_ref()) == Ok(1)
    }
}

impl From<OwnedFd> for Socket {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl io::Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buffer)
    }
}

impl io::Read for &Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match net::recv(*self, &mut *buffer, RecvFlags::empty()) {
                Ok((count, _)) => return Ok(count),
                Err(Errno::INTR) => {}
                // The launcher may have left the socket non-blocking.
                Err(Errno::AGAIN) => _ = self.wait_for(PollFlags::IN, None),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// Not rustix's, which has no value for the process id 0 of a peer in another PID namespace.
pub fn peer_credentials(socket: &impl AsFd) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of::<libc::ucred>() as libc::socklen_t;
    let descriptor = socket.as_fd().as_raw_fd();
    // SAFETY: the option's buffer is as long as stated.
    let status = unsafe {
        libc::getsockopt(descriptor, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut length)
    };
    if status == 0 { Ok(peer) } else { Err(io::Error::last_os_error()) }
}

/// Whether programs that this process executes get `descriptor`.
pub fn is_inheritable(descriptor: RawFd) -> bool {
    // SAFETY: takes no pointers.
    unsafe { libc::fcntl(descriptor, libc::F_GETFD) == 0 }
}

pub fn set_inheritable(descriptor: RawFd, inheritable: bool) {
    // SAFETY: takes no pointers, and changes only this one flag.
    unsafe { libc::fcntl(descriptor, libc::F_SETFD, if inheritable { 0 } else { libc::FD_CLOEXEC }) };
}
