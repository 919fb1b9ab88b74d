//! Sorts the ranks into nodes, and checks the launcher's mapping against where they run.

use std::collections::HashMap;

use pmishim::model::layout::Layout;

use super::place::Place;

pub struct Nodes {
    /// The ranks of each node, in the order of the nodes' first ranks.
    pub ranks: Vec<Vec<u32>>,
    pub mapping_problem: Option<String>,
}

/// The nodes are the launcher's, unless it names none or is wrong. `places` has one for each rank.
pub fn find(layout: Option<&Layout>, places: &[&Place]) -> Nodes {
    let Some(layout) = layout else {
        return Nodes { ranks: group_by_place(places), mapping_problem: None };
    };
    let mapped = group_by_layout(layout);
    match mapping_problem(&mapped, places) {
        None => Nodes { ranks: mapped, mapping_problem: None },
        Some(problem) => Nodes { ranks: group_by_place(places), mapping_problem: Some(problem) },
    }
}

fn group_by_layout(layout: &Layout) -> Vec<Vec<u32>> {
    let mut ranks_of_node: HashMap<u32, Vec<u32>> = HashMap::new();
    for (rank, node) in layout.node_of_each_rank().enumerate() {
        ranks_of_node.entry(node).or_default().push(rank as u32);
    }
    let mut nodes: Vec<Vec<u32>> = ranks_of_node.into_values().collect();
    nodes.sort_unstable_by_key(|ranks| ranks[0]);
    nodes
}

fn group_by_place(places: &[&Place]) -> Vec<Vec<u32>> {
    // Only ranks on one kernel need to be compared, which keeps this linear.
    let mut nodes_of_kernel: HashMap<&str, Vec<Vec<u32>>> = HashMap::new();
    for (rank, place) in places.iter().enumerate() {
        let kernel = place.boot_id.as_ref().unwrap_or(&place.host);
        let nodes = nodes_of_kernel.entry(kernel).or_default();
        match nodes.iter_mut().find(|ranks| places[ranks[0] as usize].is_same_node(place)) {
            Some(ranks) => ranks.push(rank as u32),
            None => nodes.push(vec![rank as u32]),
        }
    }
    let mut nodes: Vec<Vec<u32>> = nodes_of_kernel.into_values().flatten().collect();
    nodes.sort_unstable_by_key(|ranks| ranks[0]);
    nodes
}

/// Several nodes on one machine are fine, as in a test instance of Flux. One node on two is not.
fn mapping_problem(nodes: &[Vec<u32>], places: &[&Place]) -> Option<String> {
    for ranks in nodes {
        let first = places[ranks[0] as usize];
        for &rank in ranks {
            let place = places[rank as usize];
            if place.is_same_node(first) {
                continue;
            }
            let actual = if place.host == first.host { "another machine of that name" } else { &place.host };
            return Some(format!(
                "the process mapping puts rank {rank} with the ranks on {}, but it runs on {actual}",
                first.host
            ));
        }
    }
    None
}
