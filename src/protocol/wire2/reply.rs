//! A reply, which holds only what its client will read back unchanged.

use super::{Dialect, LENGTH_DIGITS, MESSAGE_LIMIT, Request};
use crate::model::error::{Error, Result, Status};

/// `PMI2_MAX_VALLEN`. Slurm's client cannot parse a reply with a longer value.
const SLURM_VALUE_LIMIT: usize = 1024;

pub struct Reply {
    dialect: Dialect,
    message: Vec<u8>,
}

impl Reply {
    pub fn success(request: &Request) -> Self {
        Self::new(request, Status::Success)
    }

    pub fn failure(request: &Request, error: &Error) -> Self {
        let mut reply = Self::new(request, error.status);
        // This text is our own, so it may be altered, and left out if it is too long.
        _ = reply.add("errmsg", error.message.replace(';', ",").as_bytes());
        reply
    }

    fn new(request: &Request, status: Status) -> Self {
        let mut message = format!("cmd={}-response;", request.command).into_bytes();
        if let Some(id) = request.thread_id() {
            message.extend([b"thrid=", id, b";"].concat());
        }
        message.extend(format!("rc={};", status as i32).as_bytes());
        Self { dialect: request.dialect, message }
    }

    /// An error leaves the reply as it was.
    pub fn add(&mut self, name: &str, value: &[u8]) -> Result<()> {
        if let Some(obstacle) = obstacle(self.dialect, value) {
            return Err(Error::failed(format!("the {name} {obstacle}")));
        }
        let mut field = format!("{name}=").into_bytes();
        for &byte in value {
            field.push(byte);
            if byte == b';' {
                field.push(byte);
            }
        }
        field.push(b';');
        if self.message.len() + field.len() > MESSAGE_LIMIT {
            return Err(Error::failed(format!(
                "the {name} has {} bytes, and a whole PMI-2 reply has at most {MESSAGE_LIMIT}",
                value.len()
            )));
        }
        self.message.extend(field);
        Ok(())
    }

    pub fn add_number(&mut self, name: &str, number: impl Into<i64>) -> Result<()> {
        self.add(name, number.into().to_string().as_bytes())
    }

    /// With its length.
    pub fn into_bytes(self) -> Vec<u8> {
        [format!("{:>LENGTH_DIGITS$}", self.message.len()).into_bytes(), self.message].concat()
    }
}

/// Why a client could not read `value`.
fn obstacle(dialect: Dialect, value: &[u8]) -> Option<String> {
    if value.contains(&0) {
        return Some("holds a NUL, which no PMI-2 client can read".into());
    }
    match dialect {
        Dialect::Slurm if value.len() > SLURM_VALUE_LIMIT => Some(format!(
            "has {} bytes, and Slurm's PMI-2 client reads at most {SLURM_VALUE_LIMIT}",
            value.len()
        )),
        Dialect::Mpich if value.is_empty() => Some("is empty, which MPICH's PMI-2 client cannot read".into()),
        Dialect::Mpich if value.contains(&b';') => {
            Some("holds a semicolon, which MPICH's PMI-2 client cannot read".into())
        }
        _ => None,
    }
}
