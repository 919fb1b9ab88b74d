//! Says where a socket leads. Addresses stay numbers, since a name server may be what hangs.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use crate::model::text::quoted;
use crate::sys::task;

/// The kernel takes milliseconds to list a table, so each is read once for all ranks.
#[derive(Default)]
pub struct Sockets {
    /// By network namespace and protocol.
    tables: BTreeMap<(Vec<u8>, &'static str), String>,
}

impl Sockets {
    pub fn describe(&mut self, task: u32, inode: &str) -> Option<String> {
        let namespace = task::link(task, "ns/net")?;
        for (protocol, name) in
            [("unix", "Unix"), ("tcp", "TCP"), ("udp", "UDP"), ("tcp6", "TCP"), ("udp6", "UDP")]
        {
            let entry = self.tables.entry((namespace.clone(), protocol));
            let table = entry.or_insert_with(|| task::socket_table(task, protocol).unwrap_or_default());
            for line in table.lines() {
                if !line.contains(inode) {
                    continue;
                }
                let columns: Vec<&str> = line.split_whitespace().collect();
                if protocol == "unix" && columns.get(6) == Some(&inode) {
                    return Some(describe_unix(&columns[7..].join(" ")));
                }
                if protocol != "unix" && columns.get(9) == Some(&inode) {
                    return describe_internet(name, columns[1], columns[2]);
                }
            }
        }
        None
    }
}

fn describe_unix(path: &str) -> String {
    if path.is_empty() { "a Unix socket".to_owned() } else { format!("Unix socket {}", quoted(path)) }
}

fn describe_internet(protocol: &str, local: &str, remote: &str) -> Option<String> {
    let remote = parse_address(remote)?;
    if remote.port() != 0 {
        return Some(format!("{protocol} socket to {remote}"));
    }
    Some(format!("{protocol} socket at {}", parse_address(local)?))
}

/// The kernel prints an address as 32-bit words in its own byte order, as in `0100007F:0050`.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..words.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(words.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let address = match <[u8; 4]>::try_from(bytes.as_slice()) {
        Ok(version_4) => IpAddr::from(version_4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?))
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
