//! Reads the requests on one socket: PMI-1's lines, PMI-2's messages, and those of our own library. Several
//! programs may use the socket in turn.

mod pmi1;
mod pmi2;

use std::io;

use self::pmi2::Pmi2Session;
use super::call::ClientCall;
use crate::protocol::agent::{self, FromClient, JobInfo, RankInfo};
use crate::protocol::wire1::spawn::SpawnReader;
use crate::protocol::wire1::{self, Message};
use crate::protocol::wire2;

/// More than a rank may put between two barriers.
const LIBRARY_REQUEST_LIMIT: usize = 129 << 20;

/// The rank whose program is at the other end.
#[derive(Clone, Copy)]
pub struct ServedRank<'a> {
    pub job: &'a JobInfo,
    pub rank: &'a RankInfo,
    pub barriers_reached: u32,
}

pub struct Conversation {
    /// Flux's client refuses PMI 1.2, and sends the very same greeting as MPICH. It cannot use a port.
    accepts_version_1_2: bool,
    expecting: Expecting,
    /// So much of the input is known to hold no newline.
    searched: usize,
}

enum Expecting {
    Line,
    Spawn(SpawnReader),
    LibraryRequest { length: usize },
    Pmi2(Pmi2Session),
}

impl Conversation {
    pub fn new(is_on_port: bool) -> Self {
        Self { accepts_version_1_2: is_on_port, expecting: Expecting::Line, searched: 0 }
    }

    /// Whether `input` begins with a request that must be heard even while an earlier one waits.
    pub fn is_urgent(input: &[u8]) -> bool {
        input.starts_with(b"cmd=abort")
    }

    /// Takes the next request from the front of `input`. `None` until all of it has arrived.
    pub fn next_call(&mut self, input: &mut &[u8], served: ServedRank<'_>) -> io::Result<Option<ClientCall>> {
        loop {
            match &mut self.expecting {
                // The next program's `cmd=init`.
                Expecting::Pmi2(_) if input.starts_with(b"c") => self.expecting = Expecting::Line,
                Expecting::Pmi2(session) => {
                    let Some(message) = wire2::take_message(input)? else { return Ok(None) };
                    return session.translate(message, served).map(Some);
                }
                &mut Expecting::LibraryRequest { length } => {
                    let Some(body) = input.split_off(..length) else { return Ok(None) };
                    self.expecting = Expecting::Line;
                    return library_call(body).map(Some);
                }
                Expecting::Line | Expecting::Spawn(_) => {
                    let Some(line) = self.take_line(input)? else { return Ok(None) };
                    if let Some(call) = self.hear_line(line, served)? {
                        return Ok(Some(call));
                    }
                }
            }
        }
    }

    fn take_line(&mut self, input: &mut &[u8]) -> io::Result<Option<Vec<u8>>> {
        if input.len() <= wire1::REQUEST_LIMIT && !input[self.searched..].contains(&b'\n') {
            self.searched = input.len();
            return Ok(None);
        }
        self.searched = 0;
        wire1::read_line(input, wire1::REQUEST_LIMIT)
    }

    /// `None` if the line is only part of a request.
    fn hear_line(&mut self, line: Vec<u8>, served: ServedRank<'_>) -> io::Result<Option<ClientCall>> {
        if let Expecting::Spawn(reader) = &mut self.expecting {
            let Some(spawn) = reader.add_line(&line)? else { return Ok(None) };
            self.expecting = Expecting::Line;
            return Ok(Some(pmi1::spawn(spawn)));
        }
        let line = Message(line);
        match line.field("cmd") {
            Some(b"init") if line.field("pmi_version") == Some(b"2") => {
                self.expecting = Expecting::Pmi2(Pmi2Session::new());
                return Ok(Some(pmi2::greet()));
            }
            Some(b"init") => return Ok(Some(pmi1::greet(&line, self.accepts_version_1_2))),
            Some(command) if command == agent::COMMAND.as_bytes() => {
                let length = agent::body_length(&line)?;
                if length > LIBRARY_REQUEST_LIMIT {
                    let limit = LIBRARY_REQUEST_LIMIT >> 20;
                    return Err(io::Error::other(format!("a message passes the limit of {limit} MiB")));
                }
                self.expecting = Expecting::LibraryRequest { length };
            }
            None if line.field("mcmd") == Some(b"spawn") => {
                self.expecting = Expecting::Spawn(SpawnReader::new())
            }
            None if line.0.trim_ascii().is_empty() => {}
            _ => return pmi1::translate(&line, served).map(Some),
        }
        Ok(None)
    }
}

fn library_call(body: &[u8]) -> io::Result<ClientCall> {
    match agent::decode(body)? {
        FromClient::Call { id, function, request, .. } => Ok(ClientCall::direct(id, function, request)),
        _ => Err(io::Error::other("it sent a message that only the PMIx server may send")),
    }
}
