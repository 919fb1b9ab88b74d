//! Faults injected under real launchers, from `tests/c/faults.c`, and what the watchdog says of them.

mod late;

use std::net::TcpListener;

use crate::harness::Launcher::{self, *};
use crate::harness::{Job, Missing, Outcome, PMISHIM, Placement, Test, client, system_library};

fn seven_ranks(launcher: Launcher) -> Job {
    launcher.with(Placement::Blocks(&[3, 2, 2])).env("PMISHIM_STALL", "2s").time_limit(60)
}

/// A job that the ranks' own timeout has to end.
fn timing_out(launcher: Launcher, seconds: &str) -> Job {
    seven_ranks(launcher).env("PMISHIM_TIMEOUT", seconds).launcher_may_hang()
}

fn inject(job: &Job, fault: &str, first: u32, last: u32) -> Result<Outcome, Missing> {
    job.run(&[&client("faults"), fault, &first.to_string(), &last.to_string()])
}

fn names_the_missing(launcher: Launcher) -> Test {
    let job = timing_out(launcher, "4").env("PMISHIM_STALL", "never");
    let cases = [
        ("sleep", 5, 6, "PMI_Barrier #2 (pmix); missing ranks: 5-6 on n3 (the whole node)\n"),
        ("never-init", 0, 0, "PMI_Barrier #1 (pmix); missing ranks: 0 on n1\n"),
        ("finalize", 4, 4, "PMI_Barrier #2 (pmix); missing ranks: 4 on n2\n"),
    ];
    for (fault, first, last, diagnosis) in cases {
        inject(&job, fault, first, last)?
            .fails()
            .says(&format!("timed out after 4 s in {diagnosis}"))
            .says("ending the job")
            .never("barrier gave 0");
    }
    Ok(())
}

