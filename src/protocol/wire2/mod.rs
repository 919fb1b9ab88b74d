//! Messages of the PMI-2 wire protocol: six characters of length, then `cmd=NAME;field=value;...;`.
//!
//! It has no specification but its clients: Slurm's `contribs/pmi2/pmi2_api.c` and MPICH's `src/pmi`.

mod reply;
mod request;
pub mod spawn;

use std::io::{self, BufRead};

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

/// Reads a message, without its length. `None` is the end of the stream, or the `cmd=init` line of a next
/// client, which stays unread.
pub fn read_message(reader: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    if matches!(reader.fill_buf()?, [] | [b'c', ..]) {
        return Ok(None);
    }
    let mut digits = [0; LENGTH_DIGITS];
    reader.read_exact(&mut digits)?;
    // MPICH pads it on the left, and Slurm on the right.
    let Some(length) = text::number::<usize>(&digits) else {
        return Err(io::Error::other(format!("it sent {} for a PMI-2 request's length", quoted(digits))));
    };
    let mut message = vec![0; length];
    reader.read_exact(&mut message)?;
    Ok(Some(message))
}
