//! Where ranks run, from PMIx's job data.
//!
//! Only host names and local peers are there under every launcher. `PMIx_Resolve_peers` gives wrong
//! answers when client and server differ in version, and Open MPI 5's node count can be wrong.

use std::collections::HashMap;
use std::io::Read;

use crate::launcher;
use crate::model::layout::Layout;
use crate::model::text;
use crate::node::Node;
use crate::node::shared_work::Work;
use crate::sys::pmix::types::RANK_WILDCARD;
use crate::sys::pmix::{Client, Datum};

fn job_text(pmix: &Client, rank: u32, key: &str) -> Option<Vec<u8>> {
    match pmix.job_data(rank, key) {
        Ok(Datum::Bytes(text)) => Some(text),
        _ => None,
    }
}

pub fn host_of(pmix: &Client, rank: u32) -> Option<String> {
    Some(String::from_utf8_lossy(&job_text(pmix, rank, "pmix.hname")?).into_owned())
}

/// The ranks on this node, sorted.
pub fn neighbours(pmix: &Client, size: u32) -> Option<Vec<u32>> {
    match local_peers(pmix, size) {
        Some(ranks) => Some(ranks),
        // Open MPI 4's first node does not give them to a client with the hash store.
        None => Some(from_hosts(pmix, size)?.neighbours(pmix.rank())),
    }
}

fn local_peers(pmix: &Client, size: u32) -> Option<Vec<u32>> {
    let mut ranks = Vec::new();
    for rank in job_text(pmix, RANK_WILDCARD, "pmix.lpeers")?.split(|&byte| byte == b',') {
        let rank: u32 = text::number(rank)?;
        if rank >= size {
            return None;
        }
        ranks.push(rank);
    }
    ranks.sort_unstable();
    ranks.dedup();
    if ranks.contains(&pmix.rank()) { Some(ranks) } else { None }
}

pub fn layout(pmix: &Client, size: u32, node: &Node) -> Option<Layout> {
    if let Some(layout) = from_mapping(pmix, size, node) {
        return Some(layout);
    }
    match node.share_work("mapping") {
        Work::Done(mut file) => {
            let mut mapping = Vec::new();
            match file.read_to_end(&mut mapping) {
                Ok(_) => Layout::parse(&mapping, size),
                Err(_) => from_hosts(pmix, size),
            }
        }
        Work::Mine(mut draft) => {
            let layout = from_hosts(pmix, size);
            if let Some(layout) = &layout {
                draft.write(layout.mapping().as_bytes());
            }
            draft.finish();
            layout
        }
        Work::Unshared => from_hosts(pmix, size),
    }
}

/// Slurm's ready-made mapping, if it is there and agrees with the node's ranks.
fn from_mapping(pmix: &Client, size: u32, node: &Node) -> Option<Layout> {
    launcher::slurm_step()?;
    let layout = Layout::parse(&job_text(pmix, RANK_WILDCARD, "pmix.anlmap")?, size)?;
    match node.ranks() {
        Some(ranks) if layout.neighbours(pmix.rank()) != ranks => None,
        _ => Some(layout),
    }
}

/// Takes one get per rank. Nodes are numbered in the order of their first ranks.
pub fn from_hosts(pmix: &Client, size: u32) -> Option<Layout> {
    let mut node_of_host: HashMap<u128, u32> = HashMap::new();
    let mut nodes = Vec::new();
    for rank in 0..size {
        let host = text::stable_hash(&job_text(pmix, rank, "pmix.hname")?);
        let next_node = node_of_host.len() as u32;
        nodes.push(*node_of_host.entry(host).or_insert(next_node));
    }
    Some(nodes.into_iter().collect())
}
