//! What the launcher's variables say about this process, before any back end is asked.

use std::env;
use std::fmt;

/// The variable's text, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    env::var_os(name).map(|value| value.to_string_lossy().into_owned()).filter(|value| !value.is_empty())
}

pub fn number(name: &str) -> Option<u32> {
    variable(name)?.trim().parse().ok()
}

/// One launcher's statement of this process's rank and, if it gives one, the job's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub rank_variable: &'static str,
    pub rank: u32,
    pub size_variable: &'static str,
    pub size: Option<u32>,
}

impl Claim {
    fn read((rank_variable, size_variable): (&'static str, &'static str)) -> Option<Self> {
        let size = Some(size_variable).filter(|name| !name.is_empty()).and_then(number);
        Some(Self { rank_variable, rank: number(rank_variable)?, size_variable, size })
    }

    pub fn is_parallel(&self) -> bool {
        self.rank > 0 || self.size > Some(1)
    }

    pub fn agrees_with(&self, rank: u32, size: u32) -> bool {
        self.rank == rank && self.size.is_none_or(|claimed| claimed == size)
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}={}", self.rank_variable, self.rank)?;
        self.size.map_or(Ok(()), |size| write!(formatter, ", {}={size}", self.size_variable))
    }
}

/// Every claim in the environment. Launchers that usually run inside others come first.
pub fn claims() -> Vec<Claim> {
    const VARIABLES: [(&str, &str); 9] = [
        ("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),
        ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
        ("PMI_ID", ""),
        ("PMIX_RANK", ""),
        ("PALS_RANKID", ""),
        ("ALPS_APP_PE", ""),
    ];
    VARIABLES.into_iter().filter_map(Claim::read).chain(slurm_claim()).collect()
}

/// The best guess at rank and size, for messages that come before the back end has answered.
pub fn guess() -> (u32, Option<u32>) {
    let claims = claims();
    let offered_by_server =
        |claim: &&Claim| claim.rank_variable == "PMI_RANK" && variable("PMI_FD").is_some();
    let Some(best) = claims.iter().find(offered_by_server).or(claims.first()) else { return (0, Some(1)) };
    let same_rank = || claims.iter().filter(|claim| claim.rank == best.rank).find_map(|claim| claim.size);
    (best.rank, best.size.or_else(same_rank))
}

/// `job.step` for a task that srun started. A batch script or an salloc shell holds an allocation, and
/// has no step or one of the reserved numbers at the top of the range.
pub fn slurm_step() -> Option<String> {
    const FIRST_RESERVED_STEP: u32 = 0xffff_fff0;
    let step = number("SLURM_STEP_ID")
        .or_else(|| number("SLURM_STEPID"))
        .filter(|&step| step < FIRST_RESERVED_STEP)?;
    Some(format!(
        "{}.{step}",
        variable("SLURM_JOB_ID").or_else(|| variable("SLURM_JOBID")).unwrap_or_default()
    ))
}

pub fn slurm_claim() -> Option<Claim> {
    slurm_step()?;
    // In a heterogeneous step only SLURM_NTASKS counts the tasks of all components.
    let per_step = variable("SLURM_HET_SIZE").is_none() && variable("SLURM_STEP_NUM_TASKS").is_some();
    Claim::read(("SLURM_PROCID", if per_step { "SLURM_STEP_NUM_TASKS" } else { "SLURM_NTASKS" }))
}

/// A name for this launch that all its ranks share, where the launcher gives one.
pub fn launch_name() -> Option<String> {
    let named = ["FLUX_JOB_ID", "PMIX_NAMESPACE", "PALS_APID", "PMI_JOBID"];
    named.into_iter().find_map(variable).or_else(slurm_step)
}

/// Text that the ranks of one node share, and that tells this launch from an earlier one of the same
/// name: Open MPI 4's job names have 16 bits.
pub fn launch_token() -> String {
    let unique = [
        "PMIX_SERVER_URI21",
        "PMIX_SERVER_URI2",
        "FLUX_JOB_TMPDIR",
        "PALS_APID",
        "SLURM_SRUN_COMM_PORT",
        "PMI_PORT",
    ];
    unique.map(|name| variable(name).unwrap_or_default()).join("\n")
}
