//! How traced values look, as text and as JSON.

use std::fmt::{self, Write};
use std::time::SystemTime;

use crate::model::text;
use crate::observe::identity;

pub const FORMAT_NAME: &str = "pmishim-trace";
/// Rises only when a reader of the previous version would misread a file. New fields do not raise it.
pub const FORMAT_VERSION: u32 = 1;

pub type Arg<'a> = (&'static str, Value<'a>);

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

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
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
    args.iter().map(|(_, value)| value.to_string()).collect::<Vec<_>>().join(", ")
}

/// The members of a JSON object, in the order in which they were added.
#[derive(Default)]
pub struct Json(String);

impl Json {
    /// The fields that every record begins with.
    pub fn event(event: &str) -> Self {
        let (rank, size) = identity::rank_and_size();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        (Self::default().field("event", event))
            .field("time_us", Value::Int(now.as_micros() as i64))
            .field("rank", rank)
            .field("size", size)
            .field("host", identity::host())
    }

    pub fn field<'a>(self, name: &str, value: impl Into<Value<'a>>) -> Self {
        let json = match value.into() {
            Value::Null => "null".to_owned(),
            Value::Int(number) => number.to_string(),
            Value::Text(bytes) => match std::str::from_utf8(bytes) {
                Ok(text) => serde_json::to_string(text).unwrap_or_default(),
                // A JSON string cannot hold bytes that are not UTF-8.
                Err(_) => format!(
                    r#"{{"hex":"{}"}}"#,
                    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>()
                ),
            },
        };
        self.member(name, &json)
    }

    pub fn object(self, name: &str, object: &Self) -> Self {
        self.member(name, &format!("{{{}}}", object.0))
    }

    fn member(mut self, name: &str, json: &str) -> Self {
        let comma = if self.0.is_empty() { "" } else { "," };
        _ = write!(self.0, "{comma}\"{name}\":{json}");
        self
    }

    pub fn into_line(self) -> String {
        format!("{{{}}}\n", self.0)
    }
}
