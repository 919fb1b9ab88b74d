//! A request, and its fields.

use std::io;

use super::Dialect;
use crate::model::error::{Error, Result, Status};
use crate::model::text::{self, quoted};
use crate::protocol::wire1::REQUEST_LIMIT;

/// For the two texts that a reply repeats: the command and the thread's id.
const ECHO_LIMIT: usize = 64;
/// About what the shortest field costs in memory, which counts against the limit of a request.
const COST_PER_FIELD: usize = 128;

/// For each request that holds a user's text, the fields that MPICH may send besides `thrid`. A number at the
/// end of a name is left out.
const MPICH_FIELDS: [(&str, &str); 11] = [
    ("kvs-put", "key value"),
    ("kvs-get", "jobid srcid key"),
    ("info-putnodeattr", "key value"),
    ("info-getnodeattr", "key wait"),
    ("info-getjobattr", "kvsname key"),
    ("name-publish", "name port infokeycount"),
    ("name-unpublish", "name infokeycount"),
    ("name-lookup", "name infokeycount"),
    ("job-connect", "jobid"),
    ("job-disconnect", "jobid"),
    ("spawn", "ncmds preputcount ppkey ppval subcmd maxprocs argc argv infokeycount infokey infoval"),
];

pub struct Field {
    pub name: String,
    /// `None` if there is no `=`.
    pub value: Option<Vec<u8>>,
}

impl Field {
    /// The name without its number, as `argv` for `argv12`.
    pub fn kind(&self) -> &str {
        self.name.trim_end_matches(|character: char| character.is_ascii_digit())
    }
}

pub struct Request {
    pub dialect: Dialect,
    pub command: String,
    /// In their order, since a spawn repeats names.
    pub fields: Vec<Field>,
}

impl Request {
    /// An error means that no reply can be addressed. Other faults are left to [`check`](Self::check).
    pub fn parse(message: &[u8], dialect: Dialect) -> io::Result<Self> {
        let malformed = |why: &str| {
            let excerpt = quoted(&message[..message.len().min(200)]);
            io::Error::other(format!("it sent {excerpt}, which is no PMI-2 request: {why}"))
        };
        if message.contains(&0) {
            return Err(malformed("it holds a NUL"));
        }
        let Some(mut rest) = message.strip_prefix(b"cmd=") else {
            return Err(malformed("it does not begin with cmd="));
        };
        let Some(command) = take_to_semicolon(&mut rest, dialect) else {
            return Err(malformed("it does not end with ;"));
        };
        if !is_word(&command) {
            return Err(malformed("its command is no short word"));
        }
        let mut request =
            Self { dialect, command: String::from_utf8_lossy(&command).into(), fields: Vec::new() };
        while !rest.is_empty() {
            if request.fields.len() * COST_PER_FIELD >= REQUEST_LIMIT {
                return Err(malformed(&format!("its fields pass the limit of {} MiB", REQUEST_LIMIT >> 20)));
            }
            let Some(field) = request.take_field(&mut rest) else {
                return Err(malformed("it does not end with ;"));
            };
            request.fields.push(field);
        }
        if request.thread_id().is_some_and(|id| !is_word(id)) {
            return Err(malformed("its thrid is no short word"));
        }
        Ok(request)
    }

    fn take_field(&self, rest: &mut &[u8]) -> Option<Field> {
        // MPICH's last words come last, so they can be kept whole in spite of a `;`.
        if let ("abort", Some(message)) = (self.command.as_str(), rest.strip_prefix(b"message=")) {
            let value = message.strip_suffix(b";")?.to_vec();
            *rest = &[];
            return Some(Field { name: "message".into(), value: Some(without_thread_id(value)) });
        }
        let mut name = take_to_semicolon(rest, self.dialect)?;
        let mut value = None;
        if let Some(equals) = name.iter().position(|&byte| byte == b'=') {
            value = Some(name.split_off(equals + 1));
            name.pop();
        }
        Some(Field { name: String::from_utf8_lossy(&name).into(), value })
    }

    /// MPICH sends a `;` in a text as it is, and what follows then looks like a field. That must not pass for
    /// a shorter text.
    pub fn check(&self) -> Result<()> {
        if self.dialect != Dialect::Mpich {
            return Ok(());
        }
        let Some((_, known)) = MPICH_FIELDS.iter().find(|(command, _)| *command == self.command) else {
            return Ok(());
        };
        let mut seen = Vec::new();
        for field in &self.fields {
            let name = if self.command == "spawn" { field.kind() } else { &field.name };
            let is_known = name == "thrid" || known.split(' ').any(|known_name| known_name == name);
            if !is_known || field.value.is_none() || seen.contains(&name) {
                return Err(Error::failed(format!(
                    "a text holds a semicolon before {}, which MPICH's PMI-2 client cannot send",
                    quoted(&field.name)
                )));
            }
            if self.command != "spawn" {
                seen.push(name);
            }
        }
        Ok(())
    }

    pub fn field(&self, name: &str) -> Option<&[u8]> {
        self.fields.iter().find(|field| field.name == name)?.value.as_deref()
    }

    pub fn required(&self, name: &str) -> Result<&[u8]> {
        match self.field(name) {
            Some(value) => Ok(value),
            None => {
                let error = Error::failed(format!("the request {} has no field {name}", self.command));
                Err(Error { status: Status::InvalidArg, ..error })
            }
        }
    }

    pub fn number(&self, name: &str) -> Option<i32> {
        text::number(self.field(name)?)
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.field(name).is_some_and(|value| value.eq_ignore_ascii_case(b"TRUE"))
    }

    /// A pointer that threaded MPICH follows when the reply has it. MPICH adds it last, so an earlier one
    /// would be part of a text.
    pub fn thread_id(&self) -> Option<&[u8]> {
        self.fields.iter().rfind(|field| field.name == "thrid")?.value.as_deref()
    }
}

/// Takes the text up to the `;` that ends it off `rest`. `None` if there is none.
fn take_to_semicolon(rest: &mut &[u8], dialect: Dialect) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    loop {
        let semicolon = rest.iter().position(|&byte| byte == b';')?;
        text.extend(&rest[..semicolon]);
        *rest = &rest[semicolon + 1..];
        if dialect == Dialect::Mpich || !rest.starts_with(b";") {
            return Some(text);
        }
        text.push(b';');
        *rest = &rest[1..];
    }
}

fn without_thread_id(mut message: Vec<u8>) -> Vec<u8> {
    if let Some(semicolon) = message.iter().rposition(|&byte| byte == b';')
        && message[semicolon..].starts_with(b";thrid=")
    {
        message.truncate(semicolon);
    }
    message
}

fn is_word(text: &[u8]) -> bool {
    (1..=ECHO_LIMIT).contains(&text.len()) && text.iter().all(|&byte| byte.is_ascii_graphic() && byte != b';')
}
