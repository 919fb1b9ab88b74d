//! Barriers among some ranks and names, through the C interface, from `tests/c/meetings.c`.

use std::process::Command;

use crate::harness::Launcher::{self, *};
use crate::harness::{Job, LIBRARY, PMISHIM, Placement, client, output_of, scratch};

fn two_nodes(launcher: Launcher) -> Job {
    launcher.with(Placement::Blocks(&[2, 2])).time_limit(40)
}

/// Only the user's own folder and the place for names may stay.
fn assert_is_tidy(shared: &str) {
    let left = output_of(Command::new("find").args([shared, "-mindepth", "2", "-not", "-name", "user"]));
    assert_eq!(left, "");
}

tests!(
    fn groups_and_names_need_no_setting_where_the_launcher_has_a_means() {
        for launcher in [OpenMpi4, OpenMpi5, Hydra, Hydra5, SlurmWire, SlurmLibpmi2] {
            two_nodes(launcher).run(&[&client("meetings"), "all"])?.all_ok().is_quiet();
        }
    }

    fn a_spawned_job_has_groups_across_nodes() {
        for launcher in [OpenMpi4, OpenMpi5] {
            let job = launcher
                .with(Placement::Blocks(&[2, 1]))
                .launcher_env("TEST_LIBRARY", LIBRARY)
                .time_limit(40);
            let outcome =
                job.option("-x").option("TEST_LIBRARY").run(&[&client("meetings"), "spawn-groups"])?;
            outcome.exits(0).is_quiet().prints_times("ok 2/3", 2);
        }
    }

    fn outsiders_may_have_exited() {
        for launcher in [OpenMpi5, SlurmWire] {
            two_nodes(launcher).run(&[&client("meetings"), "outsider"])?.all_ok().is_quiet();
        }
    }

    fn one_node_needs_no_setting() {
        let job = SlurmPmix.with(Placement::ONE_NODE).time_limit(40);
        job.run(&[&client("meetings"), "all"])?.all_ok().is_quiet();
    }

    fn the_shared_folder_serves_every_other_launcher() {
        let (_guard, shared) = scratch();
        for launcher in [SlurmPmix, SlurmLibpmi, Cray] {
            let job = two_nodes(launcher).env("PMISHIM_SHARED_DIR", &shared);
            job.run(&[&client("meetings"), "all"])?.all_ok().is_quiet();
            assert_is_tidy(&shared);
        }
    }

    fn ranks_behind_run_meet_bare_ones() {
        let script = format!("[ $((PMI_RANK % 3)) = 0 ] || exec \"$@\"; exec {PMISHIM} run \"$@\"");
        two_nodes(Hydra).run(&["sh", "-c", &script, "sh", &client("meetings"), "all"])?.all_ok().is_quiet();
    }

    fn with_nowhere_to_meet_the_error_names_the_setting() {
        let program = client("meetings");
        for command in [&[&program, "only-local"][..], &[PMISHIM, "run", &program, "only-local"]] {
            let outcome = two_nodes(SlurmPmix).run(command)?;
            outcome.all_ok().says("PMI_Barrier_group failed: a barrier among some ranks of several nodes");
            outcome.says("PMI_Publish_name failed: publishing and looking up names on several nodes");
            outcome.check(outcome.stderr.matches("Set PMISHIM_SHARED_DIR").count() == 2, "two errors");
        }
        two_nodes(SlurmPmix)
            .env("PMISHIM_SHARED_DIR", "/dev/null/x")
            .run(&[&program, "only-local"])?
            .all_ok()
            .says("in PMISHIM_SHARED_DIR: Not a directory");
    }

    fn a_stuck_group_names_its_missing_member() {
        // Asking a PMIx server takes a second.
        for (launcher, stall, late) in [(SlurmWire, "0.6", "1500"), (OpenMpi5, "1", "3500")] {
            let outcome =
                two_nodes(launcher).env("PMISHIM_STALL", stall).run(&[&client("meetings"), "late", late])?;
            let backend = launcher.backend();
            outcome
                .all_ok()
                .says(&format!("in PMI_Barrier_group with tag \"slow\" ({backend}); missing ranks: 3 on"));
        }
    }

    fn separate_jobs_find_each_others_names_in_the_shared_folder() {
        let (_guard, shared) = scratch();
        let program = client("meetings");
        let alone = Job::alone().env("PMISHIM_SHARED_DIR", &shared);
        // The name of a job that was killed does not keep its successor out.
        alone.run(&[&program, "die"])?.exits(0);
        let other_job =
            format!("env -i TEST_LIBRARY={LIBRARY} PMISHIM_SHARED_DIR={shared} {program} look-up");
        let server = two_nodes(Hydra).env("PMISHIM_SHARED_DIR", &shared);
        server.run(&[&program, "serve", "a port", &other_job])?.all_ok().prints("ocean: a port");
        alone.run(&[&program, "look-up"])?.all_ok().prints("ocean: absent");
        assert_is_tidy(&shared);
    }
);
