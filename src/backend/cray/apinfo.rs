//! Reads the apinfo file, in which the launcher tells Cray's library where every rank runs.
//!
//! It is made of C structs in native byte order. Versions 1 and 5 are public; the header gives each
//! record's size, so others are read the same way.

use std::fs::{File, OpenOptions};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::slice::ChunksExact;

use crate::sys::c_text::until_nul;

/// Enough for 20 million ranks.
const FILE_LIMIT: u64 = 256 << 20;

/// Offsets in the header, and the part of it that every version has.
const RANKS_SECTION: usize = 64;
const NODES_SECTION: usize = 88;
const NETWORK_CARD_COUNT: usize = 128;
const HEADER_NEEDED: usize = 108;

/// The smallest records, and offsets in them.
const RANK_RECORD: usize = 12;
const RANKS_NODE: usize = 8;
const NODE_RECORD: usize = 68;
const NODES_HOST: usize = 4;

#[derive(Debug)]
pub struct Apinfo {
    pub version: i32,
    /// For each rank, an index into `hosts`.
    pub node_of_rank: Vec<u32>,
    pub hosts: Vec<String>,
    nodes: Section,
    network_cards: i32,
}

#[derive(Clone, Copy, Debug)]
struct Section {
    record_size: usize,
    offset: usize,
    count: usize,
}

/// Reads past the header only if that makes sense, and nothing from a pipe or a device.
pub fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    let opened = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let file = opened.map_err(|error| error.to_string())?;
    let length = match file.metadata() {
        Ok(status) if status.is_file() => status.len(),
        _ => return Err("it is not a regular file".to_owned()),
    };
    if length > FILE_LIMIT {
        return Err(format!("it has {length} bytes, and the limit is {FILE_LIMIT}"));
    }
    let mut bytes = Vec::new();
    read_more(&file, HEADER_NEEDED as u64, &mut bytes)?;
    sections(&bytes, length as usize)?;
    read_more(&file, length, &mut bytes)?;
    Ok(bytes)
}

fn read_more(file: &File, count: u64, bytes: &mut Vec<u8>) -> Result<usize, String> {
    file.take(count).read_to_end(bytes).map_err(|error| error.to_string())
}

/// 0 past the end.
fn int_at(bytes: &[u8], offset: usize) -> i32 {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).map_or(0, |int| i32::from_ne_bytes(*int))
}

/// 0 past the end.
fn size_at(bytes: &[u8], offset: usize) -> usize {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).map_or(0, |size| u64::from_ne_bytes(*size) as usize)
}

/// The sections of ranks and of nodes, checked against the file's `length`.
fn sections(header: &[u8], length: usize) -> Result<(Section, Section), String> {
    if header.len() < HEADER_NEEDED {
        return Err(format!("it has only {} bytes, less than a header", header.len()));
    }
    let ranks = Section::read(&header[RANKS_SECTION..], "ranks", RANK_RECORD, length)?;
    let nodes = Section::read(&header[NODES_SECTION..], "nodes", NODE_RECORD, length)?;
    Ok((ranks, nodes))
}

impl Section {
    fn read(description: &[u8], what: &str, smallest_record: usize, length: usize) -> Result<Self, String> {
        let record_size = size_at(description, 0);
        let offset = size_at(description, 8);
        let count = int_at(description, 16);
        let end = record_size.saturating_mul(count as usize).saturating_add(offset);
        if count < 1 || record_size < smallest_record || offset < HEADER_NEEDED || end > length {
            return Err(format!(
                "its {count} {what} of {record_size} bytes at offset {offset} do not fit a file of {length} bytes"
            ));
        }
        Ok(Self { record_size, offset, count: count as usize })
    }

    fn records(self, bytes: &[u8]) -> ChunksExact<'_, u8> {
        bytes[self.offset..self.offset + self.count * self.record_size].chunks_exact(self.record_size)
    }
}

impl Apinfo {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let (ranks, nodes) = sections(bytes, bytes.len())?;
        let mut hosts = Vec::new();
        for record in nodes.records(bytes) {
            hosts.push(String::from_utf8_lossy(until_nul(&record[NODES_HOST..NODE_RECORD])).into_owned());
        }
        let mut node_of_rank = Vec::new();
        for (rank, record) in ranks.records(bytes).enumerate() {
            let node = int_at(record, RANKS_NODE);
            if node < 0 || node as usize >= nodes.count {
                return Err(format!("it puts rank {rank} on node {node}, and lists {} nodes", nodes.count));
            }
            node_of_rank.push(node as u32);
        }
        let network_cards = int_at(bytes, NETWORK_CARD_COUNT);
        Ok(Self { version: int_at(bytes, 0), node_of_rank, hosts, nodes, network_cards })
    }

    pub fn ranks_per_node(&self) -> Vec<u32> {
        let mut counts = vec![0; self.hosts.len()];
        for &node in &self.node_of_rank {
            counts[node as usize] += 1;
        }
        counts
    }

    /// Only with two nodes does each know the whole cure. Network cards would need renumbering too.
    pub fn can_swap_hosts(&self) -> bool {
        self.hosts.len() == 2 && self.network_cards == 0
    }

    /// Exchanges the two node records in the `bytes` that this was parsed from.
    pub fn swap_hosts(&self, bytes: &mut [u8]) {
        let (first, rest) = bytes[self.nodes.offset..].split_at_mut(self.nodes.record_size);
        first.swap_with_slice(&mut rest[..self.nodes.record_size]);
    }
}
