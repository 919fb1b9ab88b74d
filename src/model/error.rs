//! PMI's status codes, and the one error type that carries them.

use std::borrow::Cow;
use std::collections::TryReserveError;
use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The numbers are those of `pmi.h` and `pmi2.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Fail = -1,
    Success = 0,
    Init = 1,
    NoMemory = 2,
    InvalidArg = 3,
    InvalidKey = 4,
    InvalidKeyLength = 5,
    InvalidVal = 6,
    InvalidValLength = 7,
    InvalidLength = 8,
    InvalidNumArgs = 9,
    InvalidArgs = 10,
    InvalidNumParsed = 11,
    InvalidKeyvalp = 12,
    InvalidSize = 13,
    InvalidKvs = 14,
}

impl Status {
    /// The name that the header of `function` gives this status. A PMIx call is traced with PMI-1's.
    pub fn name_for(self, function: &str) -> String {
        let pmi1 = function.starts_with("PMI_") || function.starts_with("PMIx_");
        let suffix = match self {
            Self::Fail => "FAIL",
            Self::Success => "SUCCESS",
            Self::Init => "ERR_INIT",
            Self::NoMemory => "ERR_NOMEM",
            Self::InvalidArg => "ERR_INVALID_ARG",
            Self::InvalidKey => "ERR_INVALID_KEY",
            Self::InvalidKeyLength => "ERR_INVALID_KEY_LENGTH",
            Self::InvalidVal => "ERR_INVALID_VAL",
            Self::InvalidValLength => "ERR_INVALID_VAL_LENGTH",
            Self::InvalidLength => "ERR_INVALID_LENGTH",
            Self::InvalidNumArgs => "ERR_INVALID_NUM_ARGS",
            Self::InvalidArgs => "ERR_INVALID_ARGS",
            Self::InvalidNumParsed => "ERR_INVALID_NUM_PARSED",
            Self::InvalidKeyvalp => "ERR_INVALID_KEYVALP",
            Self::InvalidSize => "ERR_INVALID_SIZE",
            Self::InvalidKvs if pmi1 => "ERR_INVALID_KVS",
            Self::InvalidKvs => "ERR_OTHER",
        };
        format!("{}_{suffix}", if pmi1 { "PMI" } else { "PMI2" })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error {
    pub status: Status,
    pub message: Cow<'static, str>,
    /// Whether the user must hear of it with tracing off, because the status alone explains nothing.
    pub loud: bool,
}

impl Error {
    /// An answer that the status code says all about, such as an absent key or a bad argument.
    pub fn quiet(status: Status, message: impl Into<Cow<'static, str>>) -> Self {
        Self { status, message: message.into(), loud: false }
    }

    pub fn failed(message: impl Into<Cow<'static, str>>) -> Self {
        Self { status: Status::Fail, message: message.into(), loud: true }
    }

    pub fn unsupported(what: &str, why: &str) -> Self {
        Self::failed(format!("{what} is not supported here: {why}"))
    }

    pub fn no_memory(message: impl Into<Cow<'static, str>>) -> Self {
        Self { status: Status::NoMemory, message: message.into(), loud: true }
    }

    /// `what` is a thread or a process.
    pub fn cannot_start(what: &str, error: &std::io::Error) -> Self {
        Self::failed(format!("cannot start {what}: {error}"))
            .with_advice("Check the limits on processes, memory and files (ulimit -u, -v and -n)")
    }

    pub fn short_buffer(length: usize, needed: usize) -> Self {
        Self::quiet(Status::InvalidLength, format!("the buffer's length is {length}, and {needed} is needed"))
    }

    /// Adds what to try, or what it means, after the cause.
    pub fn with_advice(mut self, advice: &str) -> Self {
        self.message = format!("{}. {advice}", self.message).into();
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Self {
        Self::no_memory("out of memory for keys and values; check the job's memory limit")
    }
}
