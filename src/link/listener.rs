//! An agent's port, and the connections to it that have yet to prove that they have a key.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::ops::RangeInclusive;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::noise::{Endpoint, Failure};
use super::stream::{self, Stream};
use super::{Secret, message};

/// Strangers can hold no more descriptors than this. A newcomer pushes the oldest out.
const MOST_UNPROVEN: usize = 256;
/// For one turn of the event loop, which has the node's ranks to serve too.
const MOST_ACCEPTS: usize = 32;

pub struct Listener {
    socket: TcpListener,
    pub secrets: Vec<Secret>,
    /// Oldest first.
    unproven: VecDeque<Stream>,
    /// The last that knew the job, and had another key or version. Anybody could have sent that, so it is only a hint.
    pub refusal: Option<String>,
}

impl Listener {
    /// On the first of `ports` that is free.
    pub fn open(ports: impl IntoIterator<Item = u16>) -> io::Result<Self> {
        for port in ports {
            match bind(port) {
                Ok(socket) => {
                    return Ok(Self {
                        socket,
                        secrets: Vec::new(),
                        unproven: VecDeque::new(),
                        refusal: None,
                    });
                }
                Err(Errno::ADDRINUSE) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(Errno::ADDRINUSE.into())
    }

    /// `allowed` is `PMISHIM_PORTS`.
    pub fn open_any(allowed: Option<&RangeInclusive<u16>>) -> io::Result<Self> {
        const CHOSEN_BY_THE_KERNEL: RangeInclusive<u16> = 0..=0;
        Self::open(allowed.cloned().unwrap_or(CHOSEN_BY_THE_KERNEL))
    }

    pub fn port(&self) -> io::Result<u16> {
        Ok(self.socket.local_addr()?.port())
    }

    /// When one of these has news, [`admit`](Self::admit) has work.
    pub fn poll_entries(&self) -> Vec<PollFd<'_>> {
        let mut entries: Vec<PollFd<'_>> = self.unproven.iter().map(Stream::poll_entry).collect();
        entries.push(PollFd::new(&self.socket, PollFlags::IN));
        entries
    }

    /// Returns the new links. Each has its first message waiting.
    pub fn admit(&mut self) -> Vec<Stream> {
        for _ in 0..MOST_ACCEPTS {
            let Ok((socket, _)) = self.socket.accept() else { break };
            self.unproven
                .extend(Stream::new(socket, Endpoint::listener(self.secrets.clone(), message::VERSION)));
        }
        let mut admitted = Vec::new();
        for mut stream in std::mem::take(&mut self.unproven) {
            let received = stream.receive();
            // A refusal is sent too.
            match received.and(stream.flush()) {
                Ok(()) if stream.endpoint.is_peer_proven() => admitted.push(stream),
                Ok(()) => self.unproven.push_back(stream),
                Err(error) => self.note_refusal(&stream, &error),
            }
        }
        while self.unproven.len() > MOST_UNPROVEN {
            let silent = self.unproven.iter().position(|stream| !stream.endpoint.is_open());
            self.unproven.remove(silent.unwrap_or(0));
        }
        admitted
    }

    fn note_refusal(&mut self, stream: &Stream, error: &io::Error) {
        let advice = match stream::failure(error) {
            Some(Failure::OtherKey) => format!(". {}", super::first_host::KEY_ADVICE),
            Some(Failure::OtherVersion(_)) => String::new(),
            _ => return,
        };
        if let Ok(peer) = stream.socket().peer_addr() {
            let address = peer.ip().to_canonical();
            self.refusal = Some(format!("an agent at {address} was refused: {error}{advice}"));
        }
    }
}

/// One socket for both IPv4 and IPv6, on every interface.
fn bind(port: u16) -> Result<TcpListener, Errno> {
    let open = |family| {
        net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
    };
    let (socket, address) = match open(AddressFamily::INET6) {
        Ok(socket) => {
            sockopt::set_ipv6_v6only(&socket, false)?;
            (socket, SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)))
        }
        Err(_) => (open(AddressFamily::INET)?, SocketAddr::from((Ipv4Addr::UNSPECIFIED, port))),
    };
    // The last job's connections may still be in TIME_WAIT.
    sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &address)?;
    net::listen(&socket, libc::SOMAXCONN)?;
    Ok(socket.into())
}
