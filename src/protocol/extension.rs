//! Requests from our own library to `pmishim run`, on top of the PMI-1 wire protocol.
//!
//! They carry any bytes as they are, so that a rank behind `run` and a bare one hold the same keys and
//! values. The server offers them with [`OFFER_FIELD`] in its `maxes`. A request or reply is a line and a
//! body of [records](crate::model::record), whose keys are the names of fields:
//!
//! ```text
//! cmd=pmishim operation=get length=N
//! cmd=pmishim rc=0 length=N
//! ```

use std::io::{self, BufRead, Read};

use super::wire1::{self, Message};
use crate::model::error::{Error, Result, Status};
use crate::model::job::{Program, Spawn};
use crate::model::{record, text};

pub const COMMAND: &str = "pmishim";
/// Its value is the version of these requests. A library that knows another speaks plain PMI-1.
pub const OFFER_FIELD: &str = "pmishim_requests";
pub const VERSION: &[u8] = b"1";
/// More than a rank may put between two barriers.
const BODY_LIMIT: u64 = 129 << 20;

/// The body of a request or a reply. A name may repeat.
#[derive(Default)]
pub struct Fields(pub Vec<u8>);

impl Fields {
    pub fn of(fields: &[(&str, &[u8])]) -> Result<Self> {
        let mut body = Self::default();
        for (name, value) in fields {
            body.add(name, value)?;
        }
        Ok(body)
    }

    pub fn add(&mut self, name: &str, value: &[u8]) -> Result<()> {
        record::append(&mut self.0, name.as_bytes(), value)
    }

    pub fn add_number(&mut self, name: &str, number: u32) -> Result<()> {
        self.add(name, number.to_string().as_bytes())
    }

    pub fn all(&self, name: &str) -> Vec<&[u8]> {
        record::values_of(&self.0, name.as_bytes())
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.all(name).first().copied()
    }

    pub fn number(&self, name: &str) -> Option<u32> {
        text::number(self.get(name)?)
    }

    /// Reads the body that `heading` announces.
    pub fn read(heading: &Message, reader: &mut impl BufRead) -> io::Result<Self> {
        let length = heading.number::<u64>("length").unwrap_or(0);
        if length > BODY_LIMIT {
            let limit = BODY_LIMIT >> 20;
            return Err(io::Error::other(format!("a message passes the limit of {limit} MiB")));
        }
        let mut body = Vec::new();
        if reader.take(length).read_to_end(&mut body)? as u64 != length {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it ended in the middle of a message"));
        }
        Ok(Self(body))
    }

    fn after_heading(&self, name: &str, value: &str) -> Vec<u8> {
        let length = self.0.len().to_string();
        let mut message = wire1::line(COMMAND, &[(name, value.as_bytes()), ("length", length.as_bytes())]);
        message.extend(&self.0);
        message
    }
}

pub fn request(operation: &str, fields: &Fields) -> Vec<u8> {
    fields.after_heading("operation", operation)
}

pub fn reply(result: &Result<Fields>) -> Vec<u8> {
    match result {
        Ok(fields) => fields.after_heading("rc", "0"),
        Err(error) => {
            let fields = Fields::of(&[("message", error.message.as_bytes())]).unwrap_or_default();
            fields.after_heading("rc", &(error.status as i32).to_string())
        }
    }
}

/// The reverse of [`reply`]. The server has already told the user of a failure that needs telling.
pub fn result(heading: &Message, fields: Fields) -> Result<Fields> {
    let status = Status::from_code(heading.number("rc").unwrap_or(-1));
    if status == Status::Success {
        return Ok(fields);
    }
    Err(Error::quiet(status, String::from_utf8_lossy(fields.get("message").unwrap_or_default()).into_owned()))
}

pub fn spawn_fields(spawn: &Spawn) -> Result<Fields> {
    let mut fields = Fields::default();
    for (key, value) in &spawn.preput {
        fields.add("key", key)?;
        fields.add("value", value)?;
    }
    for program in &spawn.programs {
        let mut own = Fields::of(&[("command", &program.command)])?;
        own.add_number("processes", program.processes)?;
        for argument in &program.arguments {
            own.add("argument", argument)?;
        }
        for (key, value) in &program.info {
            own.add("key", key)?;
            own.add("value", value)?;
        }
        fields.add("program", &own.0)?;
    }
    Ok(fields)
}

/// The reverse of [`spawn_fields`].
pub fn spawn_of(fields: &Fields) -> Spawn {
    let mut spawn = Spawn { programs: Vec::new(), preput: pairs_of(fields) };
    for program in fields.all("program") {
        let own = Fields(program.to_vec());
        spawn.programs.push(Program {
            command: own.get("command").unwrap_or_default().to_vec(),
            arguments: own.all("argument").into_iter().map(Vec::from).collect(),
            processes: own.number("processes").unwrap_or(0),
            info: pairs_of(&own),
        });
    }
    spawn
}

fn pairs_of(fields: &Fields) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut pairs = Vec::new();
    for (key, value) in fields.all("key").into_iter().zip(fields.all("value")) {
        pairs.push((key.to_vec(), value.to_vec()));
    }
    pairs
}
