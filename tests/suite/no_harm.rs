//! Jobs that work without the prefix, and so must work with it.

use crate::harness::Launcher::*;
use crate::harness::{Missing, Outcome, PMISHIM, Placement, compile, dependency, flags_of, system_library};
use crate::mpi::{built_with, intel};
use crate::run_open_mpi::{THREE, TWO, job};

fn ulfm_program() -> Result<String, Missing> {
    Ok(compile("ulfm", "ulfm", &flags_of("ompi5")?))
}

/// Behind `run`, with no launcher.
fn on_the_head_node(script: &str) -> Result<Outcome, Missing> {
    Hydra.with(TWO).time_limit(40).run_inside(&[PMISHIM, "run", "sh", "-c", script], &[])
}

tests!(
    fn a_ranks_place_is_kept_and_given_by_every_name() {
        let show = "echo $PMI_LOCAL_RANK $PALS_LOCAL_RANKID ${PALS_APID-hidden} ${PMI_CONTROL_PORT-hidden} \
            $OMPI_COMM_WORLD_LOCAL_RANK/$OMPI_COMM_WORLD_LOCAL_SIZE $MPI_LOCALRANKID/$MPI_LOCALNRANKS \
            $PMISHIM_LOCAL_RANK/$PMISHIM_LOCAL_SIZE";
        for launcher in [OpenMpi5, Hydra, SlurmPmix, SlurmLinks] {
            let job = launcher.with(THREE).env("PMI_LOCAL_RANK", "a").env("PALS_LOCAL_RANKID", "b");
            let outcome = job
                .env("PALS_APID", "c")
                .env("PMI_CONTROL_PORT", "d")
                .run(&[PMISHIM, "run", "sh", "-c", show])?;
            for place in ["0/2", "1/2", "0/1"] {
                outcome
                    .exits(0)
                    .is_quiet()
                    .prints_times(&format!("a b hidden hidden {place} {place} {place}"), 1);
            }
        }
    }

    fn a_variable_that_chooses_a_protocol_does_not_crash_the_job() {
        let libpmix = system_library("libpmix.so.2")?;
        let script = format!(
            "{} && {} && {} && {}",
            built_with("impi")?,
            built_with("mvapich")?,
            built_with("mpich5")?,
            built_with("ompi5")?
        );
        let job = intel(job(SlurmPmix, THREE)).env("I_MPI_PMI", "PMIx").env("I_MPI_PMI_LIBRARY", &libpmix);
        let job = job
            .env("PMI_VERSION", "2")
            .env("MPIR_CVAR_PMI_VERSION", "x")
            .env("OMPI_MCA_pmix", "s2")
            .env("PALS_PMI", "pmix");
        job.run(&[PMISHIM, "run", "sh", "-c", &script])?
            .exits(0)
            .prints_times("rank 2 of 3, 1 here, sum 3", 4);
    }

    fn a_task_of_a_farm_can_fail_in_any_way_and_the_rest_go_on() {
        let task = format!(
            r#"case $SLURM_PROCID in
                0) exec {PMISHIM} run ./absent;;
                1) exec {PMISHIM} run sh -c 'exit 126';;
                2) exec {PMISHIM} run sh -c 'kill -SEGV $$';;
                3) exec {PMISHIM} run sh -c 'kill -KILL $PPID';;
                *) exec {PMISHIM} run sh -c 'sleep 3; echo finished';;
            esac"#
        );
        for launcher in [SlurmWire, SlurmLibpmi] {
            let outcome = launcher.with(Placement::Cyclic(&[3, 3])).run(&["sh", "-c", &task])?;
            outcome.fails().says("cannot run \"./absent\"").prints_times("finished", 2).never("aborting");
        }
    }

    /// Rank 2 is alone on its node, and rank 0 has the root's agent.
    fn ulfm_works_under_any_launcher() {
        for (launcher, dead, survivors) in [
            (SlurmWire, "1", "2 survive, with sum 2"),
            (Hydra, "2", "2 survive, with sum 1"),
            (SlurmPmix, "0", "2 survive, with sum 3"),
            (SlurmLinks, "2", "2 survive, with sum 1"),
        ] {
            let job = job(launcher, THREE).env("PMISHIM_KEEP_GOING", "1").time_limit(40);
            let outcome = job.run(&[PMISHIM, "run", &ulfm_program()?, dead])?;
            outcome
                .fails()
                .prints_times(survivors, 2)
                .says("(SIGKILL)) before PMI_Finalize, and the job goes on");
        }
    }

    fn a_launcher_that_was_told_to_go_on_is_followed() {
        let job = job(OpenMpi5, Placement::Blocks(&[3])).option("--with-ft").option("ulfm").time_limit(40);
        for serve in ["--serve=auto", "--serve=pmix"] {
            let script = format!("exec {} 2", ulfm_program()?);
            job.run(&[PMISHIM, "run", serve, "sh", "-c", &script])?.prints_times("2 survive, with sum 1", 2);
        }
    }

    fn a_lone_program_can_spawn() {
        for mpi in ["ompi5", "mpich5"] {
            let program = compile("mpi_world", &format!("mpi_world-{mpi}"), &flags_of(mpi)?);
            let settings = "MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp PRTE_ALLOW_RUN_AS_ROOT=1 PRTE_ALLOW_RUN_AS_ROOT_CONFIRM=1";
            let path = dependency(&format!("{mpi}/bin"))?;
            on_the_head_node(&format!("PATH={path}:$PATH {settings} {program} spawn"))?
                .exits(0)
                .prints("2 in both jobs");
        }
    }

    fn a_lone_script_can_start_a_launcher() {
        let script = format!("{} -n 2 {}", dependency("mpich5/bin/mpiexec")?, built_with("mpich5")?);
        on_the_head_node(&script)?.exits(0).prints("rank 1 of 2, 2 here").is_quiet();
    }
);
