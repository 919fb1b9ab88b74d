//! Cuts other users' TCP connections to this process.
//!
//! libpmix listens on the loopback interface and believes the user id that a client sends. The kernel knows
//! whose socket it is: see sock_diag(7).

use std::io::Read;
use std::net::{IpAddr, SocketAddr};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, netlink};

use super::socket::Socket;
use super::{process, procfs};

/// Where `struct inet_diag_msg` has its fields, in a reply that begins with a `struct nlmsghdr`.
const STATE_OFFSET: usize = 17;
const USER_OFFSET: usize = 80;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const ESTABLISHED: u8 = 1;

enum Owner {
    User(u32),
    /// The other end is closed, or on another host.
    Nobody,
    /// The kernel lacks the interface.
    Unknown,
}

/// Returns how many it cut. What they had sent is discarded.
pub fn cut_other_users() -> usize {
    let mut count = 0;
    for descriptor in procfs::own_descriptors() {
        let Ok(mut socket) = Socket::duplicate(descriptor) else { continue };
        let Some((ours, theirs)) = addresses(&socket) else { continue };
        let is_foreign = match owner(theirs, ours) {
            Owner::User(user) => user != process::user_id(),
            Owner::Nobody => !has_finished_speaking(&socket),
            Owner::Unknown => false,
        };
        if is_foreign {
            _ = net::shutdown(&socket, Shutdown::Both);
            while socket.read(&mut [0; 4096]).is_ok_and(|length| length > 0) {}
            count += 1;
        }
    }
    count
}

fn has_finished_speaking(socket: &Socket) -> bool {
    matches!(net::recv(socket, &mut [0u8], RecvFlags::PEEK | RecvFlags::DONTWAIT), Ok((0, _)))
}

fn addresses(socket: &Socket) -> Option<(SocketAddr, SocketAddr)> {
    let ours = net::getsockname(socket).ok()?.try_into().ok()?;
    Some((ours, net::getpeername(socket).ok()??.try_into().ok()?))
}

/// The owner of the socket that is connected from `source` to `destination`.
fn owner(source: SocketAddr, destination: SocketAddr) -> Owner {
    match ask_kernel(source, destination) {
        Some(reply) if reply[STATE_OFFSET] == ESTABLISHED => {
            let user = [0, 1, 2, 3].map(|index| reply[USER_OFFSET + index]);
            Owner::User(u32::from_ne_bytes(user))
        }
        Some(_) => Owner::Nobody,
        // A kernel without the interface does not know our own end either.
        None if ask_kernel(destination, source).is_some() => Owner::Nobody,
        None => Owner::Unknown,
    }
}

fn ask_kernel(source: SocketAddr, destination: SocketAddr) -> Option<[u8; 512]> {
    let protocol = Some(netlink::SOCK_DIAG);
    let kernel =
        net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol).ok()?;
    net::send(&kernel, &request(source, destination), SendFlags::empty()).ok()?;
    let mut reply = [0; 512];
    let (length, _) = net::recv(&kernel, &mut reply, RecvFlags::DONTWAIT).ok()?;
    let is_found = length >= USER_OFFSET + 4 && reply[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes();
    if is_found { Some(reply) } else { None }
}

/// A `struct nlmsghdr` and a `struct inet_diag_req_v2`.
fn request(source: SocketAddr, destination: SocketAddr) -> Vec<u8> {
    const LENGTH: u32 = 72;
    const ANY: [u8; 4] = [0xff; 4];
    let family = if source.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let mut message = Vec::new();
    message.extend(LENGTH.to_ne_bytes());
    message.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    message.extend((libc::NLM_F_REQUEST as u16).to_ne_bytes());
    message.extend([0; 8]); // sequence number and sender
    message.extend([family as u8, libc::IPPROTO_TCP as u8, 0, 0]);
    message.extend(ANY); // states
    message.extend(source.port().to_be_bytes());
    message.extend(destination.port().to_be_bytes());
    for address in [source.ip(), destination.ip()] {
        match address {
            IpAddr::V4(address) => message.extend([address.octets(), [0; 4], [0; 4], [0; 4]].concat()),
            IpAddr::V6(address) => message.extend(address.octets()),
        }
    }
    message.extend([0; 4]); // interface
    message.extend([ANY, ANY].concat()); // cookie
    message
}
