//! Slurm's srun.

use crate::model::layout::Layout;
use std::fmt;
use std::process::Command;

use super::{BLANK, Environment, Family, Launcher};

/// Its rank counts only in a [`step`], and its size is in [`size_variable`].
pub(super) const SLURM: Launcher = Launcher {
    family: Family::Slurm,
    commands: &["srun", "ibrun"],
    daemons: &["slurmstepd"],
    rank: "SLURM_PROCID",
    local_rank: Some("SLURM_LOCALID"),
    job_name: Some("PMI_JOBID"),
    job_ids: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    launch_ids: &[SRUN_PORT],
    contacts: &["PMI_JOBID"],
    ..BLANK
};

/// Tells a step from one of the same number before a cold start of the controller.
pub const SRUN_PORT: &str = "SLURM_SRUN_COMM_PORT";
/// Tell a step from those of the same number on another cluster, or before the job was requeued.
pub(super) const JOB_KEYS: [&str; 2] = ["SLURM_CLUSTER_NAME", "SLURM_RESTART_COUNT"];
/// Slurm numbers its batch, interactive and external steps from here on.
const FIRST_RESERVED_STEP: u32 = 0xffff_fff0;

/// A job and one of its steps.
pub struct Step {
    pub job: String,
    pub step: u32,
}

impl fmt::Display for Step {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.job, self.step)
    }
}

impl Step {
    /// Kills its tasks on every node.
    pub fn kill_command(&self) -> Command {
        let mut command = Command::new("scancel");
        command.arg("--signal=KILL").arg(self.to_string());
        command
    }
}

pub fn job_id(environment: &Environment) -> Option<String> {
    environment.first_variable(&["SLURM_JOB_ID", "SLURM_JOBID"])
}

/// Of the whole allocation.
pub fn node_count(environment: &Environment) -> Option<u32> {
    environment.number("SLURM_JOB_NUM_NODES").or(environment.number("SLURM_NNODES"))
}

/// The step of a task that srun started. A batch script or an salloc shell holds an allocation, and has no
/// step or one of the reserved numbers at the top of the range.
pub fn step(environment: &Environment) -> Option<Step> {
    let step = environment.number("SLURM_STEP_ID").or(environment.number("SLURM_STEPID"))?;
    if step >= FIRST_RESERVED_STEP {
        return None;
    }
    Some(Step { job: job_id(environment).unwrap_or_default(), step })
}

/// As under `srun --pty`.
pub fn has_terminal(environment: &Environment) -> bool {
    environment.is_set("SLURM_PTY_PORT")
}

pub fn is_heterogeneous(environment: &Environment) -> bool {
    environment.is_set("SLURM_HET_SIZE")
}

/// In a heterogeneous step only `SLURM_NTASKS` counts the tasks of all components.
pub(super) fn size_variable(environment: &Environment) -> &'static str {
    if environment.is_set("SLURM_STEP_NUM_TASKS") && !is_heterogeneous(environment) {
        "SLURM_STEP_NUM_TASKS"
    } else {
        "SLURM_NTASKS"
    }
}

/// Whether the job `name` is the step's. Only the PMIx plug-in puts something before the step's number.
pub fn named_job(environment: &Environment, name: &[u8]) -> bool {
    step(environment).is_some_and(|step| name.ends_with(step.to_string().as_bytes()))
}

/// Whether `PMIX_NAMESPACE` comes from Slurm's plug-in.
pub fn serves_pmix(environment: &Environment) -> bool {
    environment.variable("PMIX_NAMESPACE").is_some_and(|namespace| is_namespace(&namespace))
}

pub(super) fn is_namespace(namespace: &str) -> bool {
    namespace.starts_with("slurm.pmix.")
}

/// The step's hosts, in the order in which Slurm numbers them.
pub fn step_hosts(environment: &Environment) -> Option<Vec<String>> {
    if is_heterogeneous(environment) {
        return None;
    }
    expand_host_list(&environment.variable("SLURM_STEP_NODELIST")?)
}

pub fn first_host(environment: &Environment) -> Option<String> {
    // In a heterogeneous step too this lists the hosts of all components.
    expand_host_list(&environment.variable("SLURM_STEP_NODELIST")?)?.into_iter().next()
}

/// It has rank 0 of an `mpirun`, also if that runs on a login node.
pub fn first_host_of_allocation(environment: &Environment) -> Option<String> {
    expand_host_list(&environment.variable("SLURM_JOB_NODELIST")?)?.into_iter().next()
}

