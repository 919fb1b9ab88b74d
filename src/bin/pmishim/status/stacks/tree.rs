//! Merges stacks into a tree from their outermost functions, as LLNL's STAT does.

use pmishim::model::ranks::RankSet;

#[derive(Default)]
pub struct StackTree {
    function: String,
    /// Those whose stacks pass through this function.
    ranks: Vec<u32>,
    /// In the order of their first ranks.
    callees: Vec<StackTree>,
}

impl StackTree {
    pub fn add(&mut self, rank: u32, stack: &[String]) {
        self.ranks.push(rank);
        let Some((function, rest)) = stack.split_first() else { return };
        for callee in &mut self.callees {
            if callee.function == *function {
                return callee.add(rank, rest);
            }
        }
        let mut callee = Self { function: function.clone(), ..Self::default() };
        callee.add(rank, rest);
        self.callees.push(callee);
    }

    /// A function on each line. Where the ranks part, the lines are indented and name their ranks.
    pub fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for callee in &self.callees {
            callee.describe_branch("", &mut lines);
        }
        lines
    }

    fn describe_branch(&self, indent: &str, lines: &mut Vec<String>) {
        let ranks: RankSet = self.ranks.iter().copied().collect();
        lines.push(format!("{indent}+ {}  [{}]", self.function, ranks.named()));
        let mut last = self;
        while let [callee] = last.callees.as_slice()
            && callee.ranks == last.ranks
        {
            lines.push(format!("{indent}  {}", callee.function));
            last = callee;
        }
        for callee in &last.callees {
            callee.describe_branch(&format!("{indent}  "), lines);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacks_share_lines_until_they_part() {
        let mut tree = StackTree::default();
        for (rank, stack) in
            ["main init wait poll", "main init read", "main init wait poll", "main init wait"]
                .into_iter()
                .enumerate()
        {
            let functions: Vec<String> = stack.split(' ').map(String::from).collect();
            tree.add(rank as u32, &functions);
        }
        assert_eq!(
            tree.describe(),
            [
                "+ main  [ranks 0-3]",
                "  init",
                "  + wait  [ranks 0,2-3]",
                "    + poll  [ranks 0,2]",
                "  + read  [rank 1]"
            ]
        );
    }
}
