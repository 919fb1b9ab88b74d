//! What the launcher's variables say about this process, before any back end is asked.
//!
//! They are read when they are needed: a program may set them itself between its first PMI call and init.

use std::path::PathBuf;
use std::{env, fmt};

use crate::sys;

/// Variables that the ranks of one node share, and that tell this launch from an earlier one of the same
/// name: Open MPI 4's job names have 16 bits.
const LAUNCH_VARIABLES: [&str; 6] = [
    "PMIX_SERVER_URI21",
    "PMIX_SERVER_URI2",
    "FLUX_JOB_TMPDIR",
    "PALS_APID",
    "SLURM_SRUN_COMM_PORT",
    "PMI_PORT",
];

/// The variables for a rank and the job's size. Launchers that usually run inside others come first.
const CLAIM_VARIABLES: [(&str, Option<&str>); 9] = [
    ("FLUX_TASK_RANK", Some("FLUX_JOB_SIZE")),
    ("OMPI_COMM_WORLD_RANK", Some("OMPI_COMM_WORLD_SIZE")),
    ("JSM_NAMESPACE_RANK", Some("JSM_NAMESPACE_SIZE")),
    ("MV2_COMM_WORLD_RANK", Some("MV2_COMM_WORLD_SIZE")),
    ("PMI_RANK", Some("PMI_SIZE")),
    ("PMI_ID", None),
    ("PMIX_RANK", None),
    ("PALS_RANKID", None),
    ("ALPS_APP_PE", None),
];

/// The variable's text, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    let value = env::var_os(name)?;
    if value.is_empty() { None } else { Some(value.to_string_lossy().into_owned()) }
}

pub fn is_set(name: &str) -> bool {
    variable(name).is_some()
}

pub fn number(name: &str) -> Option<u32> {
    variable(name)?.trim().parse().ok()
}

/// Whether the variable is one by which a PMIx server tells its clients about itself, and not a setting.
pub fn is_pmix_contact(name: &str) -> bool {
    let is_setting = name.starts_with("PMIX_MCA_")
        || matches!(name, "PMIX_DEBUG" | "PMIX_DESTDIR" | "PMIX_INSTALL_PREFIX" | "PMIX_PREFIX");
    name.starts_with("PMIX_") && !is_setting
}

/// The text of the first of `names` that is set.
pub fn first_variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| variable(name))
}

/// The folders that a variable lists, unless the process is set-uid.
pub fn folders_in(name: &str) -> Vec<PathBuf> {
    match env::var_os(name) {
        Some(list) if !sys::process::is_privileged() => {
            env::split_paths(&list).filter(|folder| !folder.as_os_str().is_empty()).collect()
        }
        _ => Vec::new(),
    }
}

/// This process's rank and, if it is known, the job's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub rank: u32,
    pub size: Option<u32>,
}

/// One launcher's statement of this process's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub rank_variable: &'static str,
    pub rank: u32,
    pub size_variable: &'static str,
    pub size: Option<u32>,
}

impl Claim {
    fn read(rank_variable: &'static str, size_variable: Option<&'static str>) -> Option<Self> {
        Some(Self {
            rank_variable,
            rank: number(rank_variable)?,
            size_variable: size_variable.unwrap_or_default(),
            size: size_variable.and_then(number),
        })
    }

    pub fn is_parallel(&self) -> bool {
        self.rank > 0 || self.size.is_some_and(|size| size > 1)
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        match (self.size, other.size) {
            (Some(ours), Some(theirs)) => self.rank == other.rank && ours == theirs,
            _ => self.rank == other.rank,
        }
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}={}", self.rank_variable, self.rank)?;
        if let Some(size) = self.size {
            write!(formatter, ", {}={size}", self.size_variable)?;
        }
        Ok(())
    }
}

/// Every claim in the environment, the likeliest to be the innermost launcher's first.
pub fn claims() -> Vec<Claim> {
    let mut claims = Vec::new();
    for (rank_variable, size_variable) in CLAIM_VARIABLES {
        if let Some(claim) = Claim::read(rank_variable, size_variable) {
            claims.push(claim);
        }
    }
    if let Some(claim) = slurm_claim() {
        claims.push(claim);
    }
    claims
}

