//! Ways of using `pmishim run`, and of losing it, that must end in the right result or a message.

use crate::harness::Launcher::*;
use crate::harness::{Job, PMISHIM, Placement, client, on_path};
use crate::mpi::{built_with, built_with_debians};
use crate::run_open_mpi::{THREE, TWO, job};
use crate::run_protocol::RAW_CLIENT;

const PREFIX_ADVICE: &str = "LAUNCHER [OPTIONS] pmishim run -- PROGRAM";

tests!(
    fn a_second_run_works_in_a_job_of_one_task() {
        let script =
            format!("{PMISHIM} run {} && {PMISHIM} run {}", built_with("ompi5")?, built_with("mpich5")?);
        for launcher in [SlurmWire, Hydra, SlurmPmix, SlurmLibpmi, OpenMpi4, OpenMpi5] {
            let outcome = job(launcher, Placement::Blocks(&[1])).run(&["sh", "-c", &script])?;
            outcome.exits(0).prints_times("rank 0 of 1, 1 here, sum 0", 2).never("pmishim");
        }
    }

    fn a_second_run_reads_its_own_peers_values_or_names_the_cure() {
        let script = format!(
            "{PMISHIM} run {0} say first && {PMISHIM} run {0} say second",
            crate::run_pmix::pmix_client()?
        );
        for launcher in [SlurmPmix, SlurmLibpmi] {
            launcher.with(THREE).run(&["sh", "-c", &script])?.exits(0).prints_times("second reads second", 9);
        }
        for launcher in [SlurmWire, Hydra] {
            let outcome = launcher.with(THREE).time_limit(30).run(&["sh", "-c", &script])?;
            outcome.fails().says("put one `pmishim run` round the whole script").never("second reads");
        }
    }

    fn a_barrier_fails_if_a_rank_has_left_without_entering_it() {
        let script = format!(
            r#"{RAW_CLIENT} [ $PMI_RANK = 1 ] || {{ ask cmd=barrier_in; echo "$reply"; }}; ask cmd=finalize"#
        );
        for launcher in [SlurmPmix, SlurmWire] {
            let outcome = launcher.with(THREE).time_limit(30).run(&[
                PMISHIM,
                "run",
                "--serve=pmi",
                "bash",
                "-c",
                &script,
            ])?;
            outcome
                .fails()
                .says("rank 1 ended (exit status: 0) without entering PMI_Barrier #1")
                .never("barrier_out");
        }
    }

    fn an_appnum_that_slurm_does_not_tell_is_unset() {
        let driver = r#"
            printf '%s\n' "0 $PMISHIM run $PROGRAM appnum" "1 $PMISHIM run $PROGRAM appnum" >conf
            for plugin in pmi2 pmix none; do srun -J named --mpi=$plugin -n2 --multi-prog conf; done
            printf '%s\n' "1 other" "0 $PMISHIM run other" >decoy
            srun -J decoy --mpi=pmi2 -n2 $PMISHIM run $PROGRAM appnum
        "#;
        let program =
            crate::harness::compile("mpi_world", "mpi_world-mpich5", &crate::harness::flags_of("mpich5")?);
        let job = SlurmWire.with(TWO).launcher_env("PMISHIM", PMISHIM).launcher_env("PROGRAM", &program);
        let outcome = job.run_inside(&["sh", "-c", driver], &[])?;
        outcome.exits(0).prints_times("rank 0 has appnum -1", 4).prints_times("rank 1 has appnum -1", 4);
    }

    /// Rank 2 is alone on its node. srun itself would let the other ranks wait for ever.
    fn a_killed_wrapper_or_agent_ends_the_job() {
        let kill_agent = "kill -9 $(pgrep --parent $PPID pmishim-agent)";
        for (rank, kill, message) in [
            (1, "kill -9 $PPID", "`pmishim run` of rank 1 was killed"),
            (0, "kill -9 $(pgrep --parent $(ps -o ppid= $PPID) -x pmishim)", "`pmishim run` of rank"),
            (2, "kill -9 $PPID", "`pmishim run` of rank 2 was killed"),
            (2, kill_agent, "this node's agent has died, so nothing serves rank 2"),
        ] {
            let script =
                format!("{RAW_CLIENT} ask cmd=barrier_in; [ $PMI_RANK = {rank} ] && {kill}; sleep 600");
            let outcome = SlurmWire.with(THREE).time_limit(30).run(&[
                PMISHIM,
                "run",
                "--serve=pmi",
                "bash",
                "-c",
                &script,
            ])?;
            outcome.fails().says(message);
        }
    }

    fn a_job_inside_a_step_does_not_end_that_step() {
        let inner = format!("{RAW_CLIENT} ask cmd=barrier_in; [ $PMI_RANK = 1 ] && kill -9 $PPID; sleep 600");
        let script = format!(
            r#"mpiexec.hydra -launcher fork -hosts a,b -n 2 {PMISHIM} run --serve=pmi bash -c "$0"; sleep 1; echo the step lives"#
        );
        let outcome =
            SlurmLibpmi.with(Placement::Blocks(&[1])).time_limit(30).run(&["sh", "-c", &script, &inner])?;
        outcome.exits(0).prints("BAD TERMINATION").prints("the step lives");
    }

    fn a_run_inside_a_run_serves_its_own_program() {
        let script =
            format!("{PMISHIM} run {} && {PMISHIM} run {}", built_with("ompi5")?, built_with("mpich5")?);
        let outcome = job(Hydra, THREE).run(&[PMISHIM, "run", "sh", "-c", &script])?;
        outcome.exits(0).prints_times("rank 1 of 3, 2 here, sum 3", 2).never("pmishim");
    }

    fn a_script_runs_every_mpi_in_turn_under_either_mpirun() {
        let (version_4, version_5, mpich) =
            (built_with_debians("ompi-c")?, built_with("ompi5")?, built_with("mpich5")?);
        for (launcher, programs) in [
            (OpenMpi4, [&version_4, &mpich, &version_5]),
            (OpenMpi5, [&version_5, &version_5, &mpich]),
            (OpenMpi5, [&mpich, &version_4, &version_5]),
        ] {
            let script = programs.map(String::as_str).join(" && ");
            let outcome = job(launcher, THREE).time_limit(60).run(&[PMISHIM, "run", "sh", "-c", &script])?;
            outcome.exits(0).prints_times("rank 1 of 3, 2 here, sum 3", 3).never("pmishim");
        }
    }

    fn a_second_program_of_open_mpi_4_under_its_own_mpirun_is_told_the_cure() {
        let script = format!("{0} && {0}", built_with_debians("ompi-c")?);
        let job = job(OpenMpi4, TWO).time_limit(30);
        job.run(&[PMISHIM, "run", "sh", "-c", &script])?.exits(125).says("the option `--serve pmix`");
        job.run(&[PMISHIM, "run", "--serve=pmix", "sh", "-c", &script])?
            .exits(0)
            .prints_times("rank 1 of 2, 2 here, sum 1", 2);
    }

    fn a_second_program_reads_its_own_peers_values_under_mpirun() {
        let script = format!("{0} say first && {0} say second", crate::run_pmix::pmix_client()?);
        let preemption = crate::harness::shared_library("preempted_daemon", "libpreempted_daemon.so", &[]);
        let job = OpenMpi5.with(THREE).launcher_env("LD_PRELOAD", &preemption).env("LD_PRELOAD", "");
        let outcome = job.time_limit(30).run(&[PMISHIM, "run", "sh", "-c", &script])?;
        outcome.exits(0).prints_times("second reads second", 9);
    }

    fn a_script_cannot_go_on_after_its_program_has_left_the_others_waiting() {
        let script = format!("{0} exit-after:1; {0}", client("late"));
        let job = SlurmWire.with(TWO).env("TEST_SIZE", "2").time_limit(30);
        job.run(&[PMISHIM, "run", "sh", "-c", &script])?
            .fails()
            .says("pmishim[1/2 n1]: aborting the job with code 1: a program has begun after one that ended");
    }

    fn a_long_folder_name_does_not_split_the_node() {
        let script = format!(
            r#"export PMIX_SERVER_TMPDIR=$PWD/{}; mkdir -p $PMIX_SERVER_TMPDIR; exec "$@""#,
            "x".repeat(200)
        );
        let outcome =
            job(Hydra, TWO).run(&["sh", "-c", &script, "sh", PMISHIM, "run", &built_with("ompi5")?])?;
        outcome.exits(0).prints("rank 1 of 2, 2 here");
    }

    fn the_agent_outlives_the_container_of_a_rank_that_has_ended() {
        let script = format!("{RAW_CLIENT} [ $PMI_RANK = 0 ] || sleep 2; ask cmd=finalize; echo \"$reply\"");
        let late = r#"[ $PMI_RANK = 0 ] || sleep 0.3; exec unshare --pid --fork --mount-proc "$@""#;
        let script = format!("sleep 1; {script}");
        let outcome = Hydra.with(TWO).run(&[
            "sh",
            "-c",
            late,
            "sh",
            PMISHIM,
            "run",
            "--serve=pmi",
            "bash",
            "-c",
            &script,
        ])?;
        outcome.exits(0).prints_times("cmd=finalize_ack rc=0", 2).is_quiet();
    }

    fn a_program_that_has_finalized_outlives_its_agent() {
        let script = format!(
            "{} && kill -9 $(pgrep --parent $PPID pmishim-agent) && sleep 1 && echo done",
            client("flux_replay")
        );
        Job::alone()
            .run(&[PMISHIM, "run", "--serve=pmi", "sh", "-c", &script])?
            .exits(0)
            .prints("done")
            .is_quiet();
    }

    fn the_prefix_before_a_launcher_is_refused_with_the_right_command() {
        Job::alone()
            .run(&[PMISHIM, "run", "--", "srun", "-n", "2", "true"])?
            .exits(125)
            .says("\"srun\" is a launcher")
            .says(PREFIX_ADVICE);
        let script =
            format!("{} -launcher fork -n 2 {}", on_path("mpiexec.hydra")?, built_with_debians("ompi-c")?);
        let outcome = job(Hydra, Placement::Blocks(&[1])).run(&[PMISHIM, "run", "sh", "-c", &script])?;
        outcome.exits(125).says("a task of hydra_pmi_proxy is refused").says(PREFIX_ADVICE);
    }

    fn a_ranks_child_cannot_take_its_place() {
        let script = r#"exec 3<>/dev/tcp/${PMI_PORT/://}; echo cmd=init >&3; read -r reply <&3
            sh -c 'exec bash -c "$0" 3<&-' 'echo "the child gets <$(cat </dev/tcp/${PMI_PORT/://})>"'
            echo cmd=finalize >&3; read -r reply <&3; echo "$reply""#;
        let outcome = Hydra
            .with(Placement::Blocks(&[1]))
            .time_limit(15)
            .run(&[PMISHIM, "run", "bash", "-c", script])?;
        outcome.exits(0).prints("the child gets <>\ncmd=finalize_ack").says("another is rank 0 already");
    }

    fn waiting_group_barriers_have_a_limit() {
        let script = format!(
            "{RAW_CLIENT} [ $PMI_RANK = 0 ] && seq -f 'cmd=barrier_in group=0,1:%g' 300 >&$PMI_FD; sleep 600"
        );
        let outcome =
            Hydra.with(THREE).time_limit(30).run(&[PMISHIM, "run", "--serve=pmi", "bash", "-c", &script])?;
        outcome.exits(1).says("256 requests are waiting, which is the limit");
    }
);
