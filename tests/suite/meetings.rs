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
    fn the_library_has_the_groups_and_names_of_open_mpis_launchers() {
        for launcher in [OpenMpi4, OpenMpi5] {
            two_nodes(launcher).run(&[&client("meetings"), "all"])?.all_ok().is_quiet();
        }
        let job =
            OpenMpi5.with(Placement::Blocks(&[2, 1])).launcher_env("TEST_LIBRARY", LIBRARY).time_limit(40);
        let outcome = job.option("-x").option("TEST_LIBRARY").run(&[&client("meetings"), "spawn-groups"])?;
        outcome.exits(0).is_quiet().prints_times("ok 2/3", 2);
    }

    fn behind_run_groups_and_names_need_no_setting_under_any_launcher() {
        for launcher in [
            OpenMpi4,
            OpenMpi5,
            Hydra,
            Hydra5,
            SlurmWire,
            SlurmPmix,
            SlurmLibpmi,
            SlurmLibpmi2,
            SlurmLinks,
            Cray,
        ] {
            two_nodes(launcher).run(&[PMISHIM, "run", &client("meetings"), "all"])?.all_ok().is_quiet();
        }
    }

    /// Its launcher's own would end before all have arrived.
    fn a_job_that_open_mpi_4_has_spawned_has_groups_across_nodes() {
        let job =
            OpenMpi4.with(Placement::Blocks(&[2, 1])).launcher_env("TEST_LIBRARY", LIBRARY).time_limit(40);
        let outcome = job.option("-x").option("TEST_LIBRARY").run(&[
            PMISHIM,
            "run",
            &client("meetings"),
            "spawn-groups",
        ])?;
        outcome.exits(0).is_quiet().prints_times("ok 2/3", 2);
    }

    fn outsiders_may_have_exited() {
        two_nodes(OpenMpi5).run(&[&client("meetings"), "outsider", "1"])?.all_ok().is_quiet();
        // The first node has the hub.
        for launcher in [SlurmWire, SlurmPmix] {
            let job = launcher.with(Placement::Blocks(&[1, 1, 1, 1])).time_limit(40);
            job.run(&[PMISHIM, "run", &client("meetings"), "outsider", "0"])?.all_ok().is_quiet();
        }
    }

    fn one_node_needs_no_setting() {
        let job = SlurmPmix.with(Placement::ONE_NODE).time_limit(40);
        job.run(&[&client("meetings"), "all"])?.all_ok().is_quiet();
    }

    fn ranks_behind_run_meet_bare_ones() {
        let script = format!("[ $((PMIX_RANK % 3)) = 0 ] || exec \"$@\"; exec {PMISHIM} run \"$@\"");
        two_nodes(OpenMpi4)
            .run(&["sh", "-c", &script, "sh", &client("meetings"), "all"])?
            .all_ok()
            .is_quiet();
    }

    fn the_library_alone_names_run_for_what_its_launcher_lacks() {
        let outcome = two_nodes(SlurmPmix).run(&[&client("meetings"), "only-local"])?;
        outcome.all_ok().says("PMI_Barrier_group failed: a barrier among some ranks of several nodes");
        outcome.says("PMI_Publish_name failed: publishing and looking up names on several nodes");
        outcome.check(outcome.stderr.matches("Put `pmishim run` before").count() == 2, "two errors");
        two_nodes(SlurmPmix)
            .env("PMISHIM_SHARED_DIR", "/dev/null/x")
            .run(&[&client("meetings"), "only-local"])?
            .all_ok()
            .says("in PMISHIM_SHARED_DIR: Not a directory");
    }

    fn a_stuck_group_names_its_missing_member() {
        let program = client("meetings");
        two_nodes(SlurmWire)
            .env("PMISHIM_STALL", "0.6")
            .run(&[PMISHIM, "run", &program, "late", "1500"])?
            .all_ok()
            .says("in PMI_Barrier_group with tag \"slow\" (wire); missing ranks: 3 on n2\n");
        // Asking a PMIx server takes a second.
        two_nodes(OpenMpi5)
            .env("PMISHIM_STALL", "1")
            .run(&[&program, "late", "3500"])?
            .all_ok()
            .says("in PMI_Barrier_group with tag \"slow\" (pmix); missing ranks: 3 on");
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
        let linked = two_nodes(SlurmPmix).env("PMISHIM_SHARED_DIR", &shared);
        linked
            .run(&[PMISHIM, "run", &program, "serve", "another", &other_job])?
            .all_ok()
            .prints("ocean: another");
        alone.run(&[&program, "look-up"])?.all_ok().prints("ocean: absent");
        assert_is_tidy(&shared);
    }
);
