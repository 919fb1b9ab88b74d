//! The PMIx server of `pmishim run`, with a client that speaks nothing else.

use crate::harness::Launcher::{self, *};
use crate::harness::{
    Job, Missing, Outcome, PMISHIM, Placement, Test, client, compile, dependency, flags_of, on_path,
    pkg_config, scratch, words,
};
use crate::mpi::built_with_debians;

const THREE: Placement = Placement::Blocks(&[2, 1]);

/// Runs its arguments, and prints what the nodes still have of ours when they have had time to clean up.
const LEFTOVERS: &str = r#"
    "$@"; status=$?
    look() {
        for name in server agent; do pgrep -l pmishim-$name --runstates R,S,D,T; done
        for daemon in $(pgrep -x slurmd); do find /proc/$daemon/root/dev/shm; done | grep -E 'scratch.*/|segment'
    }
    for try in $(seq $TRIES); do look | grep -q . || break; sleep 0.1; done
    look | sed 's/^/left: /'
    exit $status
"#;

pub fn pmix_client() -> Result<String, Missing> {
    let mut flags = pkg_config(&["--cflags", "--libs", "pmix"])?;
    flags.extend(words("-Wno-unused-parameter"));
    Ok(compile("pmix_client", "pmix_client", &flags))
}

/// Built with the libpmix of a conda prefix.
pub fn pmix_client_of(prefix: &str) -> Result<String, Missing> {
    let mut flags = pkg_config(&["--cflags", "pmix"])?;
    flags.extend_from_slice(&flags_of(prefix)?[1..3]);
    flags.extend(words("-l:libpmix.so.2 -Wl,--allow-shlib-undefined -Wno-unused-parameter"));
    Ok(compile("pmix_client", &format!("pmix_client-{prefix}"), &flags))
}

fn run(job: &Job, arguments: &[&str]) -> Result<Outcome, Missing> {
    job.run(&[&[PMISHIM, "run", &pmix_client()?], arguments].concat())
}

/// `tries` are tenths of a second.
fn run_and_leave_nothing(job: Job, tries: &str, arguments: &[&str]) -> Result<Outcome, Missing> {
    let command = [PMISHIM, "run", &pmix_client()?];
    let job = job.launcher_env("TRIES", tries);
    let outcome = job.run_inside(&["sh", "-c", LEFTOVERS, "sh"], &[&command, arguments].concat())?;
    outcome.never("left: ");
    Ok(outcome)
}

/// srun itself would let the other ranks wait for ever.
fn ends_the_job(stage: &str, kind: &str, message: &str) -> Test {
    let job = SlurmLibpmi.with(THREE).env("TEST_GUILTY", "1").time_limit(40);
    run_and_leave_nothing(job, "100", &["fault", stage, kind])?.fails().says(message);
    Ok(())
}

fn exchanges_megabytes(launcher: Launcher) -> Test {
    run(&launcher.with(THREE), &["exchange", "2000000"])?.all_ok().is_quiet();
    Ok(())
}

