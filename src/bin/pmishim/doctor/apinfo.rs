//! The section on the file in which Cray's launchers describe the job.

use pmishim::backend::cray::checks;
use pmishim::model::text::counted;
use serde::Serialize;

const NODES_SHOWN: usize = 16;

/// The version, the size and the nodes are there only if the file could be read.
#[derive(Default, Serialize)]
pub struct Apinfo {
    path: String,
    version: Option<i32>,
    size: Option<usize>,
    nodes: Vec<Node>,
    findings: Vec<String>,
}

#[derive(Serialize)]
struct Node {
    host: String,
    ranks: u32,
}

impl Apinfo {
    /// `None` without `PALS_APINFO`.
    pub fn inspect() -> Option<Self> {
        let inspection = checks::inspect()?;
        let mut apinfo = Self { path: inspection.path, ..Self::default() };
        for finding in &inspection.findings {
            apinfo.findings.push(finding.text().to_owned());
        }
        if let Some(file) = &inspection.apinfo {
            apinfo.version = Some(file.version);
            apinfo.size = Some(file.node_of_rank.len());
            for (host, ranks) in file.hosts.iter().zip(file.ranks_per_node()) {
                apinfo.nodes.push(Node { host: host.clone(), ranks });
            }
        }
        Some(apinfo)
    }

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
