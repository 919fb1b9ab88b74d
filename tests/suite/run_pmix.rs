//! The PMIx server of `pmishim run`, with a client that speaks nothing else.

use crate::harness::Launcher::{self, *};
use crate::harness::{
    Job, Missing, Outcome, PMISHIM, Placement, Test, compile, dependency, on_path, pkg_config, root, scratch,
    words,
};
use crate::mpi::{built_with, built_with_debians};

const THREE: Placement = Placement::Blocks(&[2, 1]);

/// Runs its arguments, and prints what the nodes still have of ours when they have had time to clean up.
const LEFTOVERS: &str = r#"
    "$@"; status=$?
    look() {
        pgrep -l pmishim-server --runstates R,S,D,T
        for daemon in $(pgrep -x slurmd); do ls /proc/$daemon/root/dev/shm; done | grep -E 'pmix|segment'
    }
    for try in $(seq $TRIES); do look | grep -q . || break; sleep 0.1; done
    look | sed 's/^/left: /'
    exit $status
"#;

fn pmix_client() -> Result<String, Missing> {
    let mut flags = pkg_config(&["--cflags", "--libs", "pmix"])?;
    flags.extend(words("-Wno-unused-parameter"));
    Ok(compile("pmix_client", "pmix_client", &flags))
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
        let (_guard, folder) = scratch();
        run(&SlurmPmix.with(Placement::UNEVEN).env("PMISHIM_SHARED_DIR", &folder), &["halves"])?
            .all_ok()
            .is_quiet();
    }

    fn names_go_to_the_launcher() {
        run(&SlurmWire.with(THREE), &["names"])?.all_ok();
    }

    fn one_rank_alone_may_be_a_client() {
        let script = "if [ $PMIX_RANK = 0 ]; then $(printenv HIDDEN) alone; fi";
        let outcome = Hydra
            .with(THREE)
            .env("HIDDEN", &pmix_client()?)
            .time_limit(30)
            .run(&[PMISHIM, "run", "sh", "-c", script])?;
        outcome.exits(0).prints("ok 0/3").is_quiet();
    }

    fn one_rank_may_connect_more_often_than_the_others() {
        let script =
            format!("[ $PMIX_RANK = 0 ] && {} alone; {}", pmix_client()?, built_with_debians("ompi-c")?);
        let outcome = Hydra.with(THREE).time_limit(40).run(&[PMISHIM, "run", "sh", "-c", &script])?;
        outcome.exits(0).prints("rank 0 of 3, 2 here");
    }

    fn a_finished_job_leaves_nothing() {
        let is_there = "pgrep pmishim-server && ls /dev/shm | grep pmix";
        run_and_leave_nothing(Hydra.with(THREE), "0", &["shell", is_there])?.all_ok().is_quiet();
    }

    fn a_rank_that_is_killed_before_init_ends_the_job() {
        ends_the_job("start", "kill", "the program ended (signal: 9")?
    }
    fn a_rank_that_exits_before_init_ends_the_job() {
        ends_the_job("start", "exit", "the program ended (exit status: 3")?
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
        ends_the_job("init", "wrapper", "rank 1 was killed before PMIx_Finalize")?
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
        let job = job.env("PMISHIM_STALL", "1").env("PMISHIM_TIMEOUT", "5").env("HIDDEN", &pmix_client()?);
        let outcome =
            job.run(&[PMISHIM, "run", "sh", "-c", "exec \"$(printenv HIDDEN)\" fault start hang"])?;
        outcome.fails().says("missing ranks: 1 on n1").says("PMISHIM_TIMEOUT");
        Job::alone().run(&[PMISHIM, "report", &traces])?.prints("PMIx_Init").prints("rank 1");
    }

    fn ranks_that_cannot_share_a_server_are_told_so() {
        let script = "mount -t tmpfs none /dev/shm && exec \"$@\"";
        let command = ["unshare", "--mount", "sh", "-c", script, "sh", PMISHIM, "run", &built_with("ompi5")?];
        let job = Hydra.with(Placement::Blocks(&[2])).time_limit(40);
        job.run(&command)?.exits(125).says("do not use its PMIx server");
    }

    fn another_user_cannot_connect() {
        root()?;
        let (_guard, folder) = scratch();
        // In its own user namespace it is root, and says so to the server. The kernel knows better.
        let script = format!(
            "chmod 755 {folder}; cp {} {folder}/client
            timeout 2 {} --reuid 61003 --regid 61003 --clear-groups unshare --map-root-user {folder}/client alone
            echo \"the other user: status $?\"
            {folder}/client alone | sed 's/^/the owner: /'",
            pmix_client()?,
            on_path("setpriv")?
        );
        let outcome = Job::alone().run(&[PMISHIM, "run", "--serve", "pmix", "sh", "-c", &script])?;
        // When libpmix's client is cut off, it either fails or waits.
        let is_refused = outcome.stdout.contains("init gave -") || outcome.stdout.contains("status 124");
        outcome.check(is_refused, "a refusal").prints("the owner: ok 0/1").prints_times("ok 0/1", 0);
    }
);
