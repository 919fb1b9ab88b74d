//! Hydra, the mpiexec of MPICH and Intel MPI. Other servers of the PMI wire protocol set its `PMI_*` variables too.

use super::{BLANK, Environment, Family, Launcher};

/// With a socket on `PMI_FD`.
pub(super) const HYDRA: Launcher = Launcher {
    family: Family::Hydra,
    commands: &["mpiexec.hydra", "mpiexec.mpich", "mpirun.mpich"],
    daemons: &["hydra_pmi_proxy", "pmi_proxy"],
    rank: "PMI_RANK",
    size: Some("PMI_SIZE"),
    local_rank: Some("MPI_LOCALRANKID"),
    local_size: Some("MPI_LOCALNRANKS"),
    contacts: &[
        "PMI_FD",
        "PMI_RANK",
        "PMI_SIZE",
        "PMI_SPAWNED",
        "PMI_KVSNAME",
        "PMI_VERSION",
        "PMI_SUBVERSION",
        "PMI_TOTALVIEW",
    ],
    ..BLANK
};

/// With `-pmi-port`.
pub(super) const HYDRA_ON_A_PORT: Launcher = Launcher {
    family: Family::Hydra,
    rank: "PMI_ID",
    local_rank: HYDRA.local_rank,
    local_size: HYDRA.local_size,
    job_ids: &["PMI_PORT"],
    launch_ids: &["PMI_PORT"],
    contacts: &["PMI_PORT", "PMI_ID"],
    ..BLANK
};

/// Whether Hydra itself or `pmishim run` is among the process's launchers, and not just some server of its protocol.
pub fn is_present(environment: &Environment) -> bool {
    environment.is_set("MPI_LOCALRANKID")
}
