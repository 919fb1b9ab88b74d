//! The job, and what PMIx clients are told about it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::front::pmix::channel::Message;
use crate::model::layout::Layout;
use crate::sys::pmix::InfoList;
use crate::sys::process;

pub struct Job {
    pub namespace: Vec<u8>,
    universe_size: u32,
    /// Nodes are numbered in the order of their first ranks.
    node_of_rank: Vec<u32>,
    nodes: Vec<Node>,
    pub own_node: u32,
}

struct Node {
    name: String,
    ranks: Vec<u32>,
}

impl Job {
    pub fn read(description: &Message) -> Self {
        let mut numbers: HashMap<u32, u32> = HashMap::new();
        let mut node_of_rank = Vec::new();
        let mut nodes: Vec<Node> = Vec::new();
        for (rank, launchers_number) in description.numbers("nodes").into_iter().enumerate() {
            let number = *numbers.entry(launchers_number).or_insert(nodes.len() as u32);
            if number as usize == nodes.len() {
                nodes.push(Node { name: String::new(), ranks: Vec::new() });
            }
            nodes[number as usize].ranks.push(rank as u32);
            node_of_rank.push(number);
        }
        let own_node = node_of_rank[description.number("rank") as usize];
        name_nodes(&mut nodes, own_node as usize, &description.all("host"));
        let namespace = description.bytes("namespace").to_vec();
        Self { namespace, universe_size: description.number("universe size"), node_of_rank, nodes, own_node }
    }

    pub fn size(&self) -> u32 {
        self.node_of_rank.len() as u32
    }

    pub fn node_of(&self, rank: u32) -> u32 {
        self.node_of_rank[rank as usize]
    }

    pub fn local_ranks(&self) -> &[u32] {
        &self.nodes[self.own_node as usize].ranks
    }

    pub fn host(&self) -> &str {
        &self.nodes[self.own_node as usize].name
    }

    /// `appnums` are those of the node's ranks, and `folder` is for their files.
    pub fn data(&self, appnums: &BTreeMap<u32, u32>, folder: &Path) -> InfoList {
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
                if let Some(&appnum) = appnums.get(&rank) {
                    own.uint32("pmix.appnum", appnum);
                }
                data.list("pmix.pdata", own);
            }
        }
        data
    }
}

/// libpmix tells nodes apart by name, so one that is unknown or taken is replaced.
fn name_nodes(nodes: &mut [Node], own_node: usize, hosts: &[&[u8]]) {
    let own_name = process::hostname();
    let mut taken = HashSet::from([first_label(&own_name).to_owned()]);
    for (number, node) in nodes.iter_mut().enumerate() {
        node.name = String::from_utf8_lossy(hosts.get(number).copied().unwrap_or_default()).into_owned();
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
