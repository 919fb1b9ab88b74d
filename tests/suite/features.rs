//! The calls that only some launchers can serve, from `tests/c/features.c`.

use crate::harness::Launcher::{self, *};
use crate::harness::{Job, Missing, Outcome, PMISHIM, Placement, client};

fn feature(launcher: Launcher, name: &str) -> Result<Outcome, Missing> {
    launcher.with(Placement::Blocks(&[2, 2])).run(&[&client("features"), name])
}

tests!(
    fn names_are_published_looked_up_and_withdrawn() {
        for launcher in [None, OpenMpi4, OpenMpi5, Hydra, SlurmWire] {
            feature(launcher, "names")?.all_ok();
        }
    }

    fn a_spawned_job_knows_it_and_finds_its_preput_keys() {
        for launcher in [OpenMpi4, OpenMpi5, Hydra] {
            // A spawned job gets the launcher's environment.
            let job =
                launcher.with(Placement::Blocks(&[2])).launcher_env("TEST_LIBRARY", crate::harness::LIBRARY);
            let job = if launcher == Hydra { job } else { job.option("-x").option("TEST_LIBRARY") };
            job.run(&[&client("features"), "spawn"])?.all_ok().prints("ok 0/3").prints("ok 2/3");
            job.run(&[PMISHIM, "run", &client("features"), "spawn"])?
                .all_ok()
                .prints("ok 0/3")
                .prints("ok 2/3");
        }
    }

    fn what_a_launcher_cannot_do_fails_and_says_so() {
        for (launcher, name) in [
            (None, "no-spawn"),
            (SlurmPmix, "no-spawn"),
            (SlurmPmix, "no-names"),
            (SlurmLibpmi, "no-spawn"),
            (Cray, "no-names"),
        ] {
            feature(launcher, name)?.all_ok().says("not supported");
        }
        feature(SlurmPmix, "no-groups")?.all_ok().is_quiet();
        feature(Hydra, "iterate")?.fails().says("this launcher cannot list them");
    }

    fn groups_have_barriers_under_open_mpi() {
        for launcher in [OpenMpi4, OpenMpi5] {
            launcher
                .with(Placement::Cyclic(&[3, 3]))
                .run(&[&client("features"), "groups"])?
                .all_ok()
                .is_quiet();
        }
    }

    fn the_jobs_keys_can_be_listed() {
        for launcher in [None, OpenMpi5, SlurmLibpmi, Cray] {
            feature(launcher, "iterate")?.all_ok().is_quiet();
        }
    }

    fn the_helpers_leave_the_arguments_alone() {
        feature(None, "helpers")?.all_ok();
    }

    fn a_rank_can_put_more_than_one_pmix_object_holds() {
        for launcher in [OpenMpi4, OpenMpi5, SlurmPmix] {
            feature(launcher, "big")?.all_ok().is_quiet();
        }
    }

    fn keys_outlive_the_ranks_that_put_them() {
        for launcher in [OpenMpi4, OpenMpi5, OpenMpi402, SlurmPmix] {
            feature(launcher, "late-reader")?.all_ok().is_quiet();
        }
    }

    fn init_works_again_after_finalize() {
        for launcher in [None, SlurmLibpmi] {
            feature(launcher, "init-again")?.all_ok();
        }
    }

    fn under_pmix_a_new_init_is_refused_and_run_allows_it() {
        for launcher in [OpenMpi4, OpenMpi5, SlurmPmix] {
            let job = launcher.with(Placement::UNEVEN).time_limit(30);
            job.clone()
                .launcher_may_hang()
                .run(&[&client("features"), "init-again"])?
                .fails()
                .says("Start it through `pmishim run`");
            job.run(&[PMISHIM, "run", &client("features"), "init-again"])?.all_ok();
        }
    }

    fn a_full_store_is_refused_clearly_also_under_a_memory_cap() {
        feature(None, "fill")?.all_ok().says("pass the limit of 128 MiB");
        let capped = ["sh", "-c", "ulimit -v 150000; exec \"$0\" fill", &client("features")];
        Job::alone().run(&capped)?.all_ok().says("out of memory for keys and values");
    }
);
