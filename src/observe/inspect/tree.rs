//! A process and its descendants at one moment, from the parts of /proc that never block.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::sys::task::{self, Status};

/// Bounds the work for a rank that runs `make -j`.
const MOST_PROCESSES: usize = 64;
/// The children of `pmishim run` that are no part of its program.
const HELPERS: [&str; 2] = ["signal-probe", "pmishim-agent"];
/// The processes of containers' runtimes that only wait for the program, and those that serve its files.
const RUNTIMES: [&str; 5] = ["starter", "starter-suid", "appinit", "sinit", "bwrap"];
const FILE_SERVERS: [&str; 5] = ["squashfuse", "squashfuse_ll", "fuse-overlayfs", "fuse2fs", "gocryptfs"];

pub struct ProcessTree {
    pub pid: u32,
    pub status: Status,
    pub cpu_time: Option<Duration>,
    /// Whether it is `pmishim run` or a container's runtime, which always waits for its program.
    pub is_wrapper: bool,
    /// Oldest first, without the helper.
    pub children: Vec<ProcessTree>,
}

#[derive(Default)]
pub struct TreeReader {
    /// Every process by its parent. It is made only if the kernel lists no children.
    by_parent: Option<BTreeMap<u32, Vec<u32>>>,
}

impl TreeReader {
    pub fn of(&mut self, pid: u32) -> Option<ProcessTree> {
        let mut allowance = MOST_PROCESSES;
        self.process(pid, &mut allowance)
    }

    fn process(&mut self, pid: u32, allowance: &mut usize) -> Option<ProcessTree> {
        *allowance = allowance.checked_sub(1)?;
        let status = task::status(pid)?;
        let cpu_time = task::cpu_time(pid);
        let is_wrapper = RUNTIMES.contains(&status.name.as_str());
        let mut process = ProcessTree { pid, status, cpu_time, is_wrapper, children: Vec::new() };
        for child in self.children(pid) {
            let Some(child) = self.process(child, allowance) else { continue };
            if HELPERS.contains(&child.status.name.as_str()) {
                process.is_wrapper = true;
            } else if !FILE_SERVERS.contains(&child.status.name.as_str()) {
                process.children.push(child);
            }
        }
        Some(process)
    }

    fn children(&mut self, pid: u32) -> Vec<u32> {
        if let Some(children) = task::children(pid) {
            return children;
        }
        self.by_parent.get_or_insert_with(list_by_parent).get(&pid).cloned().unwrap_or_default()
    }
}

fn list_by_parent() -> BTreeMap<u32, Vec<u32>> {
    let mut by_parent: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
    for pid in task::all_processes() {
        if let Some(status) = task::status(pid) {
            by_parent.entry(status.parent).or_default().push(pid);
        }
    }
    by_parent
}
