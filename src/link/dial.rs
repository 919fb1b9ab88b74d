//! Makes a link to an agent. It waits, and so is for a thread of its own.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, Timespec};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::message::{self, Message, Visit};
use super::noise::{Endpoint, Failure};
use super::stream::{self, Stream};
use super::{Card, Secret};
use crate::model::error::{Error, Result};
use crate::protocol::agent::Response;

const TIME_LIMIT: Duration = Duration::from_secs(5);

/// From the least telling to the most. Each has its cause in words.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DialFailure {
    /// The agent may not be there yet.
    Unreachable(String),
    OtherKey,
    /// Trying again cannot help.
    Final(String),
}

impl DialFailure {
    fn of(error: &io::Error) -> Self {
        match stream::failure(error) {
            Some(Failure::OtherKey) => Self::OtherKey,
            Some(Failure::OtherVersion(_)) => Self::Final(error.to_string()),
            _ => Self::Unreachable(error.to_string()),
        }
    }
}

/// Tries all `addresses` at once, so that a dead interface or a stranger on a port delays nothing.
pub fn dial(addresses: &[SocketAddr], secret: &Secret) -> Result<Stream, DialFailure> {
    let deadline = Instant::now() + TIME_LIMIT;
    let mut failures = Vec::new();
    let mut attempts = Vec::new();
    for address in addresses {
        match connect(address, secret) {
            Ok(stream) => attempts.push(stream),
            Err(error) => failures.push(DialFailure::of(&error)),
        }
    }
    while !attempts.is_empty() && Instant::now() < deadline {
        wait_for(&attempts, Some(deadline.saturating_duration_since(Instant::now())));
        for mut stream in std::mem::take(&mut attempts) {
            match stream.flush().and_then(|()| stream.receive()) {
                Ok(()) if stream.endpoint.is_open() => return Ok(stream),
                Ok(()) => attempts.push(stream),
                Err(error) => failures.push(DialFailure::of(&error)),
            }
        }
    }
    let silence = DialFailure::Unreachable(format!("no answer within {} s", TIME_LIMIT.as_secs()));
    Err(failures.into_iter().max().unwrap_or(silence))
}

fn connect(address: &SocketAddr, secret: &Secret) -> io::Result<Stream> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
    match net::connect(&socket, address) {
        Ok(()) | Err(Errno::INPROGRESS) => {}
        Err(error) => return Err(error.into()),
    }
    Stream::new(TcpStream::from(socket), Endpoint::dialer(secret, message::VERSION))
}

fn wait_for(streams: &[Stream], limit: Option<Duration>) {
    let mut sockets: Vec<PollFd<'_>> = streams.iter().map(Stream::poll_entry).collect();
    _ = rustix::event::poll(&mut sockets, limit.and_then(|limit| Timespec::try_from(limit).ok()).as_ref());
}

/// Asks the agent of another job, and waits for as long as that takes to reply.
pub fn visit(card: &Card, visit: Visit) -> Result<Response> {
    let failed = |why: String| Error::failed(format!("no link to the other job, on {}: {why}", card.host));
    let mut stream = dial(&card.socket_addresses(), &card.secret).map_err(|failure| match failure {
        DialFailure::Unreachable(why) | DialFailure::Final(why) => failed(why),
        DialFailure::OtherKey => failed(Failure::OtherKey.to_string()),
    })?;
    stream.endpoint.send(Message::Visit(visit).encode());
    loop {
        stream.flush().and_then(|()| stream.receive()).map_err(|error| failed(error.to_string()))?;
        match stream.endpoint.take_message() {
            Ok(Some(Message::VisitEnded(result))) => return result,
            Ok(None) => wait_for(std::slice::from_ref(&stream), None),
            _ => return Err(failed(Failure::Damaged.to_string())),
        }
    }
}
