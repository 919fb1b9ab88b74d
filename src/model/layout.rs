//! Which node each rank runs on, and the `PMI_process_mapping` text that says so.

use std::fmt::Write;
use std::iter::repeat_n;

use crate::model::mapping::{self, Block, Group};

pub const MAPPING_KEY: &[u8] = b"PMI_process_mapping";

/// Kept as blocks, so that a regular layout takes a few bytes whatever the job's size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    blocks: Vec<Block>,
}

impl Layout {
    pub fn one_node(size: u32) -> Self {
        Self { blocks: vec![Block { first_node: 0, nodes: 1, ranks_each: size }] }
    }

    /// Reads a mapping, with MPICH's extensions, for a job of `size` ranks.
    pub fn parse(mapping: &[u8], size: u32) -> Option<Self> {
        let groups = mapping::parse(mapping)?;
        let repeated = repeated_part(&groups);

        let mut builder = Builder::default();
        builder.add_groups(&groups, size);
        // Every group covers at least one rank, so this ends.
        while builder.size < size {
            builder.add_groups(repeated, size);
        }
        Some(builder.finish())
    }

    pub fn node_of_each_rank(&self) -> impl Iterator<Item = u32> + '_ {
        self.blocks.iter().flat_map(node_of_each_rank_in)
    }

    /// The ranks that share a node with `rank`, itself among them, in order.
    pub fn neighbours(&self, rank: u32) -> Vec<u32> {
        let Some(node) = self.node_of(rank) else { return Vec::new() };
        let mut ranks = Vec::new();
        let mut block_start = 0;
        for block in &self.blocks {
            if node >= block.first_node && node - block.first_node < block.nodes {
                let first = block_start + (node - block.first_node) * block.ranks_each;
                ranks.extend(first..first + block.ranks_each);
            }
            block_start += block.nodes * block.ranks_each;
        }
        ranks
    }

    fn node_of(&self, rank: u32) -> Option<u32> {
        let mut block_start = 0;
        for block in &self.blocks {
            let block_end = block_start + block.nodes * block.ranks_each;
            if rank < block_end {
                return Some(block.first_node + (rank - block_start) / block.ranks_each);
            }
            block_start = block_end;
        }
        None
    }

    /// The first rank of each node, where nodes are numbered in the order of those ranks.
    pub fn first_ranks(&self) -> Vec<u32> {
        let mut firsts = Vec::new();
        for (rank, node) in self.node_of_each_rank().enumerate() {
            if node as usize == firsts.len() {
                firsts.push(rank as u32);
            }
        }
        firsts
    }

    /// Plain triples only, since only MPICH reads the extensions.
    pub fn mapping(&self) -> String {
        let mut text = String::from("(vector");
        for block in &self.blocks {
            _ = write!(text, ",({},{},{})", block.first_node, block.nodes, block.ranks_each);
        }
        text + ")"
    }
}

/// Collects the node of each rank, in rank order.
impl FromIterator<u32> for Layout {
    fn from_iter<I: IntoIterator<Item = u32>>(nodes: I) -> Self {
        let mut builder = Builder::default();
        for node in nodes {
            builder.add_ranks(node, 1);
        }
        builder.finish()
    }
}

fn node_of_each_rank_in(block: &Block) -> impl Iterator<Item = u32> + '_ {
    (0..block.nodes).flat_map(|step| repeat_n(block.first_node + step, block.ranks_each as usize))
}

/// A mapping that is too short repeats, from its last bracket or else its first block on node 0.
fn repeated_part(groups: &[Group]) -> &[Group] {
    if let Some(index) = groups.iter().rposition(|group| group.bracketed) {
        return &groups[index..];
    }
    if let Some(index) = groups.iter().position(|group| group.blocks[0].first_node == 0) {
        return &groups[index..];
    }
    groups
}

/// Takes ranks in order. Equal placements give equal blocks, however they were written.
#[derive(Default)]
struct Builder {
    blocks: Vec<Block>,
    /// The node of the latest rank, and how many ranks in a row are on it. They are in no block yet.
    node: u32,
    ranks_on_node: u32,
    size: u32,
}

impl Builder {
    /// Stops when there are `job_size` ranks.
    fn add_groups(&mut self, groups: &[Group], job_size: u32) {
        for group in groups {
            for _ in 0..group.repeats {
                for block in &group.blocks {
                    self.add_block(block, job_size);
                    if self.size == job_size {
                        return;
                    }
                }
            }
        }
    }

    fn add_block(&mut self, block: &Block, job_size: u32) {
        for node in block.first_node..block.first_node + block.nodes {
            if self.size == job_size {
                return;
            }
            self.add_ranks(node, block.ranks_each.min(job_size - self.size));
        }
    }

    fn add_ranks(&mut self, node: u32, count: u32) {
        if node != self.node {
            self.end_node();
            self.node = node;
        }
        self.ranks_on_node += count;
        self.size += count;
    }

    fn end_node(&mut self) {
        if self.ranks_on_node == 0 {
            return;
        }
        if let Some(last) = self.blocks.last_mut()
            && last.ranks_each == self.ranks_on_node
            && last.first_node.checked_add(last.nodes) == Some(self.node)
        {
            last.nodes += 1;
        } else {
            self.blocks.push(Block { first_node: self.node, nodes: 1, ranks_each: self.ranks_on_node });
        }
        self.ranks_on_node = 0;
    }

    fn finish(mut self) -> Layout {
        self.end_node();
        Layout { blocks: self.blocks }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_mapping_is_read() {
        let cases: [(&str, &[u32]); 7] = [
            ("(vector,(0,2,2))", &[0, 0, 1, 1]),
            ("(vector,(0,2,1))", &[0, 1, 0, 1, 0]),
            ("(vector, (0,1,4), (1,1,3))", &[0, 0, 0, 0, 1, 1, 1]),
            ("(vector,[(0,2,1)]x2,2)", &[0, 1, 0, 1, 2]),
            ("(vector,1,2,3,0)", &[1, 2, 3, 0]),
            ("(vector,(2,1,1),(0,2,1))", &[2, 0, 1, 0, 1]),
            ("(vector,(0,2000000000,2000000000))", &[0, 0]),
        ];
        for (mapping, nodes) in cases {
            let layout = Layout::parse(mapping.as_bytes(), nodes.len() as u32).unwrap();
            assert_eq!(layout.node_of_each_rank().collect::<Vec<_>>(), nodes, "{mapping}");
        }
    }

    #[test]
    fn only_triples_are_written() {
        let layout: Layout = [0, 1, 0, 1, 0].into_iter().collect();
        assert_eq!(layout.mapping(), "(vector,(0,2,1),(0,2,1),(0,1,1))");
        assert_eq!((layout.neighbours(3), layout.first_ranks()), (vec![1, 3], vec![0, 1]));
    }

    #[test]
    fn a_malformed_or_empty_mapping_is_refused() {
        for mapping in [
            "",
            "(vector)",
            "(vector,(0,0,1))",
            "(vector,[(0,1,0)]x9)",
            "(vector,(0,1))",
            "(vector,1))",
            "(vector,(2147483647,2,1))",
        ] {
            assert_eq!(Layout::parse(mapping.as_bytes(), 4), None, "{mapping}");
        }
    }
}
