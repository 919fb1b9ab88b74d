//! What callers that were written for Slurm's, MPICH's, Flux's or Cray's library rely on. The arguments that
//! every back end accepts are in `tests/c/conformance.c`.

use crate::harness::Launcher::*;
use crate::harness::{Job, LIBRARY, Missing, Outcome, PMISHIM, Placement, client};

fn before_init(variables: &[(&str, &str)]) -> Result<Outcome, Missing> {
    let mut job = Job::alone();
    for (name, value) in variables {
        job = job.env(name, value);
    }
    job.run(&[&client("features"), "before-init"])
}

fn spawn_under_hydra_5(argument: &str) -> Result<Outcome, Missing> {
    // A spawned job gets the launcher's environment.
    let job = Hydra5.with(Placement::Blocks(&[2])).launcher_env("TEST_LIBRARY", LIBRARY);
    job.time_limit(30).run(&[&client("features"), "spawn-with", argument])
}

tests!(
    fn the_limits_are_known_before_init() {
        before_init(&[])?.exits(0).is_quiet().prints("limits: name 256, key 256, value 1024, id 256\n");
        before_init(&[("PMISHIM_VALUE_MAX", "4096")])?.exits(0).prints("value 4096,");
    }

    fn rank_and_size_are_known_before_init_if_the_launchers_agree() {
        let hydra = [("PMI_RANK", "2"), ("PMI_SIZE", "5")];
        let agreeing = [("OMPI_COMM_WORLD_RANK", "2"), ("OMPI_COMM_WORLD_SIZE", "5"), ("PMIX_RANK", "2")];
        let other_rank = [("OMPI_COMM_WORLD_RANK", "1"), ("OMPI_COMM_WORLD_SIZE", "5")];
        let other_size = [("OMPI_COMM_WORLD_RANK", "2"), ("OMPI_COMM_WORLD_SIZE", "6")];
        before_init(&[])?.exits(0).prints("rank 0 of 1\n");
        before_init(&hydra)?.exits(0).prints("rank 2 of 5\n");
        before_init(&[&hydra[..], &agreeing].concat())?.exits(0).prints("rank 2 of 5\n");
        before_init(&[hydra, other_rank].concat())?.exits(0).prints("no rank yet\n");
        before_init(&[hydra, other_size].concat())?.exits(0).prints("no rank yet\n");
        before_init(&[("PMIX_RANK", "2")])?.exits(0).prints("no rank yet\n");
    }

    fn pmi2_abort_exits_with_its_flag() {
        let features = client("features");
        for flag in [7, 1, 0] {
            let abort = [&features, "pmi2-abort", &flag.to_string()];
            Job::alone().run(&abort)?.exits(flag).says("global exit").never("ok ");
            Job::alone()
                .run(&[&[PMISHIM, "run"], &abort[..]].concat())?
                .exits(flag)
                .says("global exit")
                .never("ok ");
        }
        SlurmPmix.with(Placement::UNEVEN).run(&[&features, "pmi2-abort", "7"])?.exits(7).says("global exit");
    }

    fn a_backslash_in_a_spawn_argument_survives_hydra_5() {
        spawn_under_hydra_5(r"a\b\\c\")?
            .all_ok()
            .prints("spawn gave 0\n")
            .prints("argument: <a\\b\\\\c\\>\n");
    }

    fn an_empty_spawn_argument_is_refused_before_hydra_5_ends_the_job() {
        spawn_under_hydra_5("")?.all_ok().prints("spawn gave -1\n").says("cannot carry");
    }

    fn keys_that_mean_something_to_hydra_are_ordinary_keys() {
        for launcher in [Hydra, Hydra5] {
            let job = launcher.with(Placement::UNEVEN).time_limit(30);
            job.run(&[&client("features"), "hydras-keys"])?.all_ok().is_quiet();
        }
    }

    fn allgather_and_bcast_carry_any_bytes_on_every_back_end() {
        let collectives = [&client("features"), "collectives"];
        for launcher in [
            None,
            OpenMpi4,
            OpenMpi5,
            OpenMpi402,
            SlurmPmix,
            SlurmWire,
            SlurmLibpmi,
            SlurmLibpmi2,
            Hydra,
            Hydra5,
            Cray,
            CrayWithoutAllgather,
        ] {
            launcher.with(Placement::CYCLIC).run(&collectives)?.all_ok().is_quiet();
        }
        let small_values = Hydra.with(Placement::Blocks(&[1, 1])).env("PMISHIM_VALUE_MAX", "48");
        small_values.run(&collectives)?.all_ok().is_quiet();
    }
);
