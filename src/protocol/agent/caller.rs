//! A client's end of its connection to the agent. Many threads can have calls under way on it.

use std::collections::BTreeMap;
use std::io::{self, BufReader};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::request::{FromClient, Function, Request, Response, ToClient};
use crate::model::error::{Error, Result};
use crate::sys::socket::Socket;

pub struct Caller {
    writer: Mutex<Socket>,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    last_id: u64,
    /// One of the waiting threads takes it out, and reads for all. So the library needs no thread for this.
    reader: Option<BufReader<Socket>>,
    responses: BTreeMap<u64, Result<Response>>,
    failure: Option<Error>,
}

impl Caller {
    pub fn new(socket: &Socket) -> io::Result<Self> {
        let reader = Some(BufReader::new(socket.try_clone()?));
        let state = State { last_id: 0, reader, responses: BTreeMap::new(), failure: None };
        Ok(Self {
            writer: Mutex::new(socket.try_clone()?),
            state: Mutex::new(state),
            changed: Condvar::new(),
        })
    }

    pub fn send(&self, message: &FromClient) -> Result<()> {
        let bytes = super::encode(message);
        self.writer.lock().send_all(&bytes).map_err(|error| lost(&error))
    }

    /// For a request that needs no response. If it fails, the agent tells the user.
    pub fn tell(&self, rank: u32, function: Function, request: Request) -> Result<()> {
        self.send(&FromClient::Call { id: None, rank, function, request })
    }

    pub fn call(&self, rank: u32, function: Function, request: Request) -> Result<Response> {
        let mut batch = self.batch();
        let id = batch.start(rank, function, request);
        batch.send()?;
        self.finish(id)
    }

    pub fn batch(&self) -> Batch<'_> {
        Batch { caller: self, bytes: Vec::new() }
    }

    pub fn finish(&self, id: u64) -> Result<Response> {
        let mut state = self.state.lock();
        loop {
            if let Some(result) = state.responses.remove(&id) {
                return result;
            }
            if let Some(error) = &state.failure {
                return Err(error.clone());
            }
            let Some(mut reader) = state.reader.take() else {
                self.changed.wait(&mut state);
                continue;
            };
            match MutexGuard::unlocked(&mut state, || super::read(&mut reader)) {
                Ok(Some(ToClient { id, result })) => _ = state.responses.insert(id, result),
                Ok(None) => state.failure = Some(lost(&io::ErrorKind::UnexpectedEof.into())),
                Err(error) => state.failure = Some(lost(&error)),
            }
            state.reader = Some(reader);
            self.changed.notify_all();
        }
    }
}

/// Requests that go in one write, and so wake the agent once.
pub struct Batch<'a> {
    caller: &'a Caller,
    bytes: Vec<u8>,
}

impl Batch<'_> {
    /// As [`Caller::tell`].
    pub fn tell(&mut self, rank: u32, function: Function, request: Request) {
        self.bytes.extend(super::encode(&FromClient::Call { id: None, rank, function, request }));
    }

    /// Returns the id to [finish](Caller::finish) it with.
    pub fn start(&mut self, rank: u32, function: Function, request: Request) -> u64 {
        let mut state = self.caller.state.lock();
        state.last_id += 1;
        let id = state.last_id;
        drop(state);
        self.bytes.extend(super::encode(&FromClient::Call { id: Some(id), rank, function, request }));
        id
    }

    pub fn send(self) -> Result<()> {
        self.caller.writer.lock().send_all(&self.bytes).map_err(|error| lost(&error))
    }
}

fn lost(error: &io::Error) -> Error {
    Error::failed(format!("the connection to `pmishim run` is lost, so the job may be ending: {error}"))
}
