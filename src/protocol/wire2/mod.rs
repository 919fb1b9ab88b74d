//! Messages of the PMI-2 wire protocol: six characters of length, then `cmd=NAME;field=value;...;`.
//!
//! It has no specification but its clients: Slurm's `contribs/pmi2/pmi2_api.c` and MPICH's `src/pmi`.

mod reply;
mod request;
pub(crate) mod spawn;

use std::io;

pub use self::reply::Reply;
pub use self::request::Request;
use crate::model::text::{self, quoted};

const LENGTH_DIGITS: usize = 6;
/// The most that the length can say.
pub const MESSAGE_LIMIT: usize = 999_999;

/// The two families of clients differ in what a value may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Slurm's client, and MPICH's up to 4.0. A `;` in a value is doubled.
    Slurm,
    /// MPICH's from 4.1 on. A `;` always ends the value.
    Mpich,
}

impl Dialect {
    pub fn of_client(fullinit: &Request) -> Self {
        if fullinit.field("threaded").is_some() { Self::Slurm } else { Self::Mpich }
    }
}

/// Takes a message, without its length, from the front of `input`, unless part of it has yet to arrive.
pub fn take_message<'a>(input: &mut &'a [u8]) -> io::Result<Option<&'a [u8]>> {
    let Some((digits, rest)) = input.split_at_checked(LENGTH_DIGITS) else { return Ok(None) };
    // MPICH pads it on the left, and Slurm on the right.
    let Some(length) = text::number::<usize>(digits) else {
        return Err(io::Error::other(format!("it sent {} for a PMI-2 request's length", quoted(digits))));
    };
    let Some((message, rest)) = rest.split_at_checked(length) else { return Ok(None) };
    *input = rest;
    Ok(Some(message))
}
