//! The parser for `PMI_process_mapping`, with MPICH's extensions.
//!
//! ```text
//! mapping = "(vector," group {"," group} ")"
//! group   = block | "[" block {"," block} "]x" repeats
//! block   = "(" first_node "," nodes "," ranks_each ")" | node
//! ```

use crate::model::text;

/// Clients read node numbers into an int.
const NODES_MAX: u32 = 1 << 31;

/// `nodes` nodes from `first_node` on, each with `ranks_each` consecutive ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub first_node: u32,
    pub nodes: u32,
    pub ranks_each: u32,
}

/// A lone block, or `[blocks]xN`.
pub struct Group {
    pub blocks: Vec<Block>,
    pub repeats: u32,
    pub bracketed: bool,
}

/// Gives at least one group, and only groups and blocks that cover at least one rank.
pub fn parse(mapping: &[u8]) -> Option<Vec<Group>> {
    let mut text = mapping.to_vec();
    text.retain(|byte| !byte.is_ascii_whitespace());
    let mut parser = Parser { rest: &text };

    parser.require(b"(vector")?;
    let mut groups = Vec::new();
    while parser.skip(b",") {
        let mut group = parser.group()?;
        group.blocks.retain(|block| block.nodes > 0 && block.ranks_each > 0);
        if group.repeats > 0 && !group.blocks.is_empty() {
            groups.push(group);
        }
    }
    if parser.rest != b")" || groups.is_empty() {
        return None;
    }
    Some(groups)
}

struct Parser<'a> {
    rest: &'a [u8],
}

impl Parser<'_> {
    fn group(&mut self) -> Option<Group> {
        if !self.skip(b"[") {
            return Some(Group { blocks: vec![self.block()?], repeats: 1, bracketed: false });
        }
        let mut blocks = vec![self.block()?];
        while self.skip(b",") {
            blocks.push(self.block()?);
        }
        self.require(b"]x")?;
        let repeats = self.number()?;
        Some(Group { blocks, repeats, bracketed: true })
    }

    fn block(&mut self) -> Option<Block> {
        if !self.skip(b"(") {
            return Some(Block { first_node: self.number()?, nodes: 1, ranks_each: 1 });
        }
        let first_node = self.number()?;
        self.require(b",")?;
        let nodes = self.number()?;
        self.require(b",")?;
        let ranks_each = self.number()?;
        self.require(b")")?;
        if first_node + nodes > NODES_MAX {
            return None;
        }
        Some(Block { first_node, nodes, ranks_each })
    }

    /// At most `i32::MAX`, so that the sum of two fits.
    fn number(&mut self) -> Option<u32> {
        let length = self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let number: i32 = text::number(&self.rest[..length])?;
        self.rest = &self.rest[length..];
        u32::try_from(number).ok()
    }

    /// Steps over `text` if it comes next, and says whether it did.
    fn skip(&mut self, text: &[u8]) -> bool {
        self.require(text).is_some()
    }

    fn require(&mut self, text: &[u8]) -> Option<()> {
        self.rest = self.rest.strip_prefix(text)?;
        Some(())
    }
}
