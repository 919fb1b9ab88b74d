//! Reads the apinfo file, in which the launcher tells Cray's library where every rank runs.
//!
//! It is made of C structs in native byte order. Versions 1 and 5 are public; the header gives each
//! record's size, so others are read the same way.

use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::sys::until_nul;

/// Enough for 20 million ranks.
const FILE_LIMIT: u64 = 256 << 20;
const HEADER_NEEDED: usize = 108;
const RANK_RECORD: usize = 12;
const NODE_RECORD: usize = 68;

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

/// Reads no more than the header says is needed, and nothing from a pipe or a device.
pub fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
        .map_err(|error| error.to_string())?;
    let length =
        file.metadata().ok().filter(|found| found.is_file()).ok_or("it is not a regular file")?.len();
    if length > FILE_LIMIT {
        return Err(format!("it has {length} bytes, and the limit is {FILE_LIMIT}"));
    }
    let mut bytes = Vec::new();
    let read = |count: u64, bytes: &mut Vec<u8>| {
        (&file).take(count).read_to_end(bytes).map_err(|error| error.to_string())
    };
    read(HEADER_NEEDED as u64, &mut bytes)?;
    sections(&bytes, length as usize)?;
    read(length, &mut bytes)?;
    Ok(bytes)
}

fn int_at(bytes: &[u8], offset: usize) -> i32 {
    i32::from_ne_bytes(std::array::from_fn(|index| bytes[offset + index]))
}

/// The sections of ranks and of nodes, checked against the file's `length`.
fn sections(header: &[u8], length: usize) -> Result<[Section; 2], String> {
    if header.len() < HEADER_NEEDED {
        return Err(format!("it has only {} bytes, less than a header", header.len()));
    }
    let section = |what: &str, at: usize, smallest: usize| {
        let size_at =
            |offset: usize| u64::from_ne_bytes(std::array::from_fn(|index| header[offset + index])) as usize;
        let (record_size, offset, count) = (size_at(at), size_at(at + 8), int_at(header, at + 16));
        let end = record_size.checked_mul(count as usize).and_then(|size| size.checked_add(offset));
        if count < 1 || record_size < smallest || offset < HEADER_NEEDED || end.is_none_or(|end| end > length)
        {
            return Err(format!(
                "its {count} {what} of {record_size} bytes at offset {offset} do not fit a file of \
                 {length} bytes"
            ));
        }
        Ok(Section { record_size, offset, count: count as usize })
    };
    Ok([section("ranks", 64, RANK_RECORD)?, section("nodes", 88, NODE_RECORD)?])
}

impl Section {
    fn records(self, bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
        bytes[self.offset..].chunks_exact(self.record_size).take(self.count)
    }
}

impl Apinfo {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let [ranks, nodes] = sections(bytes, bytes.len())?;
        let hosts = nodes
            .records(bytes)
            .map(|node| String::from_utf8_lossy(until_nul(&node[4..NODE_RECORD])).into_owned());
        let node_of_rank = ranks.records(bytes).enumerate().map(|(rank, record)| match int_at(record, 8) {
            node if (0..nodes.count as i32).contains(&node) => Ok(node as u32),
            node => Err(format!("it puts rank {rank} on node {node}, and lists {} nodes", nodes.count)),
        });
        Ok(Self {
            version: int_at(bytes, 0),
            node_of_rank: node_of_rank.collect::<Result<_, _>>()?,
            hosts: hosts.collect(),
            nodes,
            network_cards: if bytes.len() >= 132 { int_at(bytes, 128) } else { 0 },
        })
    }

    pub fn ranks_per_node(&self) -> Vec<u32> {
        let mut counts = vec![0; self.hosts.len()];
        self.node_of_rank.iter().for_each(|&node| counts[node as usize] += 1);
        counts
    }

    /// Only with two nodes does each know the whole cure. Network cards would need renumbering too.
    pub fn can_swap_hosts(&self) -> bool {
        self.hosts.len() == 2 && self.network_cards == 0
    }

    /// Exchanges the two node records in the `bytes` that this was parsed from.
    pub fn swap_hosts(&self, bytes: &mut [u8]) {
        bytes[self.nodes.offset..][..2 * self.nodes.record_size].rotate_left(self.nodes.record_size);
    }
}
