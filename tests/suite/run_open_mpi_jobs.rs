//! Open MPI spawns and meets other jobs through the PMIx server of `pmishim run`.

use crate::harness::Launcher::*;
use crate::harness::{Job, Missing, PMISHIM, Placement, Test, compile, flags_of, pkg_config};
use crate::run_open_mpi::{THREE, TWO, job, version_4};

fn jobs_5() -> Result<String, Missing> {
    Ok(compile("mpi_jobs", "mpi_jobs-ompi5", &flags_of("ompi5")?))
}

fn jobs_4() -> Result<String, Missing> {
    Ok(compile("mpi_jobs", "mpi_jobs-ompi4", &pkg_config(&["--cflags", "--libs", "ompi-c"])?))
}

fn family_meets(job: Job, program: &str) -> Test {
    let outcome = job.run(&[PMISHIM, "run", program, "family"])?;
    outcome.exits(0).never("pmishim[");
    outcome
        .prints_times("child: 6 ranks", 6)
        .prints_times("grandchild: 2 ranks", 2)
        .prints_times("program: 5 ranks", 5);
    outcome.prints("program 0 got 'a b' in /").prints("program 1 got '$c' in /usr\n");
    Ok(())
}

tests!(
    fn version_4_spawns_on_several_nodes_through_our_server() {
        family_meets(job(OpenMpi4, THREE).env("PMISHIM_TRACE_DIR", "."), &jobs_4()?)?
    }

    fn version_5_spawns_under_hydra() {
        family_meets(job(Hydra, THREE), &jobs_5()?)?
    }

    fn version_4_spawns_in_a_launch_of_two_programs() {
        let rank = [PMISHIM, "run", &version_4()?, "spawn"];
        let job = job(OpenMpi4, Placement::Blocks(&[1])).launcher_env("OMPI_MCA_pml", "ob1");
        let outcome = job.run(&[&rank[..], &[":", "-n", "1", "--host", "n1"], &rank[..]].concat())?;
        outcome.exits(0).prints("ok 1/2").prints_times("3 in both jobs", 3);
    }

    fn a_child_that_aborts_or_cannot_be_run_ends_its_parent() {
        let program = jobs_5()?;
        let spawning = |command: &str| job(Hydra, TWO).run(&[PMISHIM, "run", &program, "spawn", command]);
        spawning(&program)?.exits(42).says("aborting the job with code 42");
        spawning("/no/such/program")?.exits(127).says("cannot run \"/no/such/program\"");
    }

    fn a_bare_name_is_found_in_the_working_folder() {
        let program = jobs_5()?;
        let driver = ["sh", "-c", "ln -s \"$0\" worker && exec \"$@\"", &program];
        job(Hydra, TWO)
            .run_inside(&driver, &[PMISHIM, "run", &program, "spawn", "worker"])?
            .exits(42)
            .says("with code 42");
    }

    fn a_launcher_that_cannot_spawn_is_named_as_the_cause() {
        let program = jobs_5()?;
        let outcome = job(SlurmPmix, TWO).run(&[PMISHIM, "run", &program, "spawn", &program])?;
        outcome
            .fails()
            .says("PMIx_Spawn failed: spawning is not supported here")
            .says("srun --mpi=pmi2 can spawn");
    }

    fn two_jobs_that_connect_to_one_port_at_once_are_both_served() {
        let driver = r#""$@" accept 2 & first=$!; "$@" connect & "$@" connect && wait $! && wait $first"#;
        let job = job(Hydra, TWO).env("PMISHIM_SHARED_DIR", ".");
        let outcome = job.run_inside(&["sh", "-c", driver, "sh"], &[PMISHIM, "run", &jobs_5()?])?;
        outcome.exits(0).prints_times("accept: 4 ranks", 4).prints_times("connect: 4 ranks", 4);
    }
);
