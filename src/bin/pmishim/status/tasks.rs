//! Finds the ranks of a job none of whose ranks on this node has a status record. On a node that is late as a
//! whole, they are all that there is to see.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use pmishim::observe::late::{NodeStatus, RankStatus};
use pmishim::settings::launcher::FIRST_RESERVED_STEP;
use pmishim::settings::nesting::is_daemon_name;
use pmishim::sys::{process, procfs, task, thread};

/// For a read of a process's memory, which may be stuck.
pub const SEARCH_LIMIT: Duration = Duration::from_millis(300);

/// For a rank and the job's size. Launchers that usually run inside others come first.
const PLACE_VARIABLES: [(&str, &str); 7] = [
    ("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMI_ID", ""),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
    ("PALS_RANKID", ""),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];
const NAME_VARIABLES: [&str; 4] = ["FLUX_JOB_ID", "PMIX_NAMESPACE", "PALS_APID", "PMI_JOBID"];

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
        let Some((rank, size)) = environment.place() else { continue };
        let name = environment.job_name();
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

fn is_daemon(pid: u32) -> bool {
    procfs::command_name(pid).is_some_and(|name| is_daemon_name(&name))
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

struct Environment(BTreeMap<String, String>);

impl Environment {
    fn of(pid: u32) -> Self {
        let bytes = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        let mut variables = BTreeMap::new();
        for variable in String::from_utf8_lossy(&bytes).split('\0') {
            if let Some((name, value)) = variable.split_once('=') {
                variables.insert(name.to_owned(), value.to_owned());
            }
        }
        Self(variables)
    }

    fn number(&self, name: &str) -> Option<u32> {
        self.0.get(name)?.parse().ok()
    }

    fn slurm_step(&self) -> Option<String> {
        let step = self.number("SLURM_STEP_ID")?;
        if step >= FIRST_RESERVED_STEP {
            return None;
        }
        Some(format!("{}.{step}", self.0.get("SLURM_JOB_ID")?))
    }

    fn place(&self) -> Option<(u32, Option<u32>)> {
        for (rank_variable, size_variable) in PLACE_VARIABLES {
            if let Some(rank) = self.number(rank_variable)
                && (rank_variable != "SLURM_PROCID" || self.slurm_step().is_some())
            {
                return Some((rank, self.number(size_variable)));
            }
        }
        None
    }

    fn job_name(&self) -> Option<String> {
        for variable in NAME_VARIABLES {
            if let Some(name) = self.0.get(variable) {
                return Some(name.clone());
            }
        }
        self.slurm_step()
    }
}
