//! Messages of the PMI-1 wire protocol (Flux RFC 13), for our client and our server alike.

use std::io::{self, BufRead, Read};

use crate::model::text;
use crate::sys::vendor::{Pairs, Program};

/// Longer than any value that `PMISHIM_VALUE_MAX` allows, with its key.
pub const LINE_LIMIT: usize = 17 << 20;
/// The field by which our own server tells our own client where the node's folder is.
pub const NODE_DIR_FIELD: &str = "pmishim_node_dir";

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
        Some(_) => Err(io::Error::other("it ended in the middle of a line")),
    }
}

/// A line of `name=value` fields, in any order.
pub struct Message(pub Vec<u8>);

impl Message {
    /// A `value` field comes last and may hold spaces, so no other field is looked for inside it.
    fn split_at_value(&self) -> (&[u8], Option<&[u8]>) {
        const START: &[u8] = b" value=";
        match self.0.windows(START.len()).position(|window| window == START) {
            Some(at) => (&self.0[..at], Some(&self.0[at + START.len()..])),
            None => (&self.0, None),
        }
    }

    pub fn field(&self, name: &str) -> Option<&[u8]> {
        field_in(self.split_at_value().0, name)
    }

    /// Like [`field`](Self::field), for servers that put fields after the value.
    pub fn field_anywhere(&self, name: &str) -> Option<&[u8]> {
        self.field(name).or_else(|| field_in(self.value()?.splitn(2, |&byte| byte == b' ').nth(1)?, name))
    }

    pub fn value(&self) -> Option<&[u8]> {
        self.split_at_value().1
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        text::number(self.field_anywhere(name)?)
    }

    /// The text of a field that runs to the end of the line.
    pub fn rest_after(&self, name: &str) -> Option<&[u8]> {
        let start = format!(" {name}=");
        self.0
            .windows(start.len())
            .position(|window| window == start.as_bytes())
            .map(|at| &self.0[at + start.len()..])
    }
}

fn field_in<'a>(fields: &'a [u8], name: &str) -> Option<&'a [u8]> {
    fields
        .split(u8::is_ascii_whitespace)
        .find_map(|field| field.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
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

/// The request to spawn `program`, which is number `index` of `count`.
pub fn spawn_request(program: &Program, index: usize, count: usize, preput: &Pairs) -> Vec<u8> {
    let mut request = b"mcmd=spawn\n".to_vec();
    let mut add = |name: String, value: &[u8]| request.extend([name.as_bytes(), b"=", value, b"\n"].concat());
    add("nprocs".into(), program.processes.to_string().as_bytes());
    add("execname".into(), &program.command);
    add("totspawns".into(), count.to_string().as_bytes());
    add("spawnssofar".into(), (index + 1).to_string().as_bytes());
    // Hydra and Slurm count arguments from 1, whatever RFC 13 says.
    program.arguments.iter().zip(1..).for_each(|(argument, number)| add(format!("arg{number}"), argument));
    add("argcnt".into(), program.arguments.len().to_string().as_bytes());
    for (kind, pairs) in [("preput", preput), ("info", &program.info)] {
        add(format!("{kind}_num"), pairs.len().to_string().as_bytes());
        for (number, (key, value)) in pairs.iter().enumerate() {
            add(format!("{kind}_key_{number}"), key);
            add(format!("{kind}_val_{number}"), value);
        }
    }
    request.extend(b"endcmd\n");
    request
}

#[derive(Debug, Default)]
pub struct SpawnRequest {
    pub program: Program,
    pub preput: Pairs,
    pub is_last: bool,
}

/// Reads what follows a `mcmd=spawn` line, up to `endcmd`.
pub fn read_spawn_request(reader: &mut impl BufRead) -> io::Result<SpawnRequest> {
    let mut reader = reader.take(LINE_LIMIT as u64);
    let (mut request, mut count, mut so_far) = (SpawnRequest::default(), 1u32, 1u32);
    loop {
        let line = read_line(&mut reader, LINE_LIMIT)?
            .ok_or_else(|| io::Error::other("a spawn request has no endcmd"))?;
        let Some(equals) = line.iter().position(|&byte| byte == b'=') else {
            return Ok(SpawnRequest { is_last: so_far >= count, ..request });
        };
        let (name, value) = (String::from_utf8_lossy(&line[..equals]), line[equals + 1..].to_vec());
        let number = || {
            text::number(&value)
                .ok_or_else(|| io::Error::other(format!("{name} in a spawn request is no number")))
        };
        match name.trim_end_matches(|character: char| character.is_ascii_digit()) {
            "nprocs" => request.program.processes = number()?,
            "totspawns" => count = number()?,
            "spawnssofar" => so_far = number()?,
            "execname" => request.program.command = value,
            "arg" => request.program.arguments.push(value),
            "preput_key_" => request.preput.push((value, Vec::new())),
            "info_key_" => request.program.info.push((value, Vec::new())),
            "preput_val_" => request.preput.last_mut().into_iter().for_each(|pair| pair.1.clone_from(&value)),
            "info_val_" => {
                request.program.info.last_mut().into_iter().for_each(|pair| pair.1.clone_from(&value))
            }
            _ => {}
        }
    }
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

    #[test]
    fn a_spawn_request_round_trips() {
        let pairs = vec![(b"k".to_vec(), b"v=1".to_vec())];
        let program = Program {
            command: b"a".to_vec(),
            arguments: vec![b"x y".to_vec()],
            processes: 2,
            info: pairs.clone(),
        };
        let request = spawn_request(&program, 0, 2, &pairs);
        let read = read_spawn_request(&mut &request[b"mcmd=spawn\n".len()..]).unwrap();
        assert_eq!(
            (format!("{:?}", read.program), read.preput, read.is_last),
            (format!("{program:?}"), pairs, false)
        );
    }
}
