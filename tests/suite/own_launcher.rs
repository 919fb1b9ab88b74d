//! An MPI's own launcher sets the standard: behind `pmishim run` a program must learn the same under any other.

use std::collections::BTreeSet;

use crate::harness::Launcher::{self, *};
use crate::harness::{Job, Missing, Outcome, PMISHIM, Placement, Test, compile, flags_of, pkg_config};
use crate::run_open_mpi::{THREE, TWO};

/// Topics of `tests/c/start_report.c` that may differ, each with the reason.
const ALLOWED_DIFFERENCES: [(&str, &str); 2] = [
    ("universe", "it is the room that the launcher has for spawning"),
    (
        "info command",
        "a launcher names the first word of its command, which here is `env`, and an MPI its own file",
    ),
];
/// The same under Slurm.
const SLURMS_DIFFERENCES: [(&str, &str); 1] =
    [("appnum", "Slurm does not tell a task its line of --multi-prog")];

/// Gives the launcher a line of input, and replaces OLD by NEW in its command.
const DRIVER: [&str; 4] = ["bash", "-c", r#"echo typed | "${@/#$OLD/$NEW}""#, "bash"];
/// Binds each rank of a node to one processor, as a launcher would.
const BIND: &str =
    r#"exec taskset -c "${OMPI_COMM_WORLD_LOCAL_RANK:-${MPI_LOCALRANKID:-$SLURM_LOCALID}}" "$@""#;

/// The program, and its own launcher.
fn mpi(name: &str) -> Result<(String, Launcher), Missing> {
    let (mut flags, launcher) = match name {
        "ompi4" => (pkg_config(&["--cflags", "--libs", "ompi-c"])?, OpenMpi4),
        "ompi5" => (flags_of(name)?.to_vec(), OpenMpi5),
        _ => (flags_of(name)?.to_vec(), Hydra5),
    };
    flags.push("-Wno-deprecated-declarations".to_owned());
    Ok((compile("start_report", &format!("start_report-{name}"), &flags), launcher))
}

fn job(launcher: Launcher, placement: Placement) -> Job {
    // Open MPI 5's daemons export their own library path.
    launcher.with(placement).env("LD_LIBRARY_PATH", "").env("OMPI_MCA_pml", "ob1")
}

fn findings(outcome: &Outcome, launcher: Launcher) -> BTreeSet<&str> {
    let mut allowed = ALLOWED_DIFFERENCES.to_vec();
    if matches!(launcher, SlurmWire | SlurmPmix | SlurmLibpmi) {
        allowed.extend(SLURMS_DIFFERENCES);
    }
    let is_allowed = |line: &str| allowed.iter().any(|(topic, _)| line.contains(&format!(" {topic}: ")));
    outcome.exits(3).prints("0 input: typed").never("pmishim[");
    outcome.stdout.lines().filter(|line| line.starts_with(char::is_numeric) && !is_allowed(line)).collect()
}

fn compare(expected: &Outcome, outcome: &Outcome, launcher: Launcher) {
    let (expected, found) = (findings(expected, launcher), findings(outcome, launcher));
    let (lacking, extra): (Vec<_>, Vec<_>) =
        (expected.difference(&found).collect(), found.difference(&expected).collect());
    outcome.check(expected == found, &format!("under {launcher:?} {lacking:#?} in place of {extra:#?}"));
}

fn learns_the_same_on_two_nodes(name: &str, others: &[Launcher]) -> Test {
    let (program, own) = mpi(name)?;
    let expected = job(own, THREE).run_inside(&DRIVER, &[&program])?;
    for &launcher in others {
        compare(&expected, &job(launcher, THREE).run_inside(&DRIVER, &[PMISHIM, "run", &program])?, launcher);
    }
    Ok(())
}

/// With more ranks than processors. mpirun tells only the ranks of its own host, and believes its list's slots.
fn learns_the_same_when_crowded(name: &str, other: Launcher) -> Test {
    let (program, own) = mpi(name)?;
    let count = std::thread::available_parallelism().unwrap().get() as u32;
    let placement = Placement::Blocks(Vec::leak(vec![count + 1]));
    let own_job = job(own, placement)
        .launcher_env("OLD", &format!("n1:{}", count + 1))
        .launcher_env("NEW", &format!("head:{count}"));
    let mut expected = own_job.run_inside(&DRIVER, &[&program])?;
    expected.stdout = expected.stdout.replace("host: head", "host: n1");
    compare(
        expected.prints("0 yields: 1"),
        &job(other, placement).run_inside(&DRIVER, &[PMISHIM, "run", &program])?,
        other,
    );
    Ok(())
}

fn learns_the_same_when_bound(name: &str, other: Launcher) -> Test {
    let (program, own) = mpi(name)?;
    let own_job = match own {
        Hydra5 => job(own, TWO).option("-bind-to").option("hwthread"),
        _ => job(own, TWO).launcher_env("OLD", "none").launcher_env("NEW", "hwthread"),
    };
    let expected = own_job.run_inside(&DRIVER, &[&program])?;
    let command = ["sh", "-c", BIND, "sh", PMISHIM, "run", &program];
    compare(expected.prints("1 processors: 1"), &job(other, TWO).run_inside(&DRIVER, &command)?, other);
    Ok(())
}

fn gives_the_guilty_ranks_status(name: &str, launchers: &[Launcher]) -> Test {
    let (program, _) = mpi(name)?;
    for &launcher in launchers {
        let job = job(launcher, THREE).env("OMPI_MCA_mpi_yield_when_idle", "1").time_limit(30);
        job.run(&[PMISHIM, "run", &program, "abort"])?.exits(42).says("aborting the job with code 42");
        job.run(&[PMISHIM, "run", &program, "die"])?.exits(7).says("the program ended (exit status: 7)");
    }
    Ok(())
}

tests!(
    fn open_mpi_4_on_two_nodes() {
        learns_the_same_on_two_nodes("ompi4", &[OpenMpi5, Hydra, SlurmWire])?
    }
    fn open_mpi_5_on_two_nodes() {
        learns_the_same_on_two_nodes("ompi5", &[OpenMpi4, Hydra, SlurmPmix, SlurmWire, SlurmLibpmi])?
    }
    fn mpich_on_two_nodes() {
        learns_the_same_on_two_nodes("mpich5", &[OpenMpi4, OpenMpi5, SlurmPmix, SlurmWire, SlurmLibpmi])?
    }

    fn crowded_ranks() {
        learns_the_same_when_crowded("ompi4", Hydra)?;
        learns_the_same_when_crowded("ompi5", SlurmWire)?
    }

    fn bound_ranks() {
        learns_the_same_when_bound("ompi4", SlurmWire)?;
        learns_the_same_when_bound("ompi5", Hydra)?;
        learns_the_same_when_bound("mpich5", SlurmPmix)?
    }

    fn open_mpis_guilty_rank() {
        gives_the_guilty_ranks_status("ompi5", &[Hydra, SlurmPmix, SlurmWire, SlurmLibpmi, SlurmLinks])?
    }
    fn mpichs_guilty_rank() {
        gives_the_guilty_ranks_status("mpich5", &[OpenMpi4, OpenMpi5, SlurmWire])?
    }
);