tests!(
    fn megabytes_cross_hydra() {
        exchanges_megabytes(Hydra)?
    }
    fn megabytes_cross_slurms_pmix() {
        exchanges_megabytes(SlurmPmix)?
    }

    fn newer_libraries_serve_an_older_client() {
        for library in ["ompi5/lib/libpmix.so.2", "pmix6/lib/libpmix.so.2"] {
            let job = SlurmWire.with(THREE).env("PMISHIM_PMIX_SERVER_LIBRARY", &dependency(library)?);
            run(&job.env("PMISHIM_LOG", "info"), &["exchange", "100"])?.all_ok().says(&library[..10]);
        }
    }

    fn some_ranks_have_a_fence_of_their_own() {
        run(&SlurmPmix.with(Placement::UNEVEN), &["halves"])?.all_ok().is_quiet();
    }

    fn names_go_to_the_launcher_or_the_links_and_a_lookup_can_wait() {
        for launcher in [SlurmWire, SlurmPmix] {
            run(&launcher.with(THREE), &["names"])?.all_ok().is_quiet();
        }
    }

    fn a_get_waits_for_another_nodes_commit_and_needs_no_fence() {
        for launcher in [Hydra, SlurmPmix] {
            run(&launcher.with(THREE), &["unfenced"])?.all_ok().is_quiet();
        }
    }

    fn one_rank_alone_may_be_a_client() {
        let script = format!(
            "[ $PMI_RANK = 0 ] || exec {PMISHIM} run true; sleep 0.5; {PMISHIM} run {} alone",
            pmix_client()?
        );
        Hydra.with(THREE).time_limit(30).run(&["sh", "-c", &script])?.exits(0).prints("ok 0/3").is_quiet();
    }

    fn one_rank_may_connect_more_often_than_the_others() {
        let script =
            format!("[ $PMIX_RANK = 0 ] && {} alone; {}", pmix_client()?, built_with_debians("ompi-c")?);
        let outcome = Hydra.with(THREE).time_limit(40).run(&[PMISHIM, "run", "sh", "-c", &script])?;
        outcome.exits(0).prints("rank 0 of 3, 2 here");
    }

    fn a_finished_job_leaves_nothing() {
        let is_there = "pgrep pmishim-server && ls /dev/shm | grep scratch";
        run_and_leave_nothing(Hydra.with(THREE), "0", &["shell", is_there])?.all_ok().is_quiet();
    }

    fn a_rank_that_is_killed_before_init_ends_the_job() {
        ends_the_job("start", "kill", "the program ended (signal: 9")?
    }
    fn a_rank_that_exits_before_init_ends_the_job() {
        ends_the_job("start", "exit", "ended (exit status: 3)")?
    }
    fn a_program_that_fails_on_every_rank_ends_no_job() {
        let outcome = run(&SlurmLibpmi.with(THREE), &["usage"])?;
        outcome.exits(2).prints_times("usage", 3).never("aborting");
    }
    fn a_rank_that_exits_before_a_fence_ends_the_job() {
        ends_the_job("init", "exit", "the program ended (exit status: 3")?
    }
    fn a_rank_that_is_killed_after_a_fence_ends_the_job() {
        ends_the_job("fence", "kill", "the program ended (signal: 9")?
    }
    fn a_wrapper_that_is_killed_ends_the_job() {
        ends_the_job("init", "wrapper", "`pmishim run` of rank 1 was killed")?
    }
    fn an_abort_ends_the_job() {
        ends_the_job("init", "abort", "aborting the job with code 42: as asked")?
    }

    fn a_server_that_is_killed_ends_the_job() {
        // The cluster has a process namespace of its own, with this one server in it.
        let job = SlurmLibpmi.with(Placement::Blocks(&[2])).time_limit(40);
        let outcome =
            run_and_leave_nothing(job, "100", &["shell", "kill -9 $(pgrep pmishim-server); sleep 30"])?;
        outcome.fails().says("this node's PMIx server has died");
    }

    fn a_rank_that_never_connects_is_named() {
        let (_guard, traces) = scratch();
        let job = SlurmPmix.with(THREE).env("TEST_GUILTY", "1").env("PMISHIM_TRACE_DIR", &traces);
        let outcome =
            run(&job.env("PMISHIM_STALL", "1").env("PMISHIM_TIMEOUT", "3"), &["fault", "start", "hang"])?;
        outcome.fails().says("missing ranks: 1 on n1").says("PMISHIM_TIMEOUT");
        Job::alone().run(&[PMISHIM, "report", &traces])?.prints("PMIx_Init").prints("rank 1");
    }

    fn a_second_program_reads_its_own_peers_values() {
        let script = format!("{0} say first && {0} say second", pmix_client()?);
        for job in [SlurmWire.with(THREE), SlurmPmix.with(THREE), Hydra.with(Placement::Blocks(&[3]))] {
            job.run(&[PMISHIM, "run", "sh", "-c", &script])?
                .exits(0)
                .prints_times("first reads first", 9)
                .prints_times("second reads second", 9);
        }
    }

    fn a_fence_fails_if_a_rank_leaves_without_entering_it() {
        for library in ["ompi5/lib/libpmix.so.2", "pmix6/lib/libpmix.so.2", ""] {
            let library = if library.is_empty() { String::new() } else { dependency(library)? };
            let job = SlurmWire.with(Placement::Blocks(&[2, 2])).env("PMISHIM_PMIX_SERVER_LIBRARY", &library);
            run(&job.time_limit(30), &["desert"])?
                .fails()
                .says(": rank 1 ")
                .says(" without entering PMIx_Fence")
                .never("no link")
                .never("fence gave 0");
        }
        // libpmix fails a fence within a node by itself.
        run(&SlurmWire.with(Placement::Blocks(&[3])).time_limit(30), &["desert"])?
            .prints("fence gave -")
            .never("fence gave 0");
    }

    fn a_rank_that_starts_late_has_its_own_appnum() {
        let rank = format!("[ $PMI_RANK = 0 ] || sleep 4; exec {PMISHIM} run {} appnum", pmix_client()?);
        let rank = ["sh", "-c", &rank];
        on_path("mpiexec.hydra")?;
        let launch =
            [&["mpiexec.hydra", "-launcher", "fork", "-n", "1"], &rank[..], &[":", "-n", "1"], &rank[..]];
        Job::alone()
            .run(&launch.concat())?
            .exits(0)
            .prints("rank 0 has appnum 0")
            .prints("rank 1 has appnum 1")
            .is_quiet();
    }

    fn a_program_that_never_speaks_pmix_gets_no_server() {
        let look = format!("{} && ps -e -o comm=", client("flux_replay"));
        let outcome = Hydra.with(Placement::Blocks(&[2])).run(&[PMISHIM, "run", "sh", "-c", &look])?;
        outcome.all_ok().prints_times("pmishim-agent", 2).never("pmishim-server");
    }
);
