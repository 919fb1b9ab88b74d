//! Every MPI under every launcher, with the prefix and nothing else. `docs/starting.md` has the table.

use crate::harness::Launcher::{self, *};
use crate::harness::{Job, Outcome, PMISHIM, Placement, Test};
use crate::mpi::{built_with, built_with_debians, intel};

/// Its arguments start the ranks. One cluster serves all programs.
const DRIVER: &str = r#"
    for program in $PROGRAMS; do
        "$@" "$program" >ranks || echo "status $?"
        sed "s|^|${program##*/}: |" ranks
    done
"#;

/// These settings only keep ranks from spinning on a small machine, and off networks that it lacks.
pub fn on_a_small_machine(job: Job) -> Job {
    // Open MPI 5's daemons export their own library path.
    intel(job).env("LD_LIBRARY_PATH", "").env("OMPI_MCA_mpi_yield_when_idle", "1")
}

fn all_start(launcher: Launcher, placement: Placement, programs: &[String]) -> Test {
    let job = on_a_small_machine(launcher.with(placement)).launcher_env("PROGRAMS", &programs.join(" "));
    let outcome = job.run_inside(&["sh", "-c", DRIVER, "sh"], &[PMISHIM, "run", "--"])?;
    outcome.exits(0).never("status ").never("pmishim[");
    for program in programs {
        has_the_right_world(&outcome, program.rsplit('/').next().unwrap(), placement);
    }
    Ok(())
}

fn has_the_right_world(outcome: &Outcome, name: &str, placement: Placement) {
    let size = placement.size();
    let mut rank = 0;
    for &count in placement.counts() {
        for _ in 0..count {
            let sum = size * (size - 1) / 2;
            outcome.prints_times(&format!("{name}: rank {rank} of {size}, {count} here, sum {sum}"), 1);
            rank += 1;
        }
    }
}

fn six_libraries_start(launcher: Launcher) -> Test {
    let programs = [
        built_with_debians("ompi-c")?,
        built_with("ompi5")?,
        built_with("mpich5")?,
        built_with("impi")?,
        built_with("mvapich")?,
    ];
    all_start(launcher, Placement::Blocks(&[2, 1]), &programs)?;
    // Across nodes it often hangs in MPI_Finalize, also without us.
    all_start(launcher, Placement::Blocks(&[2]), &[built_with_debians("mpich")?])
}

tests!(
    fn under_open_mpi_4() {
        six_libraries_start(OpenMpi4)?
    }
    fn under_open_mpi_5() {
        six_libraries_start(OpenMpi5)?
    }
    fn under_hydra() {
        six_libraries_start(Hydra)?
    }
    fn under_slurm_with_pmix() {
        six_libraries_start(SlurmPmix)?
    }
    fn under_slurm_with_pmi2() {
        six_libraries_start(SlurmWire)?
    }
    fn under_slurm_with_none() {
        six_libraries_start(SlurmLibpmi)?
    }

    fn open_mpi_5_on_the_cray_stand_in() {
        all_start(Cray, Placement::Blocks(&[2, 1]), &[built_with("ompi5")?])?
    }
);
