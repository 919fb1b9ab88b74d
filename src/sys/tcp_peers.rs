//! Who is at the other end of a TCP connection within this host.
//!
//! Any user can connect to a port on the loopback interface, and can claim to be anyone. The kernel knows whose
//! socket it is.

use std::io;
use std::net::{SocketAddr, TcpStream};

use ::procfs::net::{TcpNetEntry, TcpState};
use netlink_packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags};
use netlink_packet_sock_diag::{AF_INET, IPPROTO_TCP, SockDiagMessage, TCP_ESTABLISHED};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, netlink};

use super::{process, procfs, task};

/// The kernel lists sockets page by page, and may skip one while others come and go.
const MOST_LOOKS: u32 = 5;
/// What the kernel shows for every user that this user namespace has no number for.
const OVERFLOW_USER: u32 = 65534;

/// A connection from a process of this user's.
pub struct OwnConnection {
    pub stream: TcpStream,
    /// Of the socket at the other end.
    inode: u64,
}

/// Takes those of `streams` that are known to come from this user. The others are left, or closed.
pub fn keep_own(streams: &mut Vec<TcpStream>) -> io::Result<Vec<OwnConnection>> {
    check_that_users_differ()?;
    let mut own = Vec::new();
    for stream in std::mem::take(streams) {
        match ask_for_other_end(&stream) {
            Some(end) if end.uid == process::user_id() => {
                own.push(OwnConnection { stream, inode: end.inode.into() })
            }
            Some(_) => {}
            None => streams.push(stream),
        }
    }
    // That request is served by a module, which a site may have barred. The table takes milliseconds to list.
    for look in 0..MOST_LOOKS {
        if streams.is_empty() {
            break;
        }
        let mut table = ::procfs::net::tcp().map_err(io::Error::other)?;
        // An IPv6 socket can connect to an IPv4 address, as Java's do.
        if look > 0 {
            table.extend(::procfs::net::tcp6().unwrap_or_default());
        }
        for stream in std::mem::take(streams) {
            match other_end(&stream, &table) {
                // A socket that has been closed has no inode, and shows as root's.
                Some(end) if end.state != TcpState::Established || end.inode == 0 => {}
                Some(end) if end.uid == process::user_id() => {
                    own.push(OwnConnection { stream, inode: end.inode })
                }
                None if stream.peer_addr().is_ok() => streams.push(stream),
                _ => {}
            }
        }
    }
    Ok(own)
}

/// `None` unless it is open.
fn ask_for_other_end(stream: &TcpStream) -> Option<InetResponseHeader> {
    const ANY_COOKIE: [u8; 8] = [0xff; 8];
    let (ours, theirs) = (stream.local_addr().ok()?, stream.peer_addr().ok()?);
    let socket_id = SocketId {
        source_address: theirs.ip(),
        source_port: theirs.port(),
        destination_address: ours.ip(),
        destination_port: ours.port(),
        interface_id: 0,
        cookie: ANY_COOKIE,
    };
    let (extensions, states) = (ExtensionFlags::empty(), StateFlags::all());
    let request = InetRequest { family: AF_INET, protocol: IPPROTO_TCP, extensions, states, socket_id };
    let mut message = NetlinkMessage::from(SockDiagMessage::InetRequest(request));
    message.header.flags = NLM_F_REQUEST;
    message.finalize();
    let mut bytes = [0; 1024];
    message.serialize(&mut bytes[..message.buffer_len()]);

    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let kernel =
        net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, Some(netlink::SOCK_DIAG)).ok()?;
    // Once connected, it takes messages from nobody else.
    net::connect(&kernel, &netlink::SocketAddrNetlink::new(0, 0)).ok()?;
    rustix::io::write(&kernel, &bytes[..message.buffer_len()]).ok()?;
    let length = rustix::io::read(&kernel, &mut bytes).ok()?;
    match NetlinkMessage::deserialize(&bytes[..length]).ok()?.payload {
        NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(end)) => {
            Some(end.header).filter(|end| end.state == TCP_ESTABLISHED && end.inode != 0)
        }
        _ => None,
    }
}

fn other_end<'a>(stream: &TcpStream, table: &'a [TcpNetEntry]) -> Option<&'a TcpNetEntry> {
    let (ours, theirs) = (stream.local_addr().ok()?, stream.peer_addr().ok()?);
    let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    table
        .iter()
        .find(|entry| canonical(entry.local_address) == theirs && canonical(entry.remote_address) == ours)
}

/// Fails if [`keep_own`] would.
pub fn check_that_owners_show() -> io::Result<()> {
    std::fs::File::open("/proc/net/tcp")?;
    check_that_users_differ()
}

fn check_that_users_differ() -> io::Result<()> {
    if process::user_id() != OVERFLOW_USER {
        return Ok(());
    }
    let map = std::fs::read_to_string("/proc/self/uid_map")?;
    if !map.split_whitespace().eq(["0", "0", "4294967295"]) {
        return Err(io::Error::other("in this user namespace, other users have the same id as this one"));
    }
    Ok(())
}

impl OwnConnection {
    /// The process at the other end, if it can be seen. It is most likely `ancestor` or below it.
    pub fn process(&self, ancestor: u32) -> Option<u32> {
        // A child inherits the socket, so the oldest holder counts.
        let holder = task::with_descendants(ancestor).into_iter().find(|&pid| self.is_held_by(pid));
        holder.or_else(|| task::all_processes().into_iter().find(|&pid| self.is_held_by(pid)))
    }

    fn is_held_by(&self, pid: u32) -> bool {
        let descriptors = procfs::open(pid).and_then(|process| process.fd().ok());
        let wanted = ::procfs::process::FDTarget::Socket(self.inode);
        descriptors
            .is_some_and(|descriptors| descriptors.flatten().any(|descriptor| descriptor.target == wanted))
    }
}
