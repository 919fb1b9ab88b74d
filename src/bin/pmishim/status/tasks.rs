//! Finds the ranks of a job none of whose ranks on this node has a status record. On a node that is late as a
//! whole, they are all that there is to see.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use pmishim::launcher::{self, Environment, Place, is_daemon};
use pmishim::model::status::{NodeStatus, RankStatus};
use pmishim::sys::{process, procfs, task, thread};

/// For a read of a process's memory, which may be stuck.
pub const SEARCH_LIMIT: Duration = Duration::from_millis(300);

/// The user's processes that a launcher's daemon has started with a rank, by job. `members` are processes of the
/// jobs that are known already.
pub fn jobs_without_records(members: &[u32]) -> Vec<NodeStatus> {
    // The command may itself be a task, and its own job is of no interest.
    let mut known_daemons = BTreeSet::new();
    for &pid in members.iter().chain([&std::process::id()]) {
        known_daemons.extend(daemon_above(pid));
    }
    let mut jobs: BTreeMap<(u32, Option<String>), NodeStatus> = BTreeMap::new();
    for pid in task::all_processes() {
        let Some(daemon) = daemon_of_task(pid) else { continue };
        if known_daemons.contains(&daemon) {
            continue;
        }
        let Ok(Some(environment)) = thread::within(SEARCH_LIMIT, move || Environment::of(pid)) else {
            continue;
        };
        let Some(Place { rank, size }) = launcher::guess_in(&environment) else { continue };
        let name = launcher::launch_name_in(&environment);
        let node = jobs.entry((daemon, name.clone())).or_default();
        node.host = process::hostname();
        node.job = name.map(String::into_bytes);
        node.size = size;
        node.ranks.push(RankStatus { rank, pid: Some(pid), ..RankStatus::default() });
    }
    let mut nodes: Vec<NodeStatus> = jobs.into_values().collect();
    for node in &mut nodes {
        node.ranks.sort_by_key(|status| status.rank);
    }
    nodes
}

fn daemon_above(mut pid: u32) -> Option<u32> {
    loop {
        pid = task::status(pid)?.parent;
        if is_daemon(pid) {
            return Some(pid);
        }
    }
}

/// The parent of `pid`, if that is a daemon of this host and `pid` is the user's.
fn daemon_of_task(pid: u32) -> Option<u32> {
    if std::fs::metadata(format!("/proc/{pid}")).ok()?.uid() != process::user_id() {
        return None;
    }
    let parent = task::status(pid)?.parent;
    if !is_daemon(parent) || is_daemon(pid) {
        return None;
    }
    // Containers that stand for nodes may share their processes.
    match procfs::namespace(parent, "uts") {
        Some(theirs) if Some(&theirs) != procfs::namespace(std::process::id(), "uts").as_ref() => None,
        _ => Some(parent),
    }
}
