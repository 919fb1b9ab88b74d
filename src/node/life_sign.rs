//! Shows a node's other ranks that this one is still there, where they share no folder.
//!
//! It is a socket with an abstract name, which takes no data and ends with its process. Ranks that reach one
//! PMIx server share a network namespace, and so see it from any container.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::SystemTime;

use crate::model::text::short_hash;
use crate::sys::standard_streams;

pub struct LifeSign {
    name: Vec<u8>,
    _socket: UnixDatagram,
}

impl LifeSign {
    pub fn show(rank: u32) -> io::Result<Self> {
        let _streams = standard_streams::reserve();
        let unique = format!("{rank} {} {:?}", std::process::id(), SystemTime::now());
        let name = format!("pmishim-alive-{}", short_hash(unique.as_bytes())).into_bytes();
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        socket.shutdown(std::net::Shutdown::Read)?;
        Ok(Self { name, _socket: socket })
    }

    pub fn name(&self) -> &[u8] {
        &self.name
    }
}

/// Whether the sign called `name` is there. An error means that this process cannot tell.
pub fn is_shown(name: &[u8]) -> io::Result<bool> {
    let _streams = standard_streams::reserve();
    match UnixDatagram::unbound()?.connect_addr(&SocketAddr::from_abstract_name(name)?) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Ok(false),
        Err(error) => Err(error),
    }
}
