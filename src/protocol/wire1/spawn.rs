//! The spawn request: for each program, a block of lines from `mcmd=spawn` to `endcmd`.

use std::io;

use super::REQUEST_LIMIT;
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

/// Takes in a request line by line, from the one after its first.
#[derive(Default)]
pub struct SpawnReader {
    spawn: Spawn,
    /// `None` between two blocks.
    block: Option<Block>,
    size: usize,
}

#[derive(Default)]
struct Block {
    program: Program,
    preput: Pairs,
    /// Its number from 1, and how many there are.
    number: u32,
    count: u32,
}

impl SpawnReader {
    pub fn new() -> Self {
        Self { block: Some(Block::default()), ..Self::default() }
    }

    /// Returns the request with its last line.
    pub fn add_line(&mut self, line: &[u8]) -> io::Result<Option<Spawn>> {
        self.size += line.len() + COST_PER_LINE;
        if self.size > REQUEST_LIMIT {
            let limit = REQUEST_LIMIT >> 20;
            return Err(io::Error::other(format!("a spawn request passes the limit of {limit} MiB")));
        }
        if line.trim_ascii().is_empty() {
            return Ok(None);
        }
        let Some(mut block) = self.block.take() else {
            if line.trim_ascii() != FIRST_LINE {
                return Err(io::Error::other("a spawn request has fewer programs than its totspawns"));
            }
            self.block = Some(Block::default());
            return Ok(None);
        };
        if let Some(equals) = line.iter().position(|&byte| byte == b'=') {
            block.add_field(&String::from_utf8_lossy(&line[..equals]), line[equals + 1..].to_vec())?;
            self.block = Some(block);
            return Ok(None);
        }
        // MPICH 4.1 and later send the preput keys in the first block only, and earlier ones in each.
        if self.spawn.preput.is_empty() {
            self.spawn.preput = block.preput;
        }
        self.spawn.programs.push(block.program);
        Ok(if block.number.max(1) >= block.count { Some(std::mem::take(&mut self.spawn)) } else { None })
    }
}

impl Block {
    fn add_field(&mut self, name: &str, value: Vec<u8>) -> io::Result<()> {
        match name.trim_end_matches(|character: char| character.is_ascii_digit()) {
            "nprocs" => self.program.processes = number(name, &value)?,
            "totspawns" => self.count = number(name, &value)?,
            "spawnssofar" => self.number = number(name, &value)?,
            "execname" => self.program.command = value,
            "arg" => self.program.arguments.push(value),
            "preput_key_" => self.preput.push((value, Vec::new())),
            "preput_val_" => set_last_value(&mut self.preput, value),
            "info_key_" => self.program.info.push((value, Vec::new())),
            "info_val_" => set_last_value(&mut self.program.info, value),
            _ => {}
        }
        Ok(())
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
        let mut reader = SpawnReader::new();
        let lines = request(&spawn);
        let mut lines = lines.split(|&byte| byte == b'\n').skip(1);
        assert_eq!(lines.find_map(|line| reader.add_line(line).unwrap()), Some(spawn));
    }
}
