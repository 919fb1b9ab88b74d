//! The conversation with a wire server: one request, then one reply.

use std::io::{self, BufRead, BufReader, Read};
use std::net::TcpStream;
use std::os::fd::{OwnedFd, RawFd};

use parking_lot::Mutex;

use crate::launcher::WireSocket;
use crate::model::error::{Error, Result};
use crate::model::text::{self, quoted};
use crate::protocol::agent::Caller;
use crate::protocol::wire1::{self, Message};
use crate::sys::socket::{self, Socket};

/// No server has more to say on a line than one value, and we put none over 1024 bytes.
const REPLY_LIMIT: usize = 1 << 20;
const SPAWN_RESULT: &str = "spawn_result";

pub struct Connection {
    /// Not under the lock, so that an abort need not wait for a barrier.
    writer: Socket,
    /// Becomes an error for good once requests and replies may be out of step.
    reader: Mutex<Result<BufReader<Socket>>>,
    /// `PMI_FD`, of which the sockets above are duplicates.
    inherited: Option<RawFd>,
    name: String,
}

impl Connection {
    pub fn inherited(wire: WireSocket) -> Result<Self> {
        Self::new(wire.socket, Some(wire.descriptor), format!("PMI_FD={}", wire.descriptor))
    }

    pub fn to_port(address: &str) -> Result<Self> {
        let name = format!("PMI_PORT={address}");
        let stream = TcpStream::connect(address)
            .map_err(|error| Error::failed(format!("cannot connect to {name}: {error}")))?;
        _ = stream.set_nodelay(true);
        Self::new(OwnedFd::from(stream).into(), None, name)
    }

    fn new(socket: Socket, inherited: Option<RawFd>, name: String) -> Result<Self> {
        let writer =
            socket.try_clone().map_err(|error| Error::failed(format!("cannot use {name}: {error}")))?;
        Ok(Self { writer, reader: Mutex::new(Ok(BufReader::new(socket))), inherited, name })
    }

    /// Sets whether programs that this process executes get `PMI_FD`, unless the host has reused its number.
    pub fn set_inheritable(&self, inheritable: bool) {
        match self.inherited {
            Some(descriptor) if self.writer.is_also(descriptor) => {
                socket::set_inheritable(descriptor, inheritable)
            }
            _ => {}
        }
    }

    /// Sends `request` in one write, which is how Slurm reads it, and returns the `expected` reply.
    pub fn ask(&self, request: &[u8], expected: &str) -> Result<Message> {
        let mut reader = self.reader.lock();
        let stream = reader.as_mut().map_err(|error| error.clone())?;
        let problem = match self.send_and_receive(stream, request, expected) {
            Ok(Some(reply)) if is_reply(&reply, expected) => return Ok(reply),
            Ok(Some(reply)) => format!("sent {} where {expected} was due", reply.excerpt()),
            Ok(None) => format!("hung up before it sent {expected}; the launcher may be ending the job"),
            Err(error) => format!("failed before it sent {expected}: {error}"),
        };
        let error = Error::failed(format!("the PMI server on {} {problem}", self.name));
        *reader = Err(error.clone());
        Err(error)
    }

    /// Like [`ask`](Self::ask), and a refusal is an error.
    pub fn demand(&self, command: &str, fields: &[(&str, &[u8])], expected: &str) -> Result<Message> {
        let reply = self.ask(&wire1::line(command, fields), expected)?;
        if succeeded(&reply) { Ok(reply) } else { Err(self.refusal(command, &reply)) }
    }

    /// For an agent of `pmishim run`. While one of its calls is under way, nothing else may be asked.
    pub fn caller(&self) -> Result<Caller> {
        Caller::new(&self.writer).map_err(|error| Error::failed(format!("cannot use {}: {error}", self.name)))
    }

    pub fn has_hung_up(&self) -> bool {
        self.writer.has_peer_hung_up()
    }

    fn send_and_receive(
        &self,
        stream: &mut BufReader<Socket>,
        request: &[u8],
        expected: &str,
    ) -> io::Result<Option<Message>> {
        self.writer.send_all(request)?;
        if expected == SPAWN_RESULT && stream.fill_buf()?.first().is_some_and(|&byte| is_in_a_length(byte)) {
            return Ok(Some(read_pmi2_refusal(stream)?));
        }
        loop {
            let Some(reply) = Message::read(stream, REPLY_LIMIT)? else { return Ok(None) };
            // Flux refuses each program of a spawn by itself, and only the first refusal was awaited.
            if !is_reply(&reply, SPAWN_RESULT) || expected == SPAWN_RESULT {
                return Ok(Some(reply));
            }
        }
    }

    pub fn refusal(&self, command: &str, reply: &Message) -> Error {
        Error::failed(format!("the PMI server on {} refused {command}: {}", self.name, quoted(&reply.0)))
    }

    /// The message has been printed already, and servers disagree on the field for it.
    pub fn abort(&self, code: i32) {
        _ = self.writer.send_all(&wire1::line("abort", &[("exitcode", code.to_string().as_bytes())]));
    }

    pub fn barrier(&self) -> Result<()> {
        self.demand("barrier_in", &[], "barrier_out")?;
        Ok(())
    }

    /// `PMI_FD` stays open, since `pmishim run` allows another init on it.
    pub fn finalize(&self) -> Result<()> {
        self.set_inheritable(true);
        self.demand("finalize", &[], "finalize_ack")?;
        Ok(())
    }
}

fn is_reply(reply: &Message, command: &str) -> bool {
    reply.field("cmd") == Some(command.as_bytes())
}

fn is_in_a_length(byte: u8) -> bool {
    byte.is_ascii_digit() || byte == b' '
}

/// Slurm refuses a spawn that it cannot forward in PMI-2's form: six bytes of length, and no newline.
fn read_pmi2_refusal(stream: &mut impl Read) -> io::Result<Message> {
    let mut length = [0; 6];
    stream.read_exact(&mut length)?;
    let length = text::number(&length).ok_or_else(|| io::Error::other("its reply has no length"))?;
    let mut body = vec![0; length];
    stream.read_exact(&mut body)?;
    Ok(Message([format!("cmd={SPAWN_RESULT} rc=-1 msg=").as_bytes(), &body].concat()))
}

/// `rc` may be absent on success. Slurm's name service has only `info`.
pub fn succeeded(reply: &Message) -> bool {
    reply.field_anywhere("rc").unwrap_or(b"0") == b"0" && reply.field("info") != Some(b"fail")
}
