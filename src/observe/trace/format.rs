//! How traced values look, as text and as JSON.

use std::fmt::{self, Write};

use crate::model::text;
use crate::protocol::agent::Datum;

pub const FORMAT_NAME: &str = "pmishim-trace";
/// Rises only when a reader of the previous version would misread a file. New fields do not raise it.
pub const FORMAT_VERSION: u32 = 1;

pub type Arg<'a> = (&'a str, Value<'a>);

#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Null,
    Int(i64),
    Text(&'a [u8]),
}

impl From<i32> for Value<'_> {
    fn from(number: i32) -> Self {
        Self::Int(number.into())
    }
}

impl From<u32> for Value<'_> {
    fn from(number: u32) -> Self {
        Self::Int(number.into())
    }
}

impl<'a> From<&'a [u8]> for Value<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Text(bytes)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.as_bytes())
    }
}

impl<'a> From<&'a Datum> for Value<'a> {
    fn from(datum: &'a Datum) -> Self {
        match datum {
            Datum::Null => Self::Null,
            Datum::Number(number) => Self::Int(*number),
            Datum::Text(bytes) => Self::Text(bytes),
        }
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        match value {
            Some(value) => value.into(),
            None => Self::Null,
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => formatter.write_str("NULL"),
            Self::Int(number) => write!(formatter, "{number}"),
            Self::Text(bytes) => formatter.write_str(&text::quoted(bytes)),
        }
    }
}

pub fn text_arguments(args: &[Arg<'_>]) -> String {
    let mut texts = Vec::new();
    for (_, value) in args {
        texts.push(value.to_string());
    }
    texts.join(", ")
}

/// The members of a JSON object, in the order in which they were added.
#[derive(Default)]
pub struct Json(String);

impl Json {
    pub fn add<'a>(&mut self, name: &str, value: impl Into<Value<'a>>) {
        let json = match value.into() {
            Value::Null => "null".to_owned(),
            Value::Int(number) => number.to_string(),
            Value::Text(bytes) => json_text(bytes),
        };
        self.add_member(name, &json);
    }

    pub fn add_object(&mut self, name: &str, object: &Self) {
        self.add_member(name, &format!("{{{}}}", object.0));
    }

    fn add_member(&mut self, name: &str, json: &str) {
        let comma = if self.0.is_empty() { "" } else { "," };
        _ = write!(self.0, "{comma}\"{name}\":{json}");
    }

    pub fn line(&self) -> String {
        format!("{{{}}}\n", self.0)
    }
}

/// A JSON string cannot hold bytes that are not UTF-8, so those become an object.
fn json_text(bytes: &[u8]) -> String {
    if let Ok(text) = std::str::from_utf8(bytes) {
        return text::printable_json(&serde_json::to_string(text).unwrap_or_default());
    }
    let mut hex = String::new();
    for byte in bytes {
        _ = write!(hex, "{byte:02x}");
    }
    format!(r#"{{"hex":"{hex}"}}"#)
}
