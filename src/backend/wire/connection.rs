//! The conversation with a wire server: one request, then one reply.

use std::io::BufReader;
use std::net::TcpStream;

use parking_lot::Mutex;

use crate::model::error::{Error, Result};
use crate::model::text::quoted;
use crate::protocol::wire1::{self as wire, Message};
use crate::sys::socket::Socket;

/// No server has more to say than one value, and we put none over 1024 bytes.
const REPLY_LIMIT: usize = 1 << 20;

pub struct Connection {
    /// Not under the lock, so that an abort need not wait for a barrier.
    writer: Socket,
    /// Becomes an error for good once requests and replies may be out of step.
    reader: Mutex<Result<BufReader<Socket>>>,
    pub name: String,
}

impl Connection {
    pub fn new(socket: Socket, name: String) -> Result<Self> {
        let writer =
            socket.try_clone().map_err(|error| Error::failed(format!("cannot use {name}: {error}")))?;
        Ok(Self { writer, reader: Mutex::new(Ok(BufReader::new(socket))), name })
    }

    pub fn to_port(address: &str) -> Result<Self> {
        let name = format!("PMI_PORT={address}");
        let stream = TcpStream::connect(address)
            .map_err(|error| Error::failed(format!("cannot connect to {name}: {error}")))?;
        _ = stream.set_nodelay(true);
        Self::new(stream.into(), name)
    }

    /// Sends `request` in one write, which is how Slurm reads it, and returns the `expected` reply.
    pub fn ask(&self, request: &[u8], expected: &str) -> Result<Message> {
        let mut reader = self.reader.lock();
        let stream = reader.as_mut().map_err(|error| error.clone())?;
        let reply = self.writer.send_all(request).and_then(|()| wire::read_line(stream, REPLY_LIMIT));
        let problem = match reply.map(|line| line.map(Message)) {
            Ok(Some(reply)) if reply.field("cmd") == Some(expected.as_bytes()) => return Ok(reply),
            Ok(Some(reply)) => {
                format!("sent {} where {expected} was due", quoted(&reply.0[..reply.0.len().min(200)]))
            }
            Ok(None) => format!("hung up before it sent {expected}; the launcher may be ending the job"),
            Err(error) => format!("failed before it sent {expected}: {error}"),
        };
        let error = Error::failed(format!("the PMI server on {} {problem}", self.name));
        *reader = Err(error.clone());
        Err(error)
    }

    /// Like [`ask`](Self::ask), and a refusal is an error.
    pub fn demand(&self, command: &str, fields: &[(&str, &[u8])], expected: &str) -> Result<Message> {
        let reply = self.ask(&wire::line(command, fields), expected)?;
        if succeeded(&reply) { Ok(reply) } else { Err(self.refusal(command, &reply)) }
    }

    pub fn refusal(&self, command: &str, reply: &Message) -> Error {
        Error::failed(format!("the PMI server on {} refused {command}: {}", self.name, quoted(&reply.0)))
    }

    pub fn tell(&self, request: &[u8]) {
        _ = self.writer.send_all(request);
    }
}

/// `rc` may be absent on success. Slurm's name service has only `info`.
pub fn succeeded(reply: &Message) -> bool {
    reply.field_anywhere("rc").is_none_or(|code| code == b"0") && reply.field("info") != Some(b"fail")
}
