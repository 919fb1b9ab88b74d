//! Open MPI through the PMIx server of `pmishim run`.

use crate::harness::Launcher::{self, *};
use crate::harness::{Job, Missing, PMISHIM, Placement, compile, dependency, flags_of, on_path, pkg_config};
use crate::mpi::{built_with, built_with_debians};
use crate::pairs::on_a_small_machine;

pub const TWO: Placement = Placement::Blocks(&[2]);
pub const THREE: Placement = Placement::Blocks(&[2, 1]);

fn version_5() -> Result<String, Missing> {
    Ok(compile("mpi_world", "mpi_world-ompi5", &flags_of("ompi5")?))
}

pub fn version_4() -> Result<String, Missing> {
    Ok(compile("mpi_world", "mpi_world-ompi4", &pkg_config(&["--cflags", "--libs", "ompi-c"])?))
}

pub fn job(launcher: Launcher, placement: Placement) -> Job {
    on_a_small_machine(launcher.with(placement)).env("OMPI_MCA_pml", "ob1")
}

tests!(
    fn shared_memory_alone_carries_a_nodes_messages() {
        for (program, transports) in [(version_5()?, "self,sm"), (version_4()?, "self,vader")] {
            let job = job(Hydra, Placement::ONE_NODE).env("OMPI_MCA_btl", transports);
            job.run(&[PMISHIM, "run", &program, "window"])?.all_ok().never("pmishim");
        }
    }

    fn a_cyclic_layout_has_the_right_neighbours() {
        let outcome = job(SlurmWire, Placement::CYCLIC).run(&[PMISHIM, "run", &version_5()?, "window"])?;
        for rank in 0..7 {
            outcome.all_ok().prints(&format!("rank {rank} is with rank {}\n", rank % 3));
        }
    }

    fn each_program_of_a_launch_has_its_appnum() {
        let ranks = [PMISHIM, "run", &version_5()?, "appnum"];
        let launch =
            [&["mpiexec.hydra", "-launcher", "fork", "-n", "1"], &ranks[..], &[":", "-n", "2"], &ranks[..]];
        on_path("mpiexec.hydra")?;
        let outcome = job(None, TWO).run(&launch.concat())?;
        outcome
            .exits(0)
            .prints("rank 0 has appnum 0")
            .prints("rank 1 has appnum 1")
            .prints("rank 2 has appnum 1");
    }

    fn so_has_each_line_of_slurms_multi_prog() {
        let driver = r#"
            printf '%s\n' "1 $PMISHIM run $PROGRAM appnum" "0,2 $PMISHIM run $PROGRAM appnum" >conf
            srun --mpi=pmi2 -N2 -n3 --multi-prog conf | sed 's/^/by name: /'
            printf '%s\n' '#!/bin/sh' "$PMISHIM run $PROGRAM appnum; exit" >task && chmod +x task
            printf '%s\n' "1 ./task" "0,2 ./task" >conf
            srun --mpi=pmi2 -N2 -n3 --multi-prog conf | sed 's/^/by path: /'
            printf '%s\n' "1 $PMISHIM run $PROGRAM appnum" "* $PMISHIM run --appnum 5 $PROGRAM appnum" >conf
            srun -J other --mpi=pmi2 -N2 -n3 --multi-prog conf | sed 's/^/by flag: /'
            printf '%s\n' "1 $PMISHIM run $PROGRAM appnum one" "0,2 $PMISHIM run $PROGRAM appnum %t" >conf
            printf '%s\n' '#!/bin/sh' "srun --multi-prog conf | sed 's/^/by script: /'" 'touch done' >job
            SLURM_MPI_TYPE=pmi2 sbatch -N2 -n3 -o output job && until [ -e done ]; do sleep 0.1; done
            cat output
        "#;
        let job =
            SlurmWire.with(THREE).launcher_env("PMISHIM", PMISHIM).launcher_env("PROGRAM", &version_5()?);
        let outcome = job.launcher_env("OMPI_MCA_pml", "ob1").run_inside(&["sh", "-c", driver], &[])?;
        for (rank, by_name, by_flag) in [(0, 1, 5), (1, 0, 0), (2, 1, 5)] {
            outcome.prints(&format!("by name: rank {rank} has appnum {by_name}\n"));
            outcome.prints(&format!("by path: rank {rank} has appnum {by_name}\n"));
            outcome.prints(&format!("by flag: rank {rank} has appnum {by_flag}\n"));
            outcome.prints(&format!("by script: rank {rank} has appnum {by_name}\n"));
        }
    }

    fn an_abort_gives_the_launcher_its_code() {
        let outcome = job(Hydra, THREE).run(&[PMISHIM, "run", &built_with("ompi5")?, "abort"])?;
        outcome.exits(42).says("aborting the job with code 42");
    }

    fn sessions_make_communicators_from_groups() {
        for launcher in [OpenMpi5, SlurmWire] {
            job(launcher, THREE).run(&[PMISHIM, "run", &version_5()?, "session"])?.all_ok();
        }
    }

    fn no_setting_of_the_watchdogs_takes_it_from_its_own_mpirun() {
        let script = format!("echo $PMIX_NAMESPACE; exec {} spawn", version_5()?);
        let job = job(OpenMpi5, TWO)
            .env("PMISHIM_TIMEOUT", "60")
            .env("PMISHIM_STALL", "50")
            .env("PMISHIM_PAUSE", "9");
        let outcome = job.run(&[PMISHIM, "run", "sh", "-c", &script])?;
        outcome.all_ok().prints_times("3 in both jobs", 3).prints("prterun-").never("pmishim");
    }

    fn it_is_watched_under_its_own_mpirun() {
        for (launcher, program) in
            [(OpenMpi5, built_with("ompi5")?), (OpenMpi4, built_with_debians("ompi-c")?)]
        {
            let script = format!("mkfifo input$PMI_RANK; [ $PMI_RANK = 1 ] && cat input1; exec {program}");
            let job =
                job(launcher, THREE).env("PMISHIM_STALL", "1.5").env("PMISHIM_TIMEOUT", "3").time_limit(40);
            job.run(&[PMISHIM, "run", "sh", "-c", &script])?
                .exits(124)
                .says("stalled for 1.5 s in MPI_Init; missing ranks: 1 on n1")
                .says("has not called MPI_Init: blocked in openat(")
                .never("rank 0 of");
        }
    }

    fn version_5_leaves_no_file_under_the_mpirun_of_version_4() {
        let script = format!("{PMISHIM} run {}; sleep 1; ls /dev/shm", built_with("ompi5")?);
        job(OpenMpi4, TWO).run(&["sh", "-c", &script])?.exits(0).prints("rank 1 of 2").never("sm_segment");
    }

    fn version_4_spawns_under_its_own_mpirun() {
        job(OpenMpi4, TWO)
            .run(&[PMISHIM, "run", &version_4()?, "spawn"])?
            .all_ok()
            .prints_times("3 in both jobs", 3);
    }

    fn two_runs_in_one_task_start_in_turn_under_slurms_pmix() {
        let script = format!("{PMISHIM} run {0} && {PMISHIM} run {0}", built_with_debians("ompi-c")?);
        job(SlurmPmix, TWO)
            .run(&["sh", "-c", &script])?
            .exits(0)
            .prints_times("rank 0 of 2, 2 here, sum 1", 2);
    }

    fn a_trace_is_had_under_its_own_mpirun_too() {
        let outcome = job(OpenMpi5, THREE).run(&[PMISHIM, "run", "--trace", &built_with("ompi5")?])?;
        outcome.exits(0).prints("rank 2 of 3, 1 here").says("PMIx_Fence(\"collect\") = PMI_SUCCESS");
    }

    fn two_programs_in_one_script_start_in_turn() {
        let script = format!("{0} && {0}", built_with("ompi5")?);
        let outcome = job(SlurmLibpmi, THREE).run(&[PMISHIM, "run", "sh", "-c", &script])?;
        outcome.exits(0).prints_times("rank 0 of 3, 2 here, sum 3", 2);
    }

    fn two_jobs_on_one_node_do_not_meet() {
        // Each job's rank 0 waits inside MPI until the other's is there too.
        let driver = r#"
            "$@" "touch a; until [ -e b ]; do sleep 0.05; done" & first=$!
            "$@" "touch b; until [ -e a ]; do sleep 0.05; done" && wait $first
        "#;
        let job = job(Hydra, TWO).env("OMPI_MCA_btl", "self,sm");
        let outcome =
            job.run_inside(&["sh", "-c", driver, "sh"], &[PMISHIM, "run", &version_5()?, "shell"])?;
        outcome.exits(0).prints_times("ok 0/2", 2).prints_times("ok 1/2", 2);
    }

    fn every_mpi_starts_behind_a_wrapper_that_closes_descriptors() {
        let closer = "import subprocess, sys\nfor program in sys.argv[1:]: subprocess.check_call(program)";
        let programs =
            [built_with_debians("mpich")?, built_with("mpich5")?, built_with("impi")?, built_with("ompi5")?];
        let python = on_path("python3")?;
        let mut command = vec![PMISHIM, "run", &python, "-c", closer];
        command.extend(programs.iter().map(String::as_str));
        job(SlurmPmix, TWO)
            .run(&command)?
            .exits(0)
            .prints_times("rank 1 of 2, 2 here, sum 1", 4)
            .never("pmishim");
    }

    fn without_a_libpmix_only_a_program_that_asks_for_it_fails() {
        let program = built_with("ompi5")?;
        let too_old = dependency("ompi402/lib/openmpi/mca_pmix_pmix3x.so")?;
        for library in ["/nonexistent/libpmix.so", &too_old] {
            let job = job(None, TWO).env("PMISHIM_PMIX_SERVER_LIBRARY", library);
            let outcome = job.run(&[PMISHIM, "run", "--appnum=0", &program])?;
            outcome.exits(125).says("Set PMISHIM_PMIX_SERVER_LIBRARY").says(library).never("rank 0 of");
            job.run(&[PMISHIM, "run", "--appnum=0", &built_with("mpich5")?])?
                .exits(0)
                .prints("rank 0 of 1")
                .is_quiet();
        }
    }
);