tests!(
    fn missing_ranks_are_named_under_open_mpi_4() {
        names_the_missing(OpenMpi4)?
    }
    fn missing_ranks_are_named_under_open_mpi_5() {
        names_the_missing(OpenMpi5)?
    }
    fn missing_ranks_are_named_under_slurm() {
        names_the_missing(SlurmPmix)?
    }

    fn a_rank_that_exits_or_is_killed_never_makes_a_barrier_succeed() {
        for fault in ["exit", "kill"] {
            for launcher in [SlurmPmix, OpenMpi4] {
                inject(&timing_out(launcher, "5"), fault, 1, 1)?
                    .fails()
                    .prints("rank 1 leaves early")
                    .never("barrier gave 0");
            }
            // Behind a wrapper script, mpirun does not see the death and does not end the job.
            let job = timing_out(OpenMpi4, "4");
            let outcome =
                job.run(&["sh", "-c", "\"$@\"; sleep 60", "sh", &client("faults"), fault, "1", "1"])?;
            outcome.fails().says("missing ranks: 1 on n1\n").never("barrier gave 0");
        }
    }

    fn a_stopped_node_is_named() {
        let job = timing_out(OpenMpi5, "4");
        inject(&job, "stop-node", 5, 6)?
            .fails()
            .says("missing ranks: 5-6 on n3 (the whole node)")
            .never("barrier gave 0");
    }

    fn a_barrier_fails_when_the_nodes_daemon_dies() {
        let then_list =
            ["sh", "-c", "\"$@\"; for i in $(seq 100); do ls returned.0.* && break; sleep 0.1; done", "sh"];
        let job = OpenMpi4.with(Placement::Blocks(&[2]));
        job.run_inside(&then_list, &[&client("faults"), "kill-daemon", "1", "1"])?.prints("returned.0.-1");
    }

    fn a_straggler_is_reported_and_the_job_goes_on() {
        for launcher in [OpenMpi4, OpenMpi5, SlurmPmix] {
            let outcome = inject(&seven_ranks(launcher), "late", 3, 3)?;
            outcome
                .all_ok()
                .says("stalled for 2 s in PMI_Barrier #2 (pmix); missing ranks: 3 on n2\n")
                .says("PMI_Barrier #2 (pmix) completed after all");
        }
    }

    fn ranks_that_commit_nothing_are_not_taken_for_missing() {
        for launcher in [OpenMpi4, OpenMpi5, SlurmPmix] {
            let outcome = seven_ranks(launcher).run(&[&client("faults"), "late", "4", "4", "6"])?;
            outcome.all_ok().says("stalled for 2 s in PMI_Barrier #8 (pmix); missing ranks: 4 on n2\n");
        }
        let job = timing_out(SlurmPmix, "4");
        job.run(&[&client("faults"), "exit", "1", "1", "6"])?
            .fails()
            .prints("rank 1 leaves early")
            .never("barrier gave 0");
    }

    fn a_leader_that_dies_with_its_nodes_puts_fails_the_barrier() {
        let job = timing_out(OpenMpi4, "3");
        let unnoticed =
            ["sh", "-c", "\"$@\"; sleep 60", "sh", &client("faults"), "exit-inside", "3", "3", "6"];
        job.run(&unnoticed)?.fails().says("timed out after 3 s in PMI_Barrier #8").never("barrier gave 0");
    }

    fn a_late_rank_is_named_also_in_a_fence_that_does_not_collect() {
        let job = OpenMpi5.with(Placement::UNEVEN).env("PMISHIM_STALL", "2");
        job.run(&[&client("faults"), "late", "4", "4", "19"])?
            .all_ok()
            .says("stalled for 2 s in PMI_Barrier #21 (pmix); missing ranks: 4 on n2\n");
    }

    fn under_pmix_3_missing_ranks_are_named_by_their_own_node() {
        inject(&seven_ranks(OpenMpi402), "late", 4, 4)?
            .all_ok()
            .says("stalled for 2 s in PMI_Barrier #2 (pmix). Some ranks have not reached it")
            .says("missing ranks: 4 on n2\n")
            .never("PMIX ERROR");
        inject(&OpenMpi402.with(Placement::ONE_NODE).env("PMISHIM_STALL", "2s"), "late", 2, 2)?
            .all_ok()
            .says("missing ranks: 2 on n1\n");
    }

    fn a_large_job_says_it_in_a_few_lines() {
        for launcher in [SlurmPmix, Hydra] {
            let outcome =
                inject(&launcher.with(Placement::Blocks(&[16; 4])).env("PMISHIM_STALL", "3"), "late", 0, 0)?;
            let reports = outcome
                .stderr
                .lines()
                .filter(|line| line.contains("stalled for 3 s in PMI_Barrier #2"))
                .count();
            outcome.all_ok().check((1..=8).contains(&reports), "from one to eight reports");
        }
    }

    fn every_back_end_reports_and_times_out() {
        for launcher in [Hydra, SlurmWire, SlurmLibpmi2, Cray] {
            let job = seven_ranks(launcher).env("PMISHIM_TIMEOUT", "4");
            let job = if launcher == Cray { job.option("-K") } else { job };
            let stalled = format!(
                "stalled for 2 s in PMI_Barrier #2 ({}). Some ranks have not reached it",
                launcher.backend()
            );
            inject(&job, "sleep", 2, 2)?
                .fails()
                .says(&stalled)
                .says("timed out after 4 s")
                .never("barrier gave 0");
        }
    }

    fn run_reports_for_its_child() {
        let outcome = seven_ranks(OpenMpi4).run(&[PMISHIM, "run", &client("faults"), "late", "3", "3"])?;
        outcome.all_ok().says("missing ranks: 3 on n2").never("PMI_Barrier #2 (wire)");
    }

    fn a_server_that_accepts_and_never_answers_is_reported() {
        system_library("libpmix.so.2")?;
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, job) = (
            silent.local_addr().unwrap(),
            Job::alone().env("PMISHIM_STALL", "1").env("PMISHIM_TIMEOUT", "2"),
        );
        let wire = job.clone().env("PMI_PORT", &address.to_string()).env("PMI_ID", "0");
        inject(&wire, "none", 0, 0)?
            .exits(124)
            .says("stalled for 1 s in PMI_Init while greeting the PMI server (wire)");
        let pmix = job
            .env("PMIX_NAMESPACE", "job")
            .env("PMIX_RANK", "0")
            .env("PMIX_SERVER_URI4", &format!("job.0;tcp4://{address}"));
        inject(&pmix, "none", 0, 0)?
            .exits(124)
            .says("PMI_Init while PMIx_Init waits for the server (pmix)")
            .says("does not answer");
    }

    fn a_cray_library_that_blocks_is_reported() {
        for (fault, diagnosis) in [
            ("constructor", "libcray.so (cray). Either the file system"),
            ("init", "while Cray's PMI2_Init waits (cray)"),
        ] {
            let job = seven_ranks(Cray).env("STANDIN_FAULT", fault).env("PMISHIM_TIMEOUT", "3").option("-K");
            inject(&job, "none", 0, 0)?.fails().says("stalled for 2 s in PMI_Init").says(diagnosis);
        }
    }

    fn a_wait_for_a_node_attribute_names_it() {
        let job = seven_ranks(Hydra).env("PMISHIM_TIMEOUT", "3");
        inject(&job, "attribute", 4, 4)?
            .fails()
            .says("pmishim[4/7 n2]: stalled for 2 s in PMI2_Info_GetNodeAttr for \"never put\"");
    }

    fn abort_ends_the_job_with_its_code_while_another_thread_is_blocked() {
        for launcher in [SlurmPmix, Hydra, HydraPort] {
            inject(&launcher.with(Placement::UNEVEN), "abort", 3, 3)?
                .exits(42)
                .says("aborting the job with code 42: giving up\\non two lines\n");
        }
        // Here the launcher chooses the status: Slurm's PMI plug-ins kill the step, and mpirun may crash.
        for launcher in [OpenMpi4, OpenMpi5, SlurmWire, SlurmLibpmi, SlurmLibpmi2] {
            inject(&launcher.with(Placement::UNEVEN).launcher_may_hang(), "abort", 3, 3)?
                .fails()
                .says("aborting the job with code 42");
        }
    }

    fn the_watchdog_takes_no_signal_and_survives_dlclose() {
        inject(&Job::alone().env("PMISHIM_STALL", "0.1"), "signals", 0, 0)?.all_ok();
        inject(&Job::alone().env("PMISHIM_STALL", "0.1"), "dlclose", 0, 0)?.exits(0).prints("survived");
    }
);
