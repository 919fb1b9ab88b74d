//! The job, and where its ranks are.

use std::collections::HashSet;

use crate::protocol::agent::{Host, JobInfo};
use crate::sys::pmix::types;
use crate::sys::process;

pub struct Job {
    pub namespace: Vec<u8>,
    pub universe_size: u32,
    pub keeps_going: bool,
    /// Nodes are numbered in the order of their first ranks.
    pub node_of_rank: Vec<u32>,
    pub nodes: Vec<Node>,
    pub own_node: u32,
}

pub struct Node {
    pub name: String,
    pub ranks: Vec<u32>,
}

impl Job {
    pub fn new(info: &JobInfo, mut hosts: Vec<Host>) -> Self {
        hosts.sort_by_key(|host| host.ranks[0]);
        let mut node_of_rank = vec![0; info.size as usize];
        let mut nodes = Vec::new();
        for Host { name, ranks } in hosts {
            for &rank in &ranks {
                node_of_rank[rank as usize] = nodes.len() as u32;
            }
            nodes.push(Node { name: name.unwrap_or_default(), ranks });
        }
        let own_node = node_of_rank[info.local_ranks[0] as usize];
        name_nodes(&mut nodes, own_node as usize);
        let namespace = info.pmix_namespace.clone();
        Self {
            namespace,
            universe_size: info.universe_size,
            keeps_going: info.keeps_going,
            node_of_rank,
            nodes,
            own_node,
        }
    }

    pub fn size(&self) -> u32 {
        self.node_of_rank.len() as u32
    }

    pub fn is_local(&self, rank: u32) -> bool {
        self.node_of_rank[rank as usize] == self.own_node
    }

    /// `ranks` as a client has listed them, in order and without wildcards. `None` if one is not the job's.
    pub fn members(&self, ranks: &[u32]) -> Option<Vec<u32>> {
        let mut members = Vec::new();
        for &rank in ranks {
            match rank {
                types::RANK_WILDCARD => members.extend(0..self.size()),
                types::RANK_LOCAL_NODE | types::RANK_LOCAL_PEERS => members.extend(self.local_ranks()),
                _ if rank < self.size() => members.push(rank),
                _ => return None,
            }
        }
        members.sort_unstable();
        members.dedup();
        Some(members)
    }

    /// The first of `members` on each node.
    pub fn leaders(&self, members: &[u32]) -> Vec<u32> {
        let mut nodes = HashSet::new();
        members.iter().copied().filter(|&rank| nodes.insert(self.node_of_rank[rank as usize])).collect()
    }

    pub fn local_ranks(&self) -> &[u32] {
        &self.nodes[self.own_node as usize].ranks
    }

    pub fn host(&self) -> &str {
        &self.nodes[self.own_node as usize].name
    }
}

/// libpmix tells nodes apart by name, so one that is unknown or taken is replaced.
fn name_nodes(nodes: &mut [Node], own_node: usize) {
    let own_name = process::hostname();
    let mut taken = HashSet::from([first_label(&own_name).to_owned()]);
    for (number, node) in nodes.iter_mut().enumerate() {
        if number == own_node {
            node.name = own_name.clone();
        } else if node.name.is_empty()
            || node.name.contains(',')
            || !taken.insert(first_label(&node.name).to_owned())
        {
            node.name = format!("node-of-rank-{}", node.ranks[0]);
        }
    }
}

/// libpmix drops the domain of a name that is no address.
fn first_label(name: &str) -> &str {
    if name.parse::<std::net::IpAddr>().is_ok() { name } else { name.split('.').next().unwrap_or(name) }
}
