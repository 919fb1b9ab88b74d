//! Open MPI's mpirun: ORTE up to version 4, and PRRTE since.

use super::{BLANK, Environment, Family, Launcher};

pub(super) const OPEN_MPI: Launcher = Launcher {
    family: Family::OpenMpi,
    commands: &[
        "mpirun",
        "mpiexec",
        "mpirun.openmpi",
        "mpiexec.openmpi",
        "orterun",
        "prterun",
        "prun",
        "oshrun",
    ],
    daemons: &["mpiexec", "mpirun", "orted", "orterun", "prted", "prterun"],
    rank: "OMPI_COMM_WORLD_RANK",
    size: Some("OMPI_COMM_WORLD_SIZE"),
    local_rank: Some("OMPI_COMM_WORLD_LOCAL_RANK"),
    local_size: Some("OMPI_COMM_WORLD_LOCAL_SIZE"),
    ..BLANK
};

/// ORTE's job names have only 16 bits. This is a random number for each job, and Omni-Path's key.
pub const JOB_KEY: &str = "OMPI_MCA_orte_precondition_transports";
/// Makes Open MPI's ranks survive each other's deaths.
pub const ULFM: &str = "OMPI_MCA_mpi_ft_enable";

pub fn is_orte(environment: &Environment) -> bool {
    environment.is_set("OMPI_MCA_orte_hnp_uri") && !is_prrte(environment)
}

pub fn is_prrte(environment: &Environment) -> bool {
    environment.is_set("PRTE_LAUNCHED")
}

/// ORTE names a job by a number.
pub(super) fn is_orte_name(name: &[u8]) -> bool {
    String::from_utf8_lossy(name).parse::<u32>().is_ok()
}

/// Whether the job `name` is Open MPI's. PRRTE's are like `prterun-host-123@1`, and Flux's may be numbers too.
pub fn named_job(environment: &Environment, name: &[u8]) -> bool {
    !super::flux::named_job(environment, name) && (is_orte_name(name) || name.contains(&b'@'))
}

/// Where mpirun itself runs, and so most often rank 0.
pub fn mpiruns_host(environment: &Environment) -> Option<String> {
    if is_prrte(environment) {
        // As in `prterun-host-123@1`.
        let namespace = environment.variable("PMIX_NAMESPACE")?;
        let (_, host_and_process) = namespace.split_once('-')?;
        return Some(host_and_process.rsplit_once('-')?.0.to_owned());
    }
    // As in `1.0;tcp://10.0.0.1,10.1.0.1:4000`.
    let uri = environment.variable("OMPI_MCA_orte_hnp_uri")?;
    Some(uri.split_once("tcp://")?.1.split([',', ':']).next()?.to_owned())
}

/// Whether mpirun has started one program, and not several.
pub fn is_only_program(environment: &Environment) -> bool {
    environment.number("OMPI_NUM_APP_CTX") == Some(1)
}
