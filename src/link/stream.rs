//! One link's socket. Neither reading nor writing ever waits.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::net::sockopt;

use super::noise::{Endpoint, Failure};

/// The kernel probes an idle link, so that a firewall keeps it and a dead node shows within two minutes.
const IDLE_TIME: Duration = Duration::from_secs(60);
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
const PROBES: u32 = 6;

pub struct Stream {
    socket: TcpStream,
    pub endpoint: Endpoint,
}

impl Stream {
    pub fn new(socket: TcpStream, endpoint: Endpoint) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, IDLE_TIME)?;
        sockopt::set_tcp_keepintvl(&socket, PROBE_INTERVAL)?;
        sockopt::set_tcp_keepcnt(&socket, PROBES)?;
        Ok(Self { socket, endpoint })
    }

    pub fn socket(&self) -> &TcpStream {
        &self.socket
    }

    pub fn poll_entry(&self) -> PollFd<'_> {
        let output = if self.endpoint.has_output() { PollFlags::OUT } else { PollFlags::empty() };
        PollFd::new(&self.socket, PollFlags::IN | output)
    }

    /// Reads once. An error means that the link has ended, and [`failure`] tells one of the protocol's.
    pub fn receive(&mut self) -> io::Result<()> {
        let mut buffer = [0; 1 << 16];
        match self.socket.read(&mut buffer) {
            Ok(0) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it has hung up")),
            Ok(count) => Ok(self.endpoint.receive(&buffer[..count])?),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Writes what the socket takes.
    pub fn flush(&mut self) -> io::Result<()> {
        while self.endpoint.has_output() {
            match self.socket.write(self.endpoint.output()) {
                Ok(count) => self.endpoint.consume_output(count),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// A step of closing, which is done when the other side has hung up too. Closing with input unread would
    /// throw away what the kernel has yet to send.
    pub fn wind_down(&mut self) -> io::Result<()> {
        self.flush()?;
        if !self.endpoint.has_output() {
            self.socket.shutdown(Shutdown::Write)?;
        }
        self.receive()
    }
}

impl std::error::Error for Failure {}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        Self::other(failure)
    }
}

pub fn failure(error: &io::Error) -> Option<&Failure> {
    error.get_ref()?.downcast_ref()
}
