//! `pmishim run` and `pmishim check`.

use std::process::Command;

use crate::harness::Launcher::*;
use crate::harness::{Job, PMISHIM, Placement, client, output_of, scratch, system_library};

fn run_shell(script: &str) -> [&str; 6] {
    [PMISHIM, "run", "--", "sh", "-c", script]
}

tests!(
    fn a_child_conforms_through_the_served_protocol() {
        for (launcher, api) in [(OpenMpi5, "2"), (SlurmPmix, "1"), (Hydra, "2"), (Cray, "2"), (None, "1")] {
            // The child finds the library by the name libpmi.so.
            launcher
                .with(Placement::CYCLIC)
                .run(&[PMISHIM, "run", "env", "-u", "TEST_LIBRARY", &client("conformance"), api])?
                .all_ok()
                .is_quiet();
        }
    }

    fn slurms_own_libpmi_is_replaced_for_a_program_that_links_it() {
        let (_guard, folder) = scratch();
        let source = "#include <stdio.h>\nint PMI_Init(int*), PMI_Get_size(int*), PMI_Finalize(void);\nint \
            main(void) \
            { int n; PMI_Init(&n); PMI_Get_size(&n); printf(\"size %d\\n\", n); return PMI_Finalize(); }";
        std::fs::write(format!("{folder}/a.c"), source).unwrap();
        output_of(Command::new("cc").current_dir(&folder).args(["a.c", &system_library("libpmi.so.0")?]));
        OpenMpi4
            .with(Placement::UNEVEN)
            .run(&[PMISHIM, "run", &format!("{folder}/a.out")])?
            .exits(0)
            .prints("size 5\n")
            .never("size 1");
    }

    fn the_outer_launchers_variables_are_hidden() {
        let outcome = SlurmPmix
            .with(Placement::ONE_NODE)
            .env("PMI_SHARED_SECRET", "1")
            .run(&[PMISHIM, "run", "env"])?;
        outcome
            .exits(0)
            .is_quiet()
            .prints("PMI_SIZE=4\n")
            .prints("I_MPI_PMI_LIBRARY=/")
            .prints("\nPMIX_NAMESPACE=pmishim.")
            .never("slurm.pmix")
            .never("PMI_SHARED_SECRET");
    }

    fn streams_and_statuses_pass_through() {
        let piped = format!("echo in | {PMISHIM} run sh -c 'cat; echo err >&2; exit 7'");
        Job::alone().run(&["sh", "-c", &piped])?.exits(7).prints("in\n").says("err\n");
        Job::alone().run(&run_shell("kill -USR1 $$"))?.exits(128 + 10);
        Job::alone()
            .run(&[PMISHIM, "run", "no such program"])?
            .exits(127)
            .says("cannot run \"no such program\"");
        Job::alone()
            .env("PMI_RANK", "1")
            .env("PMISHIM_BACKEND", "wire")
            .run(&run_shell("echo started"))?
            .exits(125)
            .says("no back end can start")
            .never("started");
        SlurmPmix.with(Placement::UNEVEN).run(&run_shell("exit 3"))?.exits(3).never("pmishim");
    }

    fn signals_reach_the_child_and_it_does_not_outlive_us() {
        Job::alone()
            .run(&run_shell("trap 'exit 9' TERM; kill -TERM $PPID; while :; do sleep 0.1; done"))?
            .exits(9);
        let orphaned =
            format!("{PMISHIM} run sh -c 'echo started; kill -KILL $PPID; sleep 1; echo outlived' | cat");
        Job::alone().run(&["sh", "-c", &orphaned])?.exits(0).prints("started").never("outlived");
    }

    fn a_child_that_dies_mid_bootstrap_ends_the_job() {
        for (fault, status) in [("kill", 137), ("exit", 1)] {
            let outcome = SlurmPmix.with(Placement::UNEVEN).run(&[
                PMISHIM,
                "run",
                &client("faults"),
                fault,
                "4",
                "4",
            ])?;
            outcome.exits(status).says("before PMI_Finalize").never("barrier gave 0");
        }
    }

    fn a_child_that_fails_before_init_ends_the_job_only_if_others_wait() {
        let (_guard, folder) = scratch();
        let script = format!("[ $PMI_RANK = 3 ] && exit 5; exec {}", client("flux_replay"));
        let job = SlurmPmix.with(Placement::UNEVEN);
        job.clone().env("PMISHIM_TRACE_DIR", &folder).run(&run_shell(&script))?.exits(5);
        let report = Job::alone().run(&[PMISHIM, "report", &folder])?;
        report.prints("rank 3 on n2: the program ended with status 5 without calling PMI");
        job.run(&run_shell("[ $PMI_RANK = 3 ] && exit 5; sleep 5; echo done"))?.exits(5).prints("done");
    }

    fn a_child_that_talks_nonsense_is_told_of() {
        Job::alone()
            .run(&[PMISHIM, "run", "--serve=pmi", "bash", "-c", "echo hello >&$PMI_FD; sleep 5"])?
            .exits(125)
            .says("cannot serve the program")
            .says("it sent \"hello\", which is no PMI-1 request");
    }

    fn calls_are_traced_even_under_hydra() {
        let outcome = Hydra.with(Placement::Blocks(&[2])).run(&[
            PMISHIM,
            "run",
            "--trace",
            &crate::mpi::built_with_debians("mpich")?,
        ])?;
        outcome
            .exits(0)
            .prints("rank 1 of 2")
            .says("pmishim[1/2 n1]: PMI_KVS_Put(")
            .says("PMI_Barrier() = PMI_SUCCESS");
    }

    fn check_prints_one_summary() {
        for launcher in [OpenMpi4, SlurmWire, Cray] {
            let outcome = launcher.with(Placement::CYCLIC).run(&[PMISHIM, "check"])?;
            outcome
                .exits(0)
                .is_quiet()
                .prints(&format!("back end: {}", launcher.backend()))
                .prints("ranks per node: 3 on n1; 2 each on n2, n3\n");
            assert_eq!(outcome.stdout.matches("pmishim check: ok, 7 ranks on 3 nodes\n").count(), 1);
        }
    }

    fn check_names_the_slowest_node() {
        let slow_n2 = ["sh", "-c", "[ $(hostname) = n2 ] && sleep 2; exec \"$0\" check --json", PMISHIM];
        let summary = OpenMpi5.with(Placement::UNEVEN).run(&slow_n2)?.exits(0).json();
        assert_eq!(
            (&summary["ok"], &summary["slowest_node"]["host"], &summary["nodes"][1]["ranks"]),
            (&true.into(), &"n2".into(), &"3-4".into())
        );
        assert!(
            summary["library"].as_str().unwrap().contains("libpmix")
                && summary["phases"]["barrier"]["max_us"].is_u64()
        );
    }

    fn check_fails_when_the_job_cannot_start() {
        OpenMpi4
            .with(Placement::ONE_NODE)
            .env("PMISHIM_BACKEND", "wire")
            .run(&[PMISHIM, "check"])?
            .exits(1)
            .says("no back end can start");
    }
);
