//! Says where a socket leads. Addresses stay numbers, since a name server may be what hangs.

use std::collections::HashMap;
use std::net::SocketAddr;

use crate::model::text::quoted;
use crate::sys::task::{self, SocketEnds};

/// The kernel takes milliseconds to list its sockets, so they are read once for all ranks.
#[derive(Default)]
pub struct Sockets {
    by_namespace: HashMap<Vec<u8>, HashMap<u64, SocketEnds>>,
}

impl Sockets {
    pub fn describe(&mut self, task: u32, inode: u64) -> Option<String> {
        let namespace = task::link(task, "ns/net")?;
        let sockets = self.by_namespace.entry(namespace).or_insert_with(|| task::sockets(task));
        Some(match sockets.get(&inode)? {
            SocketEnds::Unix { path } if path.is_empty() => "a Unix socket".to_owned(),
            SocketEnds::Unix { path } => format!("Unix socket {}", quoted(path)),
            SocketEnds::Internet { protocol, local, remote } if remote.port() == 0 => {
                format!("{protocol} socket at {}", canonical(local))
            }
            SocketEnds::Internet { protocol, remote, .. } => {
                format!("{protocol} socket to {}", canonical(remote))
            }
        })
    }
}

/// `::ffff:10.0.0.1` becomes `10.0.0.1`.
fn canonical(address: &SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// For a `sockaddr` that was given to `connect`. The table of Unix sockets does not name a socket's peer.
pub fn describe_unix_address(address: &[u8]) -> Option<String> {
    let (family, path) = address.split_first_chunk()?;
    if i32::from(u16::from_ne_bytes(*family)) != libc::AF_UNIX {
        return None;
    }
    let path = match path.strip_prefix(&[0]) {
        Some(abstract_name) => [b"@", abstract_name].concat(),
        None => path.split(|&byte| byte == 0).next()?.to_vec(),
    };
    Some(format!("Unix socket {}", quoted(path)))
}
