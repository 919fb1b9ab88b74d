//! What tells one launch from another.

use std::path::PathBuf;

use super::place::claims_in;
use super::table::LAUNCHERS;
use super::{Environment, cray, flux, hydra, open_mpi, pmix, slurm};

/// A name that all ranks of the launch share, where the launcher gives one.
pub fn launch_name_in(environment: &Environment) -> Option<String> {
    match LAUNCHERS.iter().find_map(|launcher| environment.variable(launcher.job_name?)) {
        Some(name) => Some(name),
        None => Some(slurm::step(environment)?.to_string()),
    }
}

/// Text that the ranks of a launch on one node share, and no other launch's, as far as variables tell.
pub fn launch_token(environment: &Environment) -> String {
    LAUNCHERS.iter().map(|launcher| lines_of(environment, launcher.launch_ids)).collect()
}

/// Whether two processes under one daemon belong to the same job.
pub fn is_same_job(one: &Environment, other: &Environment) -> bool {
    job_token(one) == job_token(other)
}

fn job_token(environment: &Environment) -> String {
    let mut token = String::new();
    for launcher in &LAUNCHERS {
        token += &lines_of(environment, launcher.job_name.as_slice());
        token += &lines_of(environment, launcher.job_ids);
    }
    token
}

/// Text that is the same for a rank and for the programs that it runs. `None` if no variable tells its launch
/// from another.
pub fn rank_token(environment: &Environment) -> Option<String> {
    // A stray PMI_FD is no launch.
    let has_wire_server =
        environment.is_set("PMI_PORT") || (environment.is_set("PMI_FD") && hydra::is_present(environment));
    if launch_name_in(environment).is_none() && !has_wire_server {
        return None;
    }
    let mut token = job_token(environment) + &launch_token(environment);
    token += &lines_of(environment, &["PMIX_SERVER_URI4", "PMI_FD"]);
    for claim in claims_in(environment) {
        token += &format!("{claim}\n");
    }
    Some(token)
}

fn lines_of(environment: &Environment, names: &[&str]) -> String {
    names.iter().map(|name| environment.variable(name).unwrap_or_default() + "\n").collect()
}

/// The job's `name` with what tells it from other jobs of that name, alike on all its nodes. Only variables of
/// the launcher that gave the name will do: those of an outer one differ between nodes.
pub fn job_identity(environment: &Environment, name: &[u8]) -> Vec<u8> {
    let mut keys: &[&str] = &[];
    if slurm::named_job(environment, name) {
        keys = &slurm::JOB_KEYS;
    } else if open_mpi::is_orte_name(name) {
        keys = &[open_mpi::JOB_KEY];
    }
    let mut identity = name.to_vec();
    for key in keys {
        identity.push(0);
        identity.extend(environment.variable(key).unwrap_or_default().as_bytes());
    }
    identity
}

/// The folders that launchers keep for the job on this node, and remove even when it is killed. Best first.
pub fn job_folders(environment: &Environment) -> Vec<PathBuf> {
    let names = [pmix::JOB_FOLDER, flux::JOB_FOLDER, cray::JOB_FOLDER];
    names.iter().filter_map(|name| environment.variable(name)).map(PathBuf::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_inside_a_step_has_its_own_name_and_token() {
        let step = "SLURM_JOB_ID=7 SLURM_STEP_ID=2";
        let inside = |inner: &str| Environment::with(&format!("{step} {inner}"));
        for (inner, name) in [
            ("SLURM_PROCID=1", "7.2"),
            ("PMI_JOBID=7 PALS_APID=apid", "apid"),
            ("PMI_JOBID=7.2 PMIX_NAMESPACE=prterun@1", "prterun@1"),
            ("PMIX_NAMESPACE=slurm.pmix.7.2 FLUX_JOB_ID=f1", "f1"),
        ] {
            assert_eq!(launch_name_in(&inside(inner)).unwrap(), name);
            assert_eq!(is_same_job(&inside(inner), &inside("")), name == "7.2", "{inner}");
            assert_ne!(rank_token(&inside(inner)), rank_token(&inside("")), "{inner}");
        }
        assert_eq!(rank_token(&Environment::with("PMI_FD=5 PMI_RANK=0")), None);
    }
}
