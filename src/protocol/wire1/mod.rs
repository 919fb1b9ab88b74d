//! Messages of the PMI-1 wire protocol (Flux RFC 13): lines of `name=value` fields.

pub(crate) mod spawn;

use std::io::{self, BufRead, Read};

use crate::model::text::{self, quoted};

/// Longer than any value that `PMISHIM_VALUE_MAX` allows, with its key.
pub const REQUEST_LIMIT: usize = 17 << 20;

/// Reads a line of at most `limit` bytes, without its newline. `None` is the end of the stream.
pub fn read_line(reader: &mut impl BufRead, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    reader.take(limit as u64 + 1).read_until(b'\n', &mut line)?;
    match line.pop() {
        None => Ok(None),
        Some(b'\n') => Ok(Some(line)),
        Some(_) if line.len() == limit => {
            Err(io::Error::other(format!("a line is longer than the limit of {limit} bytes")))
        }
        Some(_) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it ended in the middle of a line")),
    }
}

/// `cmd=COMMAND name=value ...`, with its newline.
pub fn line(command: &str, fields: &[(&str, &[u8])]) -> Vec<u8> {
    let mut line = format!("cmd={command}").into_bytes();
    for (name, value) in fields {
        line.extend([b" ", name.as_bytes(), b"=", value].concat());
    }
    line.push(b'\n');
    line
}

/// A line of fields, in any order.
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn read(reader: &mut impl BufRead, limit: usize) -> io::Result<Option<Self>> {
        Ok(read_line(reader, limit)?.map(Self))
    }

    /// The `value` field comes last and may hold spaces, so no other field is looked for inside it.
    pub fn field(&self, name: &str) -> Option<&[u8]> {
        let end = self.find_field("value").unwrap_or(self.0.len());
        field_in(&self.0[..end], name)
    }

    /// Like [`field`](Self::field), for servers that put fields after the value.
    pub fn field_anywhere(&self, name: &str) -> Option<&[u8]> {
        if let Some(found) = self.field(name) {
            return Some(found);
        }
        let value = self.value()?;
        let first_space = value.iter().position(|&byte| byte == b' ')?;
        field_in(&value[first_space..], name)
    }

    pub fn value(&self) -> Option<&[u8]> {
        self.rest_after("value")
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        text::number(self.field_anywhere(name)?)
    }

    /// The text of a field that runs to the end of the line.
    pub fn rest_after(&self, name: &str) -> Option<&[u8]> {
        Some(&self.0[self.find_field(name)? + " =".len() + name.len()..])
    }

    /// Its beginning, quoted for an error message.
    pub fn excerpt(&self) -> String {
        quoted(&self.0[..self.0.len().min(200)])
    }

    /// The position of the space before the field.
    fn find_field(&self, name: &str) -> Option<usize> {
        let start = format!(" {name}=");
        self.0.windows(start.len()).position(|window| window == start.as_bytes())
    }
}

fn field_in<'a>(fields: &'a [u8], name: &str) -> Option<&'a [u8]> {
    for field in fields.split(u8::is_ascii_whitespace) {
        if let Some([b'=', value @ ..]) = field.strip_prefix(name.as_bytes()) {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_in_a_value_is_no_field() {
        let message = Message(b"cmd=put key=k value=a key=other b".to_vec());
        assert_eq!(message.field("key"), Some(&b"k"[..]));
        assert_eq!(message.value(), Some(&b"a key=other b"[..]));
        assert_eq!(Message(b"cmd=get_result value=rc=7".to_vec()).number::<i32>("rc"), None);
        assert_eq!(Message(b"cmd=get_result value=unknown rc=7".to_vec()).number("rc"), Some(7));
    }

    #[test]
    fn an_endless_line_is_refused() {
        let error = read_line(&mut io::BufReader::new(io::repeat(b'x')), 100).unwrap_err();
        assert_eq!(error.to_string(), "a line is longer than the limit of 100 bytes");
    }
}
