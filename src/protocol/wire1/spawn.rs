//! The spawn request: for each program, a block of lines from `mcmd=spawn` to `endcmd`.

use std::io::{self, BufRead};

use super::{REQUEST_LIMIT, read_line};
use crate::model::job::{Pairs, Program, Spawn};
use crate::model::text;

pub const FIRST_LINE: &[u8] = b"mcmd=spawn";
/// About what the shortest line or block costs in memory, which counts against the request's limit too.
const COST_PER_LINE: usize = 32;

pub fn request(spawn: &Spawn) -> Vec<u8> {
    let mut request = Vec::new();
    for (index, program) in spawn.programs.iter().enumerate() {
        request.extend([FIRST_LINE, b"\n"].concat());
        add_number(&mut request, "nprocs", program.processes as usize);
        add_line(&mut request, "execname", &program.command);
        add_number(&mut request, "totspawns", spawn.programs.len());
        add_number(&mut request, "spawnssofar", index + 1);
        // Hydra and Slurm count arguments from 1, whatever RFC 13 says.
        for (index, argument) in program.arguments.iter().enumerate() {
            add_line(&mut request, &format!("arg{}", index + 1), argument);
        }
        add_number(&mut request, "argcnt", program.arguments.len());
        add_pairs(&mut request, "preput", &spawn.preput);
        add_pairs(&mut request, "info", &program.info);
        request.extend(b"endcmd\n");
    }
    request
}

fn add_line(request: &mut Vec<u8>, name: &str, value: &[u8]) {
    request.extend([name.as_bytes(), b"=", value, b"\n"].concat());
}

fn add_number(request: &mut Vec<u8>, name: &str, number: usize) {
    add_line(request, name, number.to_string().as_bytes());
}

fn add_pairs(request: &mut Vec<u8>, kind: &str, pairs: &Pairs) {
    add_number(request, &format!("{kind}_num"), pairs.len());
    for (index, (key, value)) in pairs.iter().enumerate() {
        add_line(request, &format!("{kind}_key_{index}"), key);
        add_line(request, &format!("{kind}_val_{index}"), value);
    }
}

struct Block {
    program: Program,
    preput: Pairs,
    /// Its number from 1, and how many there are.
    number: u32,
    count: u32,
}

/// Reads all blocks of a request whose first line has been read.
pub fn read_request(reader: &mut impl BufRead) -> io::Result<Spawn> {
    let mut room = REQUEST_LIMIT;
    let mut spawn = Spawn::default();
    loop {
        let block = read_block(reader, &mut room)?;
        // MPICH 4.1 and later send the preput keys in the first block only, and earlier ones in each.
        if spawn.preput.is_empty() {
            spawn.preput = block.preput;
        }
        spawn.programs.push(block.program);
        if block.number >= block.count {
            return Ok(spawn);
        }
        if next_line(reader, &mut room)?.trim_ascii() != FIRST_LINE {
            return Err(io::Error::other("a spawn request has fewer programs than its totspawns"));
        }
    }
}

fn read_block(reader: &mut impl BufRead, room: &mut usize) -> io::Result<Block> {
    let mut block = Block { program: Program::default(), preput: Vec::new(), number: 1, count: 1 };
    loop {
        let line = next_line(reader, room)?;
        let Some(equals) = line.iter().position(|&byte| byte == b'=') else { return Ok(block) };
        let name = String::from_utf8_lossy(&line[..equals]);
        let value = line[equals + 1..].to_vec();
        match name.trim_end_matches(|character: char| character.is_ascii_digit()) {
            "nprocs" => block.program.processes = number(&name, &value)?,
            "totspawns" => block.count = number(&name, &value)?,
            "spawnssofar" => block.number = number(&name, &value)?,
            "execname" => block.program.command = value,
            "arg" => block.program.arguments.push(value),
            "preput_key_" => block.preput.push((value, Vec::new())),
            "preput_val_" => set_last_value(&mut block.preput, value),
            "info_key_" => block.program.info.push((value, Vec::new())),
            "info_val_" => set_last_value(&mut block.program.info, value),
            _ => {}
        }
    }
}

/// The next line that is not blank, which takes its share of `room`.
fn next_line(reader: &mut impl BufRead, room: &mut usize) -> io::Result<Vec<u8>> {
    loop {
        let Some(line) = read_line(reader, REQUEST_LIMIT)? else {
            return Err(io::Error::other("a spawn request has no endcmd"));
        };
        let Some(rest) = room.checked_sub(line.len() + COST_PER_LINE) else {
            let limit = REQUEST_LIMIT >> 20;
            return Err(io::Error::other(format!("a spawn request passes the limit of {limit} MiB")));
        };
        *room = rest;
        if !line.trim_ascii().is_empty() {
            return Ok(line);
        }
    }
}

fn number(name: &str, value: &[u8]) -> io::Result<u32> {
    text::number(value).ok_or_else(|| io::Error::other(format!("{name} in a spawn request is no number")))
}

fn set_last_value(pairs: &mut Pairs, value: Vec<u8>) {
    if let Some(pair) = pairs.last_mut() {
        pair.1 = value;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_round_trips() {
        let pairs = vec![(b"k".to_vec(), b"v=1".to_vec())];
        let first = Program {
            command: b"a".to_vec(),
            arguments: vec![b"x y".to_vec()],
            processes: 2,
            info: pairs.clone(),
        };
        let second = Program { command: b"b".to_vec(), processes: 1, ..Program::default() };
        let spawn = Spawn { programs: vec![first, second], preput: pairs };
        assert_eq!(read_request(&mut &request(&spawn)[FIRST_LINE.len() + 1..]).unwrap(), spawn);
    }
}
