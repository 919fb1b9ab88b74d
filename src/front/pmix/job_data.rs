//! What PMIx clients are told about their job.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Assignment;
use super::job::Job;
use crate::model::layout::Layout;
use crate::model::ranks::RankSet;
use crate::protocol::agent::RankInfo;
use crate::sys::cpus;
use crate::sys::pmix::{InfoList, Server};

/// Each client copies 2 kB for every rank that is described. So in a larger job only the node's own are.
pub const MOST_RANKS_DESCRIBED: u32 = 2048;
/// MPICH cuts a longer mapping, and leaves it without its NUL (`pmix_get_jobattr` in mpir_pmix.inc).
const MAPPING_LIMIT: usize = 1023;

/// `folder` is for the files of the node's ranks.
pub fn describe(job: &Job, assignment: &Assignment, folder: &Path, server: &Server) -> InfoList {
    let mut data = InfoList::default();
    data.text("pmix.jobid", &job.namespace);
    data.uint32("pmix.job.size", job.size());
    data.uint32("pmix.univ.size", job.universe_size);
    data.uint32("pmix.max.size", job.universe_size);
    // libpmix gives no data at all if it has none of the last rank (`register_info` in gds_hash.c).
    let last_rank = job.size() - 1;
    if !job.is_local(last_rank) && (assignment.are_clients_isolated || job.size() > MOST_RANKS_DESCRIBED) {
        let mut last = InfoList::default();
        last.rank("pmix.rank", last_rank);
        last.rank("pmix.grank", last_rank);
        data.list("pmix.pdata", last);
    }
    if assignment.are_clients_isolated {
        describe_ranks_apart(&mut data, job, &assignment.ranks);
        return data;
    }
    data.text("pmix.tmpdir", folder.as_os_str().as_bytes());
    data.text("pmix.nsdir", folder.as_os_str().as_bytes());
    data.yes("pmix.tdir.rmclean");
    describe_own_node(&mut data, job, &assignment.ranks);
    describe_other_nodes(&mut data, job);
    describe_own_ranks(&mut data, job, &assignment.ranks, server);
    data
}

/// A client that hears of no neighbours shares no memory with any.
fn describe_ranks_apart(data: &mut InfoList, job: &Job, ranks: &[RankInfo]) {
    data.uint32("pmix.local.size", 1);
    data.text("pmix.anlmap", (0..job.size()).collect::<Layout>().mapping());
    for (index, rank) in ranks.iter().enumerate() {
        let mut own = InfoList::default();
        own.rank("pmix.rank", rank.number);
        own.uint16("pmix.lrank", 0);
        own.uint16("pmix.nrank", index as u16);
        own.uint32("pmix.appnum", rank.appnum.unwrap_or(0));
        data.list("pmix.pdata", own);
    }
}

fn describe_own_node(data: &mut InfoList, job: &Job, ranks: &[RankInfo]) {
    let mut node = node_with_ranks(job, job.own_node);
    node.uint32("pmix.node.size", ranks.len() as u32);
    let processors = ranks.iter().fold(RankSet::default(), |all, rank| all.union(&rank.cpus));
    // Open MPI yields the processor while it waits if this key is there, whatever its value.
    if !processors.is_empty() && ranks.len() as u64 > processors.count() {
        node.yes("pmix.ndosub");
    }
    data.list("pmix.node.arr", node);
}

fn node_with_ranks(job: &Job, number: u32) -> InfoList {
    let node = &job.nodes[number as usize];
    let mut data = InfoList::default();
    data.text("pmix.hname", &node.name);
    data.uint32("pmix.nodeid", number);
    data.text("pmix.lpeers", with_commas(&node.ranks));
    data.uint32("pmix.local.size", node.ranks.len() as u32);
    data.rank("pmix.lldr", node.ranks[0]);
    data
}

fn describe_other_nodes(data: &mut InfoList, job: &Job) {
    data.uint32("pmix.num.nodes", job.nodes.len() as u32);
    let mapping = job.node_of_rank.iter().copied().collect::<Layout>().mapping();
    let is_described = job.size() <= MOST_RANKS_DESCRIBED;
    if mapping.len() <= MAPPING_LIMIT {
        data.text("pmix.anlmap", &mapping);
        if !is_described {
            return;
        }
    }
    let names: Vec<&str> = job.nodes.iter().map(|node| node.name.as_str()).collect();
    data.text("pmix.nlist", names.join(","));
    let other_nodes = (0..job.nodes.len() as u32).filter(|&number| number != job.own_node);
    for number in other_nodes {
        data.list("pmix.node.arr", node_with_ranks(job, number));
        if is_described {
            for index in 0..job.nodes[number as usize].ranks.len() {
                data.list("pmix.pdata", place_of_rank(job, number, index));
            }
        }
    }
}

/// That of the rank at `index` among those of a node.
fn place_of_rank(job: &Job, node_number: u32, index: usize) -> InfoList {
    let node = &job.nodes[node_number as usize];
    let mut data = InfoList::default();
    data.rank("pmix.rank", node.ranks[index]);
    data.rank("pmix.grank", node.ranks[index]);
    data.text("pmix.hname", &node.name);
    data.uint32("pmix.nodeid", node_number);
    data.uint16("pmix.lrank", index as u16);
    data.uint16("pmix.nrank", index as u16);
    data
}

fn describe_own_ranks(data: &mut InfoList, job: &Job, ranks: &[RankInfo], server: &Server) {
    let mut ranks_on_package: HashMap<String, u16> = HashMap::new();
    for (index, rank) in ranks.iter().enumerate() {
        let mut own = place_of_rank(job, job.own_node, index);
        if let Some(appnum) = rank.appnum {
            own.uint32("pmix.appnum", appnum);
        }
        let cpuset = format!("hwloc:{}", rank.cpus);
        let is_bound = (1..cpus::count_online()).contains(&rank.cpus.count());
        // Open MPI complains of a cpuset that comes without a locality.
        if let Some(locality) = is_bound.then(|| server.locality(&cpuset)).flatten() {
            // As in `SK0:L30:L20-1:L10-1:CR0-1:HT0-3:NM0`.
            let package = locality.split(':').find(|part| part.starts_with("SK")).unwrap_or_default();
            let count = ranks_on_package.entry(package.to_owned()).or_default();
            own.uint16("pmix.pkgrank", *count);
            *count += 1;
            own.text("pmix.cpuset", cpuset);
            own.text("pmix.locstr", locality);
        }
        data.list("pmix.pdata", own);
    }
}

fn with_commas(ranks: &[u32]) -> String {
    ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
}