/// Whether this task is the first on the [`first_host`]. With `-m arbitrary` that need not be rank 0.
pub fn is_first_task(environment: &Environment) -> bool {
    node_number(environment) == Some(0) && environment.number("SLURM_LOCALID") == Some(0)
}

pub fn node_number(environment: &Environment) -> Option<u32> {
    environment.number("SLURM_NODEID")
}

/// How many tasks the step has on this node.
pub fn local_size(environment: &Environment) -> Option<u32> {
    Some(environment.variable("SLURM_GTIDS")?.split(',').count() as u32)
}

/// Where the `size` tasks are, if srun has dealt them out in blocks, as it does unless `--distribution` says otherwise.
pub fn block_layout(environment: &Environment, size: u32) -> Option<Layout> {
    let mut counts = Vec::new();
    // As in `3(x2),1`.
    for group in environment.variable("SLURM_STEP_TASKS_PER_NODE")?.split(',') {
        let (count, repeats) = group.trim_end_matches(')').split_once("(x").unwrap_or((group, "1"));
        let repeats =
            repeats.parse::<usize>().ok().filter(|repeats| counts.len() + repeats <= size as usize)?;
        counts.extend(std::iter::repeat_n(count.parse::<u32>().ok()?, repeats));
    }
    let is_whole = counts.iter().map(|&count| u64::from(count)).sum::<u64>() == u64::from(size);
    let is_block = environment.variable("SLURM_DISTRIBUTION").is_none_or(|name| name.starts_with("block"));
    let is_one_each = counts.len() == size as usize;
    // The parts of a heterogeneous step may each have their own distribution.
    if !is_whole || environment.is_set("SLURM_HET_SIZE") || !(is_block || is_one_each) {
        return None;
    }
    Some((0..).zip(counts).flat_map(|(node, count)| std::iter::repeat_n(node, count as usize)).collect())
}

/// Reads `a,n[1-3,07]`. `None` for a name with several brackets.
fn expand_host_list(mut list: &str) -> Option<Vec<String>> {
    const MOST_HOSTS: usize = 1 << 17;
    let mut hosts = Vec::new();
    while !list.is_empty() {
        let (prefix, rest) = list.split_at(list.find([',', '[']).unwrap_or(list.len()));
        let Some(rest) = rest.strip_prefix('[') else {
            hosts.push(prefix.to_owned());
            list = rest.strip_prefix(',').unwrap_or(rest);
            continue;
        };
        let (ranges, rest) = rest.split_once(']')?;
        let (suffix, rest) = rest.split_once(',').unwrap_or((rest, ""));
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            for number in first.parse::<u64>().ok()?..=last.parse().ok()? {
                if suffix.contains('[') || hosts.len() == MOST_HOSTS {
                    return None;
                }
                hosts.push(format!("{prefix}{number:0width$}{suffix}", width = first.len()));
            }
        }
        list = rest;
    }
    Some(hosts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_blocks_are_read_from_the_variables() {
        let nodes = |variables: &str, size| {
            let layout =
                block_layout(&Environment::with(&format!("SLURM_STEP_TASKS_PER_NODE={variables}")), size)?;
            Some(Vec::from_iter(layout.node_of_each_rank()))
        };
        assert_eq!(nodes("2(x2),1", 5), Some(vec![0, 0, 1, 1, 2]));
        assert_eq!(nodes("2,1 SLURM_DISTRIBUTION=block:cyclic", 3), Some(vec![0, 0, 1]));
        assert_eq!(nodes("1(x3) SLURM_DISTRIBUTION=cyclic", 3), Some(vec![0, 1, 2]));
        for other in ["2,1 SLURM_DISTRIBUTION=cyclic", "2,2", "1(x4000000000)", "2,x", "2,1 SLURM_HET_SIZE=2"]
        {
            assert_eq!(nodes(other, 3), None, "{other}");
        }
    }

    #[test]
    fn slurms_host_lists_are_expanded_or_refused() {
        assert_eq!(expand_host_list("a,n[08-10,3]x,b").unwrap(), ["a", "n08x", "n09x", "n10x", "n3x", "b"]);
        for list in ["n[1", "r[1-2]n[1-2]", "n[1-999999999]", "n[a]"] {
            assert_eq!(expand_host_list(list), None, "{list}");
        }
    }
}