/// The best guess at this process's place, for messages that come before the back end has answered.
pub fn guess() -> Place {
    let claims = claims();
    let Some(mut best) = claims.first() else { return Place { rank: 0, size: Some(1) } };
    if is_set("PMI_FD") {
        best = claims.iter().find(|claim| claim.rank_variable == "PMI_RANK").unwrap_or(best);
    }
    let mut size = best.size;
    for claim in &claims {
        if size.is_none() && claim.rank == best.rank {
            size = claim.size;
        }
    }
    Place { rank: best.rank, size }
}

/// The same, but only if no launcher's variables contradict it.
pub fn undisputed_place() -> Option<Place> {
    let claims = claims();
    for claim in &claims {
        if !claims.iter().all(|other| other.agrees_with(claim)) {
            return None;
        }
    }
    Some(guess())
}

/// Slurm numbers its batch, interactive and external steps from here on.
pub const FIRST_RESERVED_STEP: u32 = 0xffff_fff0;

/// Whether `PMIX_NAMESPACE` comes from Slurm's plug-in.
pub fn has_slurms_pmix() -> bool {
    variable("PMIX_NAMESPACE").is_some_and(|namespace| is_slurms_namespace(&namespace))
}

pub fn is_slurms_namespace(namespace: &str) -> bool {
    namespace.starts_with("slurm.pmix.")
}

/// A job and one of its steps.
pub struct SlurmStep {
    pub job: String,
    pub step: u32,
}

impl fmt::Display for SlurmStep {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.job, self.step)
    }
}

/// The step of a task that srun started. A batch script or an salloc shell holds an allocation, and has no
/// step or one of the reserved numbers at the top of the range.
pub fn slurm_step() -> Option<SlurmStep> {
    let step = number("SLURM_STEP_ID").or_else(|| number("SLURM_STEPID"))?;
    if step >= FIRST_RESERVED_STEP {
        return None;
    }
    Some(SlurmStep { job: first_variable(&["SLURM_JOB_ID", "SLURM_JOBID"]).unwrap_or_default(), step })
}

pub fn slurm_claim() -> Option<Claim> {
    slurm_step()?;
    // In a heterogeneous step only SLURM_NTASKS counts the tasks of all components.
    let per_step = !is_set("SLURM_HET_SIZE") && is_set("SLURM_STEP_NUM_TASKS");
    Claim::read("SLURM_PROCID", Some(if per_step { "SLURM_STEP_NUM_TASKS" } else { "SLURM_NTASKS" }))
}

/// A name for this launch that all its ranks share, where the launcher gives one.
pub fn launch_name() -> Option<String> {
    match first_variable(&["FLUX_JOB_ID", "PMIX_NAMESPACE", "PALS_APID", "PMI_JOBID"]) {
        Some(name) => Some(name),
        None => Some(slurm_step()?.to_string()),
    }
}

/// Text that the ranks of this launch on this node share, and no other launch's, as far as variables tell.
pub fn launch_token() -> String {
    LAUNCH_VARIABLES.map(|name| variable(name).unwrap_or_default()).join("\n")
}

/// Text that is the same for a rank and for the programs that it runs. `None` if no variable tells this
/// launch from another.
pub fn rank_token() -> Option<String> {
    // A stray PMI_FD is no launch. Hydra's comes with MPI_LOCALRANKID.
    let is_hydras = is_set("PMI_FD") && is_set("MPI_LOCALRANKID");
    if launch_name().is_none() && !is_set("PMI_PORT") && !is_hydras {
        return None;
    }
    let mut token = format!("{:?}\n{}", launch_name(), launch_token());
    for name in ["PMIX_NAMESPACE", "PMIX_SERVER_URI4", "PMI_FD", "SLURM_JOB_ID", "SLURM_STEP_ID"] {
        token += &format!("\n{}", variable(name).unwrap_or_default());
    }
    for claim in claims() {
        token += &format!("\n{claim}");
    }
    Some(token)
}
