//! The messages of a node's agent: with `pmishim run`, with our own library, and with the PMIx server.
//!
//! Each is a line and a `postcard` body, so that the library can send them between PMI-1's own lines:
//!
//! ```text
//! cmd=pmishim length=N
//! ```

mod caller;
mod request;
mod survey;
mod wrapper;

use std::io::{self, BufRead, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::caller::Caller;
pub use self::request::{
    Abort, Audience, Datum, FromClient, Function, Host, Interface, NameRequest, NodeFacts, Puts, Request,
    Response, ToClient, WrapperRequest, has_died, has_ended,
};
pub use self::survey::{Inspection, MpiCall, NodeAnswer, StatusRequest, Survey};
pub use self::wrapper::{
    Arrival, CallOutcome, CallRecord, Ender, Ending, FromWrapper, JobInfo, Linking, Order, Progress,
    Protocol, RankInfo, Stage, StallKind, StallReport,
};
use super::wire1::{self, Message};

pub const COMMAND: &str = "pmishim";
/// In the server's `maxes`. Its value is the version of these messages, and a library that knows another
/// speaks plain PMI-1.
pub const OFFER_FIELD: &str = "pmishim_requests";
pub const VERSION: &str = "3";
/// Begins each published name whose port is an agent's card, with its secret.
pub const CARD_PREFIX: &str = "pmishim-card";
/// The root's card in the job's first exchange. No user's key begins with a NUL.
pub const CARD_KEY: &[u8] = b"\0pmishim-card";
/// Begins each key that holds a node's data for a PMIx fence.
pub const FENCE_KEY_PREFIX: &str = "\0fence.";
const HEADING_LIMIT: usize = 64;

pub fn is_name_of_card(name: &[u8]) -> bool {
    name == CARD_KEY || name.starts_with(CARD_PREFIX.as_bytes())
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let body = postcard::to_stdvec(message).expect("every message can be serialised");
    let mut bytes = wire1::line(COMMAND, &[("length", body.len().to_string().as_bytes())]);
    bytes.extend(body);
    bytes
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    postcard::from_bytes(body).map_err(|error| io::Error::other(format!("a message is damaged: {error}")))
}

pub fn body_length(heading: &Message) -> io::Result<usize> {
    match heading.number("length") {
        Some(length) if heading.field("cmd") == Some(COMMAND.as_bytes()) => Ok(length),
        _ => Err(io::Error::other(format!("it sent {}, which begins no message", heading.excerpt()))),
    }
}

/// Waits for a whole message. `None` is the end of the stream.
pub fn read<T: DeserializeOwned>(reader: &mut impl BufRead) -> io::Result<Option<T>> {
    let Some(heading) = Message::read(reader, HEADING_LIMIT)? else { return Ok(None) };
    let mut body = Vec::new();
    reader.take(body_length(&heading)? as u64).read_to_end(&mut body)?;
    decode(&body).map(Some)
}

/// Takes a message from the front of `input`, unless part of it has yet to arrive.
pub fn take<T: DeserializeOwned>(input: &mut &[u8]) -> io::Result<Option<T>> {
    let Some(end) = input.iter().position(|&byte| byte == b'\n') else { return Ok(None) };
    let length = body_length(&Message(input[..end].to_vec()))?;
    let Some((body, rest)) = input[end + 1..].split_at_checked(length) else { return Ok(None) };
    *input = rest;
    decode(body).map(Some)
}
