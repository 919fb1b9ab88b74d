//! Finds the processes of a node's ranks that have no record: they are the children of the launcher's daemon,
//! and each was started with its rank in a variable.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use crate::launcher::{self, Environment, is_daemon};
use crate::sys::{procfs, task, thread};

/// Children of a daemon that start other daemons.
const REMOTE_SHELLS: [&str; 3] = ["ssh", "rsh", "srun"];
const MOST_ANCESTORS: usize = 32;
/// A process's environment cannot be read while the process is stuck in some places of the kernel.
const SEARCH_LIMIT: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub struct Tasks {
    pub by_rank: BTreeMap<u32, Task>,
    /// Whether a rank that is not among them is sure to have no process.
    pub is_complete: bool,
}

/// The process that the launcher started for a rank.
pub struct Task {
    pub pid: u32,
    /// If not, it may have a record that cannot be seen from here.
    pub shares_files: bool,
    pub has_mpi_library: bool,
}

/// The tasks of the job in which process `member` is `rank`.
pub fn find(member: u32, rank: u32) -> Tasks {
    let search = move || launcher::rank_variables().find_map(|variable| find_by(variable, member, rank));
    match thread::within(SEARCH_LIMIT, search) {
        Ok(Some(Some(tasks))) => tasks,
        _ => Tasks::default(),
    }
}

/// `None` if `variable` is not the one that tells this job's ranks apart.
fn find_by(variable: &str, member: u32, rank: u32) -> Option<Tasks> {
    let ours = Environment::of(member);
    if ours.number(variable) != Some(rank) {
        return None;
    }
    let daemon = find_daemon(variable, member, rank)?;
    let mut tasks = Tasks { by_rank: BTreeMap::new(), is_complete: is_daemon(daemon) };
    for pid in task::all_processes() {
        let Some(status) = task::status(pid) else { continue };
        if status.parent != daemon || status.has_ended() {
            continue;
        }
        let theirs = Environment::of(pid);
        let Some(their_rank) = theirs.number(variable) else {
            tasks.is_complete &= REMOTE_SHELLS.contains(&status.name.as_str());
            continue;
        };
        if !launcher::is_same_job(&theirs, &ours) {
            continue;
        }
        let task = Task {
            pid,
            shares_files: procfs::namespace(pid, "mnt") == procfs::namespace(member, "mnt"),
            has_mpi_library: procfs::find_mapped_file(pid, is_mpi_library).is_some(),
        };
        if tasks.by_rank.insert(their_rank, task).is_some() {
            return None;
        }
    }
    if tasks.by_rank.contains_key(&rank) { Some(tasks) } else { None }
}

/// The nearest ancestor that is no part of the rank.
fn find_daemon(variable: &str, member: u32, rank: u32) -> Option<u32> {
    let mut pid = member;
    for _ in 0..MOST_ANCESTORS {
        pid = task::status(pid)?.parent;
        if is_daemon(pid) || Environment::of(pid).number(variable) != Some(rank) {
            return Some(pid);
        }
    }
    None
}

fn is_mpi_library(file: &Path) -> bool {
    file.file_name().map(OsStr::as_encoded_bytes).is_some_and(|name| name.starts_with(b"libmpi"))
}
