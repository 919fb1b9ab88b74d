//! Under PMIx, a job of one node exchanges through its folder, and any node shares one copy of large data.

use crate::harness::Launcher::*;
use crate::harness::{Placement, client};

tests!(
    fn values_stay_right_through_more_shared_copies_than_are_kept() {
        OpenMpi5.with(Placement::ONE_NODE).run(&[&client("rounds"), "80"])?.all_ok().is_quiet();
        OpenMpi4.with(Placement::UNEVEN).run(&[&client("rounds"), "8"])?.all_ok().is_quiet();
    }

    fn a_folder_that_fills_up_leaves_the_exchange_to_the_launcher() {
        // No file of the job's may pass 512 KiB.
        let command = ["sh", "-c", "ulimit -f 1024; exec \"$0\" 12", &client("rounds")];
        OpenMpi5.with(Placement::ONE_NODE).run(&command)?.all_ok().is_quiet();
    }

    fn a_rank_that_is_killed_or_stopped_at_any_point_gives_no_wrong_value() {
        let driver = r#"
            for seed in $(seq $SEEDS); do
                "$@" $seed >ranks 2>&1 && echo "seed $seed: success"
                grep -qE 'PMISHIM_TIMEOUT|Killed' ranks && echo "it ended with a cause"
                cat ranks >&2
            done
        "#;
        for (launcher, seeds) in [(SlurmPmix, 6), (SlurmWire, 2)] {
            let job = launcher.with(Placement::ONE_NODE).env("PMISHIM_TIMEOUT", "1.5");
            let job = job.launcher_env("SEEDS", &seeds.to_string());
            let outcome = job.run_inside(&["sh", "-c", driver, "sh"], &[&client("rounds"), "1000000"])?;
            outcome.prints_times("it ended with a cause", seeds).never("success").never("FAILED");
        }
    }
);
