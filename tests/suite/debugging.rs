//! Real gdb, ltrace, strace and valgrind on the library.

use crate::harness::{Job, Launcher, Placement, ROOT, client, on_path, root};

/// Starts the job, waits for a paused rank, and runs `$ACTION` with its pid in `$pid`.
const WHEN_PAUSED: &str = r#"
    "$@" 2>log & job=$!
    until pid=$(grep -o 'gdb -p [0-9]*' log); do sleep 0.1; done
    pid=${pid##* }
    eval "$ACTION"
    wait $job; status=$?; cat log >&2; exit $status"#;

tests!(
    fn gdb_attaches_to_a_paused_rank_and_its_time_does_not_count() {
        on_path("gdb")?;
        let job =
            Launcher::OpenMpi4.with(Placement::UNEVEN).env("PMISHIM_PAUSE", "3").env("PMISHIM_TIMEOUT", "2");
        let job = job.launcher_env("ACTION", "gdb -nx -batch -p $pid -ex backtrace -ex 'shell sleep 3'");
        let outcome = job.run_inside(&["sh", "-c", WHEN_PAUSED, "sh"], &[&client("flux_replay")])?;
        outcome
            .all_ok()
            .says("pmishim[3/5 n2]: paused on host n2, pid ")
            .prints("PMI_Init")
            .never("timed out");
    }

    fn sigcont_releases_a_paused_rank() {
        let job = Job::alone()
            .env("PMISHIM_PAUSE", "all")
            .launcher_env("ACTION", "sleep 0.5; ! grep resuming log && kill -CONT $pid");
        job.run_inside(&["sh", "-c", WHEN_PAUSED, "sh"], &[&client("flux_replay")])?
            .all_ok()
            .says("resuming");
    }

    fn time_spent_stopped_inside_a_call_does_not_count() {
        let stop_rank_0 = "if [ $PMI_RANK = 0 ]; then (sleep 1.5; kill -STOP $$; sleep 4.5; kill -CONT $$) \
            & export PMISHIM_TIMEOUT=4; fi; exec \"$@\"";
        let job = Launcher::Hydra.with(Placement::Blocks(&[2]));
        job.run(&["sh", "-c", stop_rank_0, "sh", &client("faults"), "late", "1", "1"])?.all_ok().is_quiet();
    }

    fn ltrace_decodes_calls_into_a_dlopened_library() {
        on_path("ltrace")?;
        root()?;
        let wrapper = format!("{ROOT}/ltrace/pmi-ltrace");
        Job::alone()
            .run(&[&wrapper, &client("conformance"), "2"])?
            .all_ok()
            .says("\"host.0\"")
            .says("= PMI2_SUCCESS")
            .says("= PMI2_ERR_INVALID_KEY");
        let outcome = Launcher::OpenMpi4.with(Placement::Blocks(&[2])).run(&[
            &wrapper,
            &client("flux_replay"),
            "old",
        ])?;
        outcome.all_ok().says("\"cmbd.0.uri\", \"tcp://node:4000\"").says("PMI_ERR_INVALID_KEY");
        let prototypes = std::fs::read_to_string(format!("{ROOT}/ltrace/pmi.conf")).unwrap();
        for function in crate::abi::functions() {
            assert!(prototypes.contains(&format!(" {function}(")), "{function}");
        }
    }

    fn repeated_and_absent_gets_make_no_system_call() {
        on_path("strace")?;
        for launcher in [Launcher::OpenMpi4, Launcher::Hydra] {
            let outcome = launcher.with(Placement::Blocks(&[2])).run(&[
                "sh",
                "-c",
                "strace -o calls.$$ \"$0\" gets && flock . cat calls.$$ >&2",
                &client("features"),
            ])?;
            let calls: Vec<&str> = outcome.stderr.lines().collect();
            let mut ranks_without_calls = 0;
            for pair in calls.windows(2) {
                if pair[0].contains("before the gets") && pair[1].contains("after the gets") {
                    ranks_without_calls += 1;
                }
            }
            outcome.all_ok().check(ranks_without_calls == 2, "no call between the marks, on both ranks");
        }
    }

    fn valgrind_finds_no_error_or_leak_of_ours() {
        let valgrind = [
            &on_path("valgrind")?,
            "-q",
            "--error-exitcode=9",
            "--leak-check=full",
            "--errors-for-leak-kinds=definite,indirect,possible",
        ];
        let suppressions = format!("--suppressions={ROOT}/tests/valgrind.supp");
        for (launcher, api) in [
            (Launcher::None, "1"),
            (Launcher::None, "2"),
            (Launcher::Hydra, "1"),
            (Launcher::Cray, "2"),
            (Launcher::OpenMpi4, "2"),
        ] {
            let job = launcher.with(Placement::Blocks(&[2])).time_limit(240);
            job.run(
                &[
                    &valgrind[..],
                    &[
                        "--child-silent-after-fork=yes",
                        "--num-callers=50",
                        &suppressions,
                        &client("conformance"),
                        api,
                    ],
                ]
                .concat(),
            )?
            .all_ok();
        }
    }
);
