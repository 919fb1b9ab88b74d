//! `pmishim run` with little memory, few processes or a small value limit.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::harness::Launcher::*;
use crate::harness::{Job, PMISHIM, Placement, client, on_path, root, scratch};

const ENDLESS_SPAWN: &str = r#"
    argument=$(printf %0100000d 0)
    block="mcmd=spawn\nnprocs=1\nexecname=true\ntotspawns=2\nspawnssofar=1\nargcnt=1\narg1=$argument\nendcmd\n"
    while printf "$block" >&$PMI_FD; do :; done"#;

tests!(
    fn a_spawn_request_without_end_is_refused() {
        // The cap is for the machine's sake, should the refusal ever fail to come.
        let capped = "ulimit -c 0 -v 500000; exec \"$@\"";
        Job::alone()
            .run(&["bash", "-c", capped, "bash", PMISHIM, "run", "--serve=pmi", "bash", "-c", ENDLESS_SPAWN])?
            .exits(125)
            .says("cannot serve the program")
            .says("limit");
    }

    /// Whether a thread's malloc arena fits depends on the addresses drawn, hence many limits and ranks.
    fn little_address_space_is_enough_under_pmix() {
        for launcher in [SlurmPmix, OpenMpi4] {
            for kibibytes in [100_000, 125_000, 150_000] {
                let capped = format!("ulimit -c 0 -v {kibibytes}; exec \"$@\"");
                let job =
                    launcher.with(Placement::Blocks(&[6, 6])).env("PMISHIM_TIMEOUT", "10").time_limit(30);
                job.run(&["bash", "-c", &capped, "bash", PMISHIM, "run", &client("flux_replay")])?.all_ok();
            }
        }
    }

    fn the_smallest_value_limits_work() {
        for (launcher, limit) in [(Hydra, "16"), (Hydra, "48"), (SlurmPmix, "16"), (SlurmPmix, "48")] {
            // This mapping is too long for the limit of 16, and the clique must be right without it.
            let job = launcher.with(Placement::CYCLIC).env("PMISHIM_VALUE_MAX", limit);
            job.run(&[PMISHIM, "run", &client("features"), "clique-and-short-values"])?
                .all_ok()
                .is_quiet()
                .prints_times("clique: 0 3 6", 3)
                .prints_times("clique: 1 4", 2)
                .prints_times("clique: 2 5", 2);
        }
    }

    /// Each higher limit lets it get further, until it succeeds.
    fn a_thread_or_process_that_cannot_start_is_named() {
        root()?;
        on_path("prlimit")?;
        // The limit does not bind root, and another user may be unable to reach the build folder.
        let (_guard, folder) = scratch();
        let copy = format!("{folder}/pmishim");
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        Job::alone().run(&["cp", PMISHIM, &copy])?.exits(0);
        let job = Job::alone().env("HOME", &folder).env("TMPDIR", &folder).time_limit(15);
        for limit in 1..=8 {
            // What an earlier try has left for init to reap would count too.
            let user = 61010 + limit;
            let script = format!(
                "exec setpriv --reuid={user} --regid={user} --clear-groups prlimit --nproc={limit} {copy} run true"
            );
            let outcome = job.run(&["sh", "-c", &script])?;
            if limit > 1 && outcome.status.success() {
                break;
            }
            outcome.check(limit < 8, "success with eight threads and processes");
            outcome.exits(125).says("pmishim[0/1 ").says("]: cannot start");
        }
    }
);
