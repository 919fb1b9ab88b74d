//! What each launcher's commands, daemons and variables mean.
//!
//! Each launcher has a file with its row of the `table`, and with what only it has. Their functions take any
//! process's [`Environment`]. The short ones at the end of this file ask about this process.

pub mod by_hand;
pub mod cray;
mod environment;
pub(crate) mod flux;
pub mod hydra;
mod jsm;
mod launch;
mod mvapich;
mod nesting;
pub mod open_mpi;
mod place;
pub mod pmix;
pub mod slurm;
mod table;
pub mod torchrun;

use std::path::PathBuf;

pub use self::environment::{Environment, OWN};
pub use self::launch::{is_same_job, job_folders, job_identity, launch_name_in};
pub use self::nesting::{
    Daemon, WireSocket, innermost_daemon, is_daemon, is_torchruns_worker, is_whole_task,
    may_have_lost_variables, why_pmix_is_stale, why_port_is_stale, wire_socket,
};
pub use self::place::{Claim, Place, claims_in, guess_in};
pub use self::pmix::is_contact as is_pmix_contact;
pub use self::table::{
    is_launcher_command, is_server_contact, local_place_variables, rank_variables, starts_ranks,
};
use crate::sys;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// The user has given each rank its place.
    ByHand,
    Cray,
    Flux,
    Hydra,
    Jsm,
    Mvapich,
    OpenMpi,
    Slurm,
    Torchrun,
    /// A protocol's own variables, which several launchers set.
    Any,
}

/// A row of the table. From `rank` on, its fields are names of variables.
struct Launcher {
    family: Family,
    /// What a user types to start a job: a file name, and any subcommands.
    commands: &'static [&'static str],
    /// The beginnings of the names of its processes that start ranks.
    daemons: &'static [&'static str],
    rank: &'static str,
    size: Option<&'static str>,
    local_rank: Option<&'static str>,
    local_size: Option<&'static str>,
    /// A name that all ranks of a launch share.
    job_name: Option<&'static str>,
    /// With the name, these tell apart the jobs that one daemon serves.
    job_ids: &'static [&'static str],
    /// A node's ranks share these, and they tell a launch from an earlier one of the same name.
    launch_ids: &'static [&'static str],
    /// These lead a PMI client to the launcher's server, or tell it which protocol that speaks.
    contacts: &'static [&'static str],
}

/// A row has this wherever it says nothing else.
const BLANK: Launcher = Launcher {
    family: Family::Any,
    commands: &[],
    daemons: &[],
    rank: "",
    size: None,
    local_rank: None,
    local_size: None,
    job_name: None,
    job_ids: &[],
    launch_ids: &[],
    contacts: &[],
};

pub fn variable(name: &str) -> Option<String> {
    OWN.variable(name)
}

pub fn is_set(name: &str) -> bool {
    OWN.is_set(name)
}

pub fn number(name: &str) -> Option<u32> {
    OWN.number(name)
}

/// The folders that a variable lists, unless the process is set-uid.
pub fn folders_in(name: &str) -> Vec<PathBuf> {
    match std::env::var_os(name) {
        Some(list) if !sys::process::is_privileged() => {
            std::env::split_paths(&list).filter(|folder| !folder.as_os_str().is_empty()).collect()
        }
        _ => Vec::new(),
    }
}

pub fn claims() -> Vec<Claim> {
    claims_in(OWN)
}

/// For messages that come before the back end has answered. With no launcher in sight, rank 0 of 1.
pub fn guess() -> Place {
    guess_in(OWN).unwrap_or(Place { rank: 0, size: Some(1) })
}

/// The same, but only if no launcher's variables contradict it.
pub fn undisputed_place() -> Option<Place> {
    if place::all_agree(&claims()) { Some(guess()) } else { None }
}

pub fn launch_name() -> Option<String> {
    launch_name_in(OWN)
}

pub fn launch_token() -> String {
    launch::launch_token(OWN)
}

pub fn rank_token() -> Option<String> {
    launch::rank_token(OWN)
}

pub fn slurm_step() -> Option<slurm::Step> {
    slurm::step(OWN)
}

pub fn slurm_claim() -> Option<Claim> {
    claims().into_iter().find(|claim| claim.family == Family::Slurm)
}

/// A step's variables are also inherited by the ranks of an mpirun inside it.
pub fn is_slurm_task() -> bool {
    let Some(slurm) = slurm_claim() else { return false };
    match innermost_daemon() {
        Some(daemon) => daemon.family == Family::Slurm,
        None => claims()[0].agrees_with(&slurm),
    }
}

pub fn has_slurms_pmix() -> bool {
    slurm::serves_pmix(OWN)
}

/// Whether Open MPI 4 takes the PMIx server for its own launcher's: ORTE's, or jsrun's.
pub fn is_known_to_open_mpi_4() -> bool {
    open_mpi::is_orte(OWN) || jsm::is_jsrun(OWN)
}

/// Whether the launcher was told to let a job go on after a rank has died.
pub fn keeps_going() -> bool {
    // From `mpirun --with-ft ulfm`, `mpirun --enable-recovery` and `mpiexec -disable-auto-cleanup`.
    const SIGNS: [&str; 3] = [open_mpi::ULFM, "OMPI_MCA_orte_enable_recovery", "MPIR_CVAR_ENABLE_FT"];
    let is_on = |value: String| ["1", "true", "yes", "on"].contains(&&*value.trim().to_ascii_lowercase());
    SIGNS.iter().any(|name| variable(name).is_some_and(is_on))
}
