//! What rank 0 prints.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pmishim::model::ranks::RankSet;
use pmishim::model::text::counted;
use serde::Serialize;

use super::exchange::Outcome;
use super::nodes;
use super::place::Place;
use super::pmi::Pmi;
use crate::timing::{PhaseTimes, micros};

const NODES_SHOWN: usize = 16;
const RANGES_SHOWN: usize = 8;

#[derive(Serialize)]
pub struct Summary {
    pub ok: bool,
    backend: &'static str,
    library: Option<PathBuf>,
    size: u32,
    nodes: Vec<Node>,
    phases: PhaseTimes,
    slowest_node: SlowestNode,
    problems: Vec<String>,
}

#[derive(Serialize)]
struct Node {
    /// As its first rank knows it.
    host: String,
    count: usize,
    ranks: String,
}

/// The node that reached the barrier last, and how long after the first.
#[derive(Serialize)]
struct SlowestNode {
    host: String,
    late_us: u64,
}

impl Summary {
    /// `outcomes` has one for each rank.
    pub fn new(pmi: &Pmi, outcomes: &[Outcome]) -> Self {
        let places: Vec<&Place> = outcomes.iter().map(|outcome| &outcome.place).collect();
        let found = nodes::find(pmi.layout().as_ref(), &places);

        let mut nodes = Vec::new();
        for ranks in &found.ranks {
            nodes.push(Node {
                host: host_of(ranks, outcomes),
                count: ranks.len(),
                ranks: RankSet::from_iter(ranks.clone()).to_string(),
            });
        }

        let mut problems = Vec::new();
        if let Some(problem) = value_problem(outcomes) {
            problems.push(problem);
        }
        if let Some(problem) = found.mapping_problem {
            problems.push(problem);
        }

        Self {
            ok: problems.is_empty(),
            backend: pmi.backend_name(),
            library: pmi.backend_library(),
            size: pmi.size(),
            nodes,
            phases: phase_times(outcomes),
            slowest_node: slowest_node(&found.ranks, outcomes),
            problems,
        }
    }

    pub fn describe(&self) -> Vec<String> {
        let verdict = if self.ok { "ok" } else { "FAILED" };
        let mut lines = vec![format!(
            "pmishim check: {verdict}, {} on {}",
            counted(self.size, "rank"),
            counted(self.nodes.len(), "node")
        )];
        for problem in &self.problems {
            lines.push(format!("problem: {problem}"));
        }
        match &self.library {
            Some(file) => lines.push(format!("back end: {} ({})", self.backend, file.display())),
            None => lines.push(format!("back end: {}", self.backend)),
        }
        if self.backend == "singleton" {
            lines.push("no launcher was tested; try: mpirun -n 4 pmishim check".to_owned());
        }
        lines.push(format!("ranks per node: {}", ranks_per_node(&self.nodes)));
        lines.push(format!(
            "slowest node: {}, whose last rank reached the barrier {} after the job's first",
            self.slowest_node.host,
            micros(self.slowest_node.late_us)
        ));
        lines.extend(self.phases.describe());
        lines
    }
}

fn host_of(node: &[u32], outcomes: &[Outcome]) -> String {
    outcomes[node[0] as usize].place.host.clone()
}

fn value_problem(outcomes: &[Outcome]) -> Option<String> {
    let mut misled = Vec::new();
    for (rank, outcome) in outcomes.iter().enumerate() {
        if outcome.wrong_values > 0 {
            misled.push(rank as u32);
        }
    }
    if misled.is_empty() {
        return None;
    }
    let ranks = RankSet::from_iter(misled).abbreviated(RANGES_SHOWN);
    Some(format!("ranks {ranks} read values that are absent or wrong"))
}

fn phase_times(outcomes: &[Outcome]) -> PhaseTimes {
    let mut phases = PhaseTimes::default();
    phases.add("init", outcomes.iter().map(|outcome| outcome.init_us).collect());
    phases.add("put", outcomes.iter().map(|outcome| outcome.put_us).collect());
    phases.add("barrier", outcomes.iter().map(|outcome| outcome.barrier_us).collect());
    phases.add("get", outcomes.iter().map(|outcome| outcome.get_us).collect());
    phases
}

/// Clocks may differ between hosts, but the rank that came last waited least.
fn slowest_node(nodes: &[Vec<u32>], outcomes: &[Outcome]) -> SlowestNode {
    let mut slowest = &nodes[0];
    let mut shortest_wait = u64::MAX;
    let mut longest_wait = 0;
    for node in nodes {
        for &rank in node {
            let wait = outcomes[rank as usize].barrier_us;
            longest_wait = longest_wait.max(wait);
            if wait < shortest_wait {
                shortest_wait = wait;
                slowest = node;
            }
        }
    }
    SlowestNode { host: host_of(slowest, outcomes), late_us: longest_wait - shortest_wait }
}

/// As in `3 on n1; 2 each on n2, n3`.
fn ranks_per_node(nodes: &[Node]) -> String {
    let mut hosts_by_count: BTreeMap<usize, Vec<&str>> = BTreeMap::new();
    for node in nodes {
        hosts_by_count.entry(node.count).or_default().push(&node.host);
    }
    let mut groups = Vec::new();
    for (count, hosts) in hosts_by_count.iter().rev() {
        if hosts.len() == 1 {
            groups.push(format!("{count} on {}", hosts[0]));
        } else if hosts.len() <= NODES_SHOWN {
            groups.push(format!("{count} each on {}", hosts.join(", ")));
        } else {
            groups.push(format!("{count} each on {} nodes", hosts.len()));
        }
    }
    groups.join("; ")
}
