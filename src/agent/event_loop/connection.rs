//! One of the agent's sockets. Neither reading nor writing ever waits.

use std::collections::VecDeque;
use std::io::{self, BufRead};

use rustix::event::PollFlags;
use serde::de::DeserializeOwned;

use crate::protocol::agent;
use crate::sys::channel::Channel;
use crate::sys::socket::Socket;

/// With more than this unsent or unread, whatever adds to it has to wait.
const BACKLOG_LIMIT: usize = 1 << 20;

pub struct Connection {
    pub channel: Channel,
    unsent: VecDeque<u8>,
    /// What it had sent before may still be unread.
    pub has_hung_up: bool,
}

impl Connection {
    pub fn new(socket: Socket) -> Self {
        Self { channel: Channel::new(socket), unsent: VecDeque::new(), has_hung_up: false }
    }

    /// Returns whether anything has come. An error is the agent's own, as when it is out of descriptors.
    pub fn receive(&mut self) -> io::Result<bool> {
        match self.channel.receive_without_waiting() {
            Ok(None) => return Ok(false),
            Ok(Some(0)) => self.has_hung_up = true,
            Ok(Some(_)) => {}
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => self.has_hung_up = true,
            Err(error) => return Err(error),
        }
        Ok(!self.has_hung_up)
    }

    /// The next message, if all of it has arrived.
    pub fn take_message<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let mut input = self.channel.unread();
        let message = agent::take(&mut input)?;
        self.channel.consume(self.channel.unread().len() - input.len());
        Ok(message)
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.unsent.extend(bytes);
    }

    pub fn flush(&mut self) {
        while self.has_unsent() {
            match self.channel.socket.send_without_waiting(self.unsent.as_slices().0) {
                Ok(0) => return,
                Ok(count) => _ = self.unsent.drain(..count),
                // Reading shows that it has gone.
                Err(_) => self.unsent.clear(),
            }
        }
        self.unsent.shrink_to(BACKLOG_LIMIT);
    }

    /// Waits, and so is only for an agent that is ending.
    pub fn flush_all(&mut self) {
        _ = self.channel.socket.send_all(self.unsent.make_contiguous());
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn is_slow_to_read(&self) -> bool {
        self.unsent.len() > BACKLOG_LIMIT
    }

    pub fn is_far_ahead(&self) -> bool {
        self.channel.unread().len() > BACKLOG_LIMIT
    }

    pub fn events(&self, wants_input: bool) -> PollFlags {
        let mut events = PollFlags::empty();
        events.set(PollFlags::IN, wants_input && !self.has_hung_up);
        events.set(PollFlags::OUT, self.has_unsent());
        events
    }
}
