//! Spawning and connecting through the C interface, mostly from `tests/c/pmi2_spawn.c`.

use crate::harness::Launcher::{self, *};
use crate::harness::{Job, LIBRARY, Outcome, PMISHIM, Placement, client};

/// A spawned job gets the launcher's environment.
fn parent(launcher: Launcher) -> Job {
    let job = launcher.with(Placement::Blocks(&[1])).launcher_env("TEST_LIBRARY", LIBRARY).time_limit(40);
    match launcher {
        OpenMpi4 | OpenMpi5 => job.option("-x").option("TEST_LIBRARY"),
        SlurmWire => job.launcher_env("SLURM_OVERLAP", "1").launcher_env("SLURM_OVERCOMMIT", "1"),
        _ => job,
    }
}

fn have_heard_each_other(outcome: &Outcome) {
    outcome.all_ok().prints("child 0 has heard its parent").prints("child 1 has heard its parent");
}

tests!(
    fn a_job_spawned_through_pmi_2_and_its_parent_read_each_others_keys() {
        for (launcher, layout) in
            [(Hydra, "mpich"), (OpenMpi4, "slurm"), (OpenMpi5, "mpich"), (SlurmWire, "slurm")]
        {
            let job = parent(launcher).env("PMISHIM_PMI2_INFO", layout);
            have_heard_each_other(&job.run(&[PMISHIM, "run", &client("pmi2_spawn"), layout])?);
        }
    }

    fn the_library_alone_spawns_and_names_run_for_connecting() {
        parent(Hydra)
            .run(&[&client("pmi2_spawn"), "plain"])?
            .fails()
            .prints("spawn gave 0")
            .says("PMI2_Job_Connect failed: connecting jobs is not supported here")
            .says("Put `pmishim run` before");
    }

    /// The program passes pointers that cannot be followed.
    fn info_items_are_read_only_if_their_layout_is_declared() {
        have_heard_each_other(&parent(Hydra5).run(&[PMISHIM, "run", &client("pmi2_spawn"), "plain"])?);
        let outcome = Job::alone().run(&[&client("pmi2_spawn"), "undeclared"])?;
        outcome.all_ok().prints("spawn gave -1").says("Set PMISHIM_PMI2_INFO=mpich");
    }

    fn the_path_hint_finds_the_program_and_not_run() {
        let program = client("features");
        parent(OpenMpi4).run(&[&program, "spawn-by-path"])?.exits(0).prints("argument: <found>");
        parent(Hydra).run(&[PMISHIM, "run", &program, "spawn-by-path"])?.exits(0).prints("argument: <found>");
    }

    fn a_launcher_that_cannot_spawn_is_told_from_those_that_can() {
        for launcher in [None, SlurmPmix] {
            let outcome = parent(launcher).run(&[&client("pmi2_spawn"), "plain"])?;
            outcome.all_ok().prints("spawn gave -1").says("Open MPI's mpirun and srun --mpi=pmi2 can spawn");
        }
    }
);
