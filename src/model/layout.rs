//! Which node each rank runs on, and the `PMI_process_mapping` text that says so.

use std::fmt::Write;

pub const MAPPING_KEY: &[u8] = b"PMI_process_mapping";

/// `nodes` nodes from `first_node` on, each with `ranks_each` consecutive ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Block {
    first_node: u32,
    nodes: u32,
    ranks_each: u32,
}

/// Kept as blocks, so that a regular layout takes a few bytes whatever the job's size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout(Vec<Block>);

impl Layout {
    pub fn one_node(size: u32) -> Self {
        Self(vec![Block { first_node: 0, nodes: 1, ranks_each: size }])
    }

    /// Reads a mapping, with MPICH's extensions, for a job of `size` ranks.
    pub fn parse(mapping: &[u8], size: u32) -> Option<Self> {
        let text: Vec<u8> = mapping.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
        let mut parser = Parser { rest: text.strip_prefix(b"(vector,")?.strip_suffix(b")")? };
        let groups = parser.groups()?;
        // A mapping that is too short repeats, from its last bracket or else its first block on node 0.
        let restart = (groups.iter().rposition(|group| group.bracketed))
            .or_else(|| groups.iter().position(|group| group.blocks[0].first_node == 0))
            .unwrap_or(0);
        let groups = groups.iter().chain(groups[restart..].iter().cycle());
        let blocks = groups.flat_map(|group| (0..group.repeats).flat_map(|_| &group.blocks));
        Some(blocks.flat_map(Block::node_of_each_rank).take(size as usize).collect())
    }

    pub fn node_of_each_rank(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().flat_map(Block::node_of_each_rank)
    }

    /// The ranks that share a node with `rank`, itself among them, in order.
    pub fn neighbours(&self, rank: u32) -> Vec<u32> {
        let node = self.node_of_each_rank().nth(rank as usize);
        (0..)
            .zip(self.node_of_each_rank())
            .filter(|&(_, other)| Some(other) == node)
            .map(|(rank, _)| rank)
            .collect()
    }

    /// The first rank of each node, where nodes are numbered in the order of those ranks.
    pub fn first_ranks(&self) -> Vec<u32> {
        let mut firsts = Vec::new();
        for (rank, node) in (0..).zip(self.node_of_each_rank()) {
            firsts.extend((node as usize == firsts.len()).then_some(rank));
        }
        firsts
    }

    /// Plain triples only, since only MPICH reads the extensions.
    pub fn mapping(&self) -> String {
        let mut text = String::from("(vector");
        for block in &self.0 {
            _ = write!(text, ",({},{},{})", block.first_node, block.nodes, block.ranks_each);
        }
        text + ")"
    }

    fn push_node(&mut self, node: u32, ranks: u32) {
        match self.0.last_mut() {
            Some(last)
                if last.ranks_each == ranks && last.first_node.checked_add(last.nodes) == Some(node) =>
            {
                last.nodes += 1;
            }
            _ => self.0.push(Block { first_node: node, nodes: 1, ranks_each: ranks }),
        }
    }
}

/// Collects the node of each rank, in rank order.
impl FromIterator<u32> for Layout {
    fn from_iter<I: IntoIterator<Item = u32>>(nodes: I) -> Self {
        let mut layout = Self::default();
        let mut nodes = nodes.into_iter().peekable();
        while let Some(node) = nodes.next() {
            let mut ranks = 1;
            while nodes.next_if_eq(&node).is_some() {
                ranks += 1;
            }
            layout.push_node(node, ranks);
        }
        layout
    }
}

impl Block {
    fn node_of_each_rank(&self) -> impl Iterator<Item = u32> + '_ {
        (0..self.nodes).flat_map(|step| std::iter::repeat_n(self.first_node + step, self.ranks_each as usize))
    }
}

/// A lone block, or `[blocks]xN`. It always covers at least one rank, so expanding it always ends.
struct Group {
    blocks: Vec<Block>,
    repeats: u32,
    bracketed: bool,
}

struct Parser<'a> {
    rest: &'a [u8],
}

impl Parser<'_> {
    fn groups(&mut self) -> Option<Vec<Group>> {
        let mut groups = self.list(Self::group)?;
        groups.retain(|group| group.repeats > 0 && !group.blocks.is_empty());
        (self.rest.is_empty() && !groups.is_empty()).then_some(groups)
    }

    fn group(&mut self) -> Option<Group> {
        let bracketed = self.skip(b"[").is_some();
        let (mut blocks, repeats) = if bracketed {
            (self.list(Self::block)?, self.skip(b"]x").and_then(|()| self.number())?)
        } else {
            (vec![self.block()?], 1)
        };
        blocks.retain(|block| block.nodes > 0 && block.ranks_each > 0);
        Some(Group { blocks, repeats, bracketed })
    }

    fn block(&mut self) -> Option<Block> {
        if self.skip(b"(").is_none() {
            return Some(Block { first_node: self.number()?, nodes: 1, ranks_each: 1 });
        }
        let [first_node, nodes, ranks_each] = self.list(Self::number)?[..] else { return None };
        self.skip(b")")?;
        // Clients read node numbers into an int.
        (first_node + nodes <= 1 << 31).then_some(Block { first_node, nodes, ranks_each })
    }

    fn list<T>(&mut self, item: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.skip(b",").is_some() {
            items.push(item(self)?);
        }
        Some(items)
    }

    /// At most `i32::MAX`, so that the sum of two fits.
    fn number(&mut self) -> Option<u32> {
        let (digits, rest) =
            self.rest.split_at(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        self.rest = rest;
        crate::model::text::number::<i32>(digits)?.try_into().ok()
    }

    fn skip(&mut self, text: &[u8]) -> Option<()> {
        self.rest = self.rest.strip_prefix(text)?;
        Some(())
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
