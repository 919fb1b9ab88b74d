//! Where ranks run, from PMIx's job data.
//!
//! Only host names and local peers are there under every launcher. `PMIx_Resolve_peers` gives wrong
//! answers when client and server differ in version, and Open MPI 5's node count can be wrong.

use std::collections::HashMap;

use crate::model::layout::Layout;
use crate::model::text;
use crate::sys::pmix::types::RANK_WILDCARD;
use crate::sys::pmix::{Client, Datum};

fn job_text(pmix: &Client, rank: u32, key: &str) -> Option<Vec<u8>> {
    if let Datum::Bytes(text) = pmix.job_data(rank, key).ok()? { Some(text) } else { None }
}

pub fn host_of(pmix: &Client, rank: u32) -> Option<String> {
    job_text(pmix, rank, "pmix.hname").map(|host| String::from_utf8_lossy(&host).into_owned())
}

/// The ranks on this node, sorted.
pub fn neighbours(pmix: &Client, size: u32) -> Option<Vec<u32>> {
    let list = job_text(pmix, RANK_WILDCARD, "pmix.lpeers")?;
    let mut ranks: Vec<u32> = list.split(|&byte| byte == b',').map(text::number).collect::<Option<_>>()?;
    ranks.sort_unstable();
    ranks.dedup();
    (ranks.contains(&pmix.rank()) && ranks.last() < Some(&size)).then_some(ranks)
}

/// Slurm's ready-made mapping, if it is there and agrees with the `neighbours`.
pub fn from_mapping(pmix: &Client, size: u32, neighbours: Option<&[u32]>) -> Option<Layout> {
    crate::settings::launcher::slurm_step()?;
    let layout = Layout::parse(&job_text(pmix, RANK_WILDCARD, "pmix.anlmap")?, size)?;
    neighbours.is_none_or(|neighbours| layout.neighbours(pmix.rank()) == neighbours).then_some(layout)
}

/// Takes one get per rank. Nodes are numbered in the order of their first ranks.
pub fn from_hosts(pmix: &Client, size: u32) -> Option<Layout> {
    let mut nodes: HashMap<u128, u32> = HashMap::new();
    let node_of = |rank| {
        let next = nodes.len() as u32;
        Some(*nodes.entry(text::stable_hash(&job_text(pmix, rank, "pmix.hname")?)).or_insert(next))
    };
    (0..size).map(node_of).collect()
}
