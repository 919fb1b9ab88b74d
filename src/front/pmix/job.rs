//! The job, and what PMIx clients are told about it.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::model::layout::Layout;
use crate::protocol::agent::{Host, JobInfo};
use crate::sys::pmix::{InfoList, types};
use crate::sys::process;

pub struct Job {
    pub namespace: Vec<u8>,
    universe_size: u32,
    /// Nodes are numbered in the order of their first ranks.
    node_of_rank: Vec<u32>,
    nodes: Vec<Node>,
    own_node: u32,
}

struct Node {
    name: String,
    ranks: Vec<u32>,
}

impl Job {
    pub fn new(info: &JobInfo, mut hosts: Vec<Host>) -> Self {
        // Where the launcher does not say, each other rank is a node of its own.
        if !hosts.iter().any(|host| host.ranks == info.local_ranks) {
            hosts = vec![Host { name: None, ranks: info.local_ranks.clone() }];
            let others = (0..info.size).filter(|rank| !info.local_ranks.contains(rank));
            hosts.extend(others.map(|rank| Host { name: None, ranks: vec![rank] }));
        }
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
        Self { namespace, universe_size: info.universe_size, node_of_rank, nodes, own_node }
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

    /// `appnums` are those of the node's ranks, and `folder` is for their files.
    pub fn data(&self, appnums: &[(u32, u32)], folder: &Path) -> InfoList {
        let local_ranks = self.local_ranks();
        let names: Vec<&str> = self.nodes.iter().map(|node| node.name.as_str()).collect();
        let ranks: Vec<String> = self.nodes.iter().map(|node| with_commas(&node.ranks)).collect();
        let mut data = InfoList::default();
        data.text("pmix.jobid", &self.namespace);
        data.uint32("pmix.job.size", self.size());
        data.uint32("pmix.univ.size", self.universe_size);
        data.uint32("pmix.max.size", self.universe_size);
        data.uint32("pmix.local.size", local_ranks.len() as u32);
        data.uint32("pmix.node.size", local_ranks.len() as u32);
        data.text("pmix.lpeers", with_commas(local_ranks));
        data.rank("pmix.lldr", local_ranks[0]);
        data.text("pmix.nmap", names.join(","));
        data.text("pmix.pmap", ranks.join(";"));
        data.text("pmix.anlmap", self.node_of_rank.iter().copied().collect::<Layout>().mapping());
        data.text("pmix.tmpdir", folder.as_os_str().as_bytes());
        data.text("pmix.nsdir", folder.as_os_str().as_bytes());
        data.yes("pmix.tdir.rmclean");
        for (number, node) in self.nodes.iter().enumerate() {
            for (index, &rank) in node.ranks.iter().enumerate() {
                let mut own = InfoList::default();
                own.rank("pmix.rank", rank);
                own.rank("pmix.grank", rank);
                own.uint32("pmix.nodeid", number as u32);
                own.uint16("pmix.lrank", index as u16);
                own.uint16("pmix.nrank", index as u16);
                if let Some(&(_, appnum)) = appnums.iter().find(|(owner, _)| *owner == rank) {
                    own.uint32("pmix.appnum", appnum);
                }
                data.list("pmix.pdata", own);
            }
        }
        data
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

fn with_commas(ranks: &[u32]) -> String {
    ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
}
