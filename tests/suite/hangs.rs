//! Ways in which the end of a call or of a job could wait for ever, from `tests/c/hangs.c`.

use crate::harness::{Job, Launcher, PMISHIM, Placement, Test, client, root};

/// `case` must end with `status` under every setting that gives the library something more to say.
fn ends_despite_full_stderr(job: &Job, case: &str, status: i32) -> Test {
    for trace in ["0", "1"] {
        for stall in ["never", "0.1"] {
            let job = job.clone().env("PMISHIM_TRACE", trace).env("PMISHIM_STALL", stall).time_limit(15);
            job.run(&[&client("hangs"), case])?
                .exits(status)
                .prints("stderr is full")
                .never("the wait returned");
        }
    }
    Ok(())
}

tests!(
    fn abort_does_not_wait_for_stderr() {
        ends_despite_full_stderr(&Job::alone(), "full-stderr-abort", 42)?;
        let job = Launcher::SlurmPmix.with(Placement::Blocks(&[1])).time_limit(15);
        job.run(&[&client("hangs"), "full-stderr-abort"])?.exits(42);
    }

    fn abort_does_not_wait_for_another_threads_message() {
        ends_despite_full_stderr(&Job::alone(), "full-stderr-wait-and-abort", 42)?;
    }

    fn the_timeout_does_not_wait_for_stderr() {
        ends_despite_full_stderr(&Job::alone().env("PMISHIM_TIMEOUT", "0.5"), "full-stderr-wait", 124)?;
    }

    fn run_does_not_wait_for_stderr_to_pass_on_an_abort() {
        let hangs = client("hangs");
        let command = [&hangs, "full-stderr-exec", PMISHIM, "run", &hangs, "full-stderr-abort"];
        Job::alone().time_limit(15).run(&command)?.exits(42).prints_times("stderr is full", 2);
    }

    fn finalize_returns_while_threads_poll() {
        for launcher in [Launcher::None, Launcher::Hydra, Launcher::SlurmPmix] {
            let job = launcher.with(Placement::Blocks(&[2])).exclusive().time_limit(15);
            job.run(&[&client("hangs"), "pollers"])?.all_ok().is_quiet();
        }
    }

    fn without_a_thread_the_timeout_still_ends_a_waiting_rank() {
        root()?;
        let job = Job::alone().env("PMISHIM_TIMEOUT", "0.5").time_limit(15);
        job.run(&[&client("hangs"), "no-thread-wait"])?
            .exits(128 + 9)
            .prints("waiting")
            .says("no thread could be started");
    }

    fn without_a_thread_time_outside_calls_does_not_count() {
        root()?;
        let job = Launcher::Hydra.with(Placement::Blocks(&[2])).env("PMISHIM_TIMEOUT", "2");
        job.run(&[&client("hangs"), "no-thread-compute"])?.all_ok().says("no thread could be started");
    }

    fn a_program_that_never_reads_its_replies_is_reported_and_ended() {
        let job = Job::alone().env("PMISHIM_STALL", "0.5").env("PMISHIM_TIMEOUT", "1.5").time_limit(15);
        job.run(&[PMISHIM, "run", "--serve=pmi", "bash", "-c", "exec yes cmd=get_appnum >&$PMI_FD"])?
            .exits(124)
            .says("stalled for")
            .says("does not read its replies");
    }
);
