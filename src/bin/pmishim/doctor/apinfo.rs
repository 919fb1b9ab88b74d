//! The section on the file in which Cray's launchers describe the job.

use pmishim::model::text::counted;
use serde::Serialize;

const NODES_SHOWN: usize = 16;

/// The version, the size and the nodes are there only if the file could be read.
#[derive(Default, Serialize)]
pub struct Apinfo {
    pub path: String,
    pub version: Option<i32>,
    pub size: Option<usize>,
    pub nodes: Vec<Node>,
    pub findings: Vec<String>,
}

#[derive(Serialize)]
pub struct Node {
    pub host: String,
    pub ranks: u32,
}

impl Apinfo {
    pub fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let (Some(version), Some(size)) = (self.version, self.size) {
            let ranks = counted(size, "rank");
            let nodes = counted(self.nodes.len(), "node");
            lines.push(format!("{}: version {version}, {ranks} on {nodes}", self.path));
        } else {
            lines.push(self.path.clone());
        }
        for (index, node) in self.nodes.iter().take(NODES_SHOWN).enumerate() {
            lines.push(format!("node {index}: {}, {}", node.host, counted(node.ranks, "rank")));
        }
        if self.nodes.len() > NODES_SHOWN {
            lines.push("(--json lists every node)".to_owned());
        }
        for finding in &self.findings {
            lines.push(format!("check: {finding}"));
        }
        if self.findings.is_empty() {
            lines.push("check: it agrees with this rank".to_owned());
        }
        lines
    }
}
