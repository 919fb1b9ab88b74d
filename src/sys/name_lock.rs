//! A lock among one user's processes on a node, which needs no file and ends with its holder.
//!
//! It is a listening socket with an abstract name. Any user can take such a name, so the holder's user is
//! checked.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::{process, socket, standard_streams};
use crate::model::text::short_hash;

pub struct NameLock(Option<OwnedFd>);

/// The process that holds a lock. Its id is 0 if it is in another PID namespace.
pub struct Holder {
    pub pid: u32,
}

impl NameLock {
    /// Succeeds, with a lock that keeps nobody out, also where locking does not work.
    pub fn take(subject: &str) -> Result<Self, Holder> {
        let _streams = standard_streams::reserve();
        let name = format!("pmishim-{}-{}", process::user_id(), short_hash(subject.as_bytes()));
        let Ok(address) = SocketAddrUnix::new_abstract_name(name.as_bytes()) else { return Ok(Self(None)) };
        match listen(&address) {
            Ok(listener) => Ok(Self(Some(listener))),
            Err(Errno::ADDRINUSE) => match find_holder(&address) {
                Some(holder) => Err(holder),
                None => Ok(Self(None)),
            },
            Err(_) => Ok(Self(None)),
        }
    }
}

impl Drop for NameLock {
    fn drop(&mut self) {
        // A forked child may keep the socket open. This makes it refuse connections all the same.
        if let Some(listener) = &self.0 {
            _ = net::shutdown(listener, net::Shutdown::Both);
        }
    }
}

fn new_socket() -> Result<OwnedFd, Errno> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)
}

fn listen(address: &SocketAddrUnix) -> Result<OwnedFd, Errno> {
    let listener = new_socket()?;
    net::bind(&listener, address)?;
    // Connections are never accepted, so each look at the holder takes a place in the queue for good.
    net::listen(&listener, libc::SOMAXCONN)?;
    Ok(listener)
}

fn find_holder(address: &SocketAddrUnix) -> Option<Holder> {
    let ask = || -> io::Result<libc::ucred> {
        let connection = new_socket()?;
        net::connect(&connection, address)?;
        socket::peer_credentials(&connection)
    };
    let peer = ask().ok()?;
    if peer.uid == process::user_id() { Some(Holder { pid: peer.pid as u32 }) } else { None }
}
