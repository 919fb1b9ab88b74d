//! The table of launchers.

use std::ffi::OsStr;
use std::path::Path;

use super::{Family, Launcher, by_hand, cray, flux, hydra, jsm, mvapich, open_mpi, pmix, slurm, torchrun};

/// Launchers that usually run inside others come first.
pub const LAUNCHERS: [Launcher; 12] = [
    by_hand::BY_HAND,
    torchrun::TORCHRUN,
    flux::FLUX,
    open_mpi::OPEN_MPI,
    jsm::JSM,
    mvapich::MVAPICH,
    hydra::HYDRA,
    hydra::HYDRA_ON_A_PORT,
    pmix::PMIX,
    cray::PALS,
    cray::ALPS,
    slurm::SLURM,
];

/// Every variable that may hold a process's rank.
pub fn rank_variables() -> impl Iterator<Item = &'static str> {
    LAUNCHERS.iter().map(|launcher| launcher.rank)
}

/// The names by which scripts read a rank's number on its node, and how many ranks that has.
pub fn local_place_variables() -> impl Iterator<Item = (&'static str, &'static str)> {
    let borrowed =
        [&open_mpi::OPEN_MPI, &hydra::HYDRA].map(|launcher| launcher.local_rank.zip(launcher.local_size));
    borrowed.into_iter().flatten().chain([("PMISHIM_LOCAL_RANK", "PMISHIM_LOCAL_SIZE")])
}

/// Whether the variable would lead a PMI-1 or PMI-2 client to a launcher's server.
pub fn is_server_contact(name: &str) -> bool {
    LAUNCHERS.iter().any(|launcher| launcher.contacts.contains(&name))
}

/// The launcher whose ranks a process of this name starts.
pub fn family_of_daemon(name: &str) -> Option<Family> {
    for launcher in &LAUNCHERS {
        if launcher.daemons.iter().any(|beginning| name.starts_with(beginning)) {
            return Some(launcher.family);
        }
    }
    None
}

/// Whether `command` is a launcher, or one of the daemons that a launcher has srun start for it.
pub fn starts_ranks(command: &[impl AsRef<OsStr>]) -> bool {
    let name = command.first().and_then(|program| Path::new(program).file_name()).unwrap_or_default();
    let name = name.to_string_lossy();
    // The last is Intel's, and starts its proxy.
    is_launcher_command(command) || family_of_daemon(&name).is_some() || name == "hydra_bstrap_proxy"
}

/// Whether `command`, a program with its arguments, starts a launcher. Only its words are looked at.
pub fn is_launcher_command(command: &[impl AsRef<OsStr>]) -> bool {
    let Some((program, arguments)) = command.split_first() else { return false };
    let mut words = vec![Path::new(program).file_name().unwrap_or_default()];
    for argument in arguments {
        // Options may come before a subcommand, as in `flux --parent run`.
        if !argument.as_ref().as_encoded_bytes().starts_with(b"-") {
            words.push(argument.as_ref());
        }
    }
    for known in LAUNCHERS.iter().flat_map(|launcher| launcher.commands) {
        let known: Vec<&OsStr> = known.split(' ').map(OsStr::new).collect();
        if words.starts_with(&known) {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launcher_is_known_by_its_words() {
        let is_launcher = |line: &str| is_launcher_command(&line.split_whitespace().collect::<Vec<_>>());
        let names = "srun /usr/bin/mpirun mpirun.openmpi mpiexec mpiexec.hydra mpiexec.mpich orterun prterun prun \
            oshrun jsrun lrun aprun ibrun mpirun_rsh";
        for name in names.split(' ') {
            assert!(is_launcher(&format!("{name} -n 2 ./app")), "{name}");
        }
        for line in ["flux run -n2 app", "bin/flux --parent submit app", "flux mini run app"] {
            assert!(is_launcher(line), "{line}");
        }
        for line in
            ["", "/", "flux", "flux start flux run app", "./app srun", "srun/app", "mpirun.sh", "prune"]
        {
            assert!(!is_launcher(line), "{line}");
        }
    }
}
