//! Says on which hosts some ranks are.

use std::collections::BTreeMap;

use crate::launcher::{OWN, slurm};
use crate::model::layout::Layout;
use crate::model::ranks::RankSet;
use crate::model::status::NodeStatus;
use crate::model::text::counted;

const HOSTS_SHOWN: usize = 12;
const RANGES_SHOWN: usize = 12;

/// Some ranks of one node.
pub struct NodeRanks {
    /// In order.
    pub ranks: Vec<u32>,
    pub is_whole_node: bool,
    pub host: Option<String>,
}

impl NodeRanks {
    /// `some` holds some of the `count` ranks of its node.
    pub fn of(some: &NodeStatus, count: usize) -> Self {
        let host = Some(some.host.replace('\n', "\\n"));
        Self { ranks: some.numbers(), is_whole_node: some.ranks.len() == count, host }
    }
}

/// Where the job's ranks are, kept at hand.
pub struct Hosts {
    pub layout: Layout,
    /// The host of each of the layout's nodes. Empty if the back end does not say.
    pub names: Vec<String>,
    /// The job's name.
    pub job: Vec<u8>,
}

impl Hosts {
    pub fn by_node(&self, ranks: &[u32]) -> Vec<NodeRanks> {
        let slurms_names = of_slurm_step(&self.job);
        let names = slurms_names.as_ref().unwrap_or(&self.names);
        let mut nodes = Vec::new();
        for (number, node) in by_node_number(&self.layout, ranks) {
            nodes.push(NodeRanks { host: names.get(number as usize).cloned(), ..node });
        }
        nodes
    }
}

/// Sorts the sorted `ranks` by their nodes, whose hosts it leaves open.
pub(crate) fn by_node_number(layout: &Layout, ranks: &[u32]) -> BTreeMap<u32, NodeRanks> {
    let mut nodes = BTreeMap::new();
    for (rank, number) in layout.node_of_each_rank().enumerate() {
        let node =
            nodes.entry(number).or_insert(NodeRanks { ranks: Vec::new(), is_whole_node: true, host: None });
        if ranks.binary_search(&(rank as u32)).is_ok() {
            node.ranks.push(rank as u32);
        } else {
            node.is_whole_node = false;
        }
    }
    nodes.retain(|_, node| !node.ranks.is_empty());
    nodes
}

/// Puts `nodes` in the order of their ranks, and returns those that [`describe`] names.
pub(crate) fn shown(nodes: &mut [NodeRanks]) -> &mut [NodeRanks] {
    nodes.sort_unstable_by_key(|node| node.ranks.first().copied());
    let count = nodes.len().min(HOSTS_SHOWN);
    &mut nodes[..count]
}

/// As in `1 on n1, 5-6 on n3 (the whole node)`.
pub(crate) fn describe(mut nodes: Vec<NodeRanks>) -> String {
    let mut places = Vec::new();
    for node in shown(&mut nodes) {
        let ranks = node.ranks.iter().copied().collect::<RankSet>().abbreviated(RANGES_SHOWN);
        let host = node.host.as_deref().unwrap_or("an unknown host");
        let whole = if node.is_whole_node { " (the whole node)" } else { "" };
        places.push(format!("{ranks} on {host}{whole}"));
    }
    let rest = &nodes[places.len()..];
    if !rest.is_empty() {
        let more: usize = rest.iter().map(|node| node.ranks.len()).sum();
        places.push(format!("and {} on {}", counted(more, "more rank"), counted(rest.len(), "other node")));
    }
    places.join(", ")
}

/// The hosts of the job `name`, if it is a step of Slurm's, in the order in which its layout numbers them.
fn of_slurm_step(name: &[u8]) -> Option<Vec<String>> {
    if slurm::named_job(OWN, name) { slurm::step_hosts(OWN) } else { None }
}

/// A command that shows the ranks of every node.
pub fn status_command() -> String {
    match (slurm::job_id(OWN).unwrap_or_default().parse::<u64>(), slurm::node_count(OWN)) {
        (Ok(job), Some(nodes)) => {
            format!("srun --jobid={job} --overlap --mpi=none -N{nodes} -n{nodes} pmishim status")
        }
        _ => "pdsh -w HOSTS pmishim status".to_owned(),
    }
}
