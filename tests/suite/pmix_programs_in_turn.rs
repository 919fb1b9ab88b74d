//! Under PMIx, each program that a task runs gets its own peers' values, or is refused at once.

use crate::harness::Launcher::{self, *};
use crate::harness::{Job, Missing, Outcome, PMISHIM, Placement, Test, client, dependency};

const CURE: &str = "Put one `pmishim run` round the whole script";
/// Open MPI's daemon may miscount at any finalize, and hangs once its count is down to no ranks.
const TWO_NODES: Placement = Placement::Blocks(&[4, 4]);
const THREE_PROGRAMS: &str = "$0 first && $0 second && $0 third";
/// `contained COMMAND` hides the launcher's folder from the command, with a new one each time.
const CONTAINED: &str = r#"
    contained() { unshare --mount sh -c 'mount -t tmpfs none "$PMIX_SERVER_TMPDIR" && exec "$@"' sh "$@"; }"#;

/// In `script`, `$0` is the client.
fn run_script(job: &Job, script: &str) -> Result<Outcome, Missing> {
    let job = job.clone().time_limit(60);
    job.run(&["sh", "-c", &format!("{CONTAINED}\n{script}"), &client("in_turn")])
}

fn all_three_finish(job: &Job, script: &str) -> Test {
    let outcome = run_script(job, script)?;
    outcome.exits(0).is_quiet();
    for word in ["first", "second", "third"] {
        outcome.prints_times(&format!("{word} is done"), outcome.size as usize);
    }
    Ok(())
}

fn programs_stay_apart(launcher: Launcher) -> Test {
    let job = launcher.with(TWO_NODES);
    all_three_finish(&job, THREE_PROGRAMS)?;
    all_three_finish(&job.clone().env("PMIX_MCA_gds", "hash"), THREE_PROGRAMS)?;
    all_three_finish(&job, &THREE_PROGRAMS.replace("$0", "contained $0"))?;
    all_three_finish(&job, &THREE_PROGRAMS.replace("$0", &format!("{PMISHIM} run $0")))?;
    all_three_finish(&launcher.with(Placement::ONE_NODE), THREE_PROGRAMS)
}

tests!(
    fn under_slurm() {
        programs_stay_apart(SlurmPmix)?;
        all_three_finish(&SlurmPmix.with(Placement::Blocks(&[1, 1])), THREE_PROGRAMS)?;
    }
    fn under_open_mpi_4() {
        programs_stay_apart(OpenMpi4)?
    }
    fn under_open_mpi_5() {
        programs_stay_apart(OpenMpi5)?
    }

    fn with_libpmix_6() {
        let library = dependency("pmix6/lib/libpmix.so.2")?;
        for launcher in [SlurmPmix, OpenMpi5] {
            let job = launcher.with(TWO_NODES).env("PMISHIM_PMIX_LIBRARY", &library);
            all_three_finish(&job, THREE_PROGRAMS)?;
        }
    }

    fn group_barriers_stay_apart() {
        for launcher in [OpenMpi4, OpenMpi5] {
            all_three_finish(
                &launcher.with(TWO_NODES),
                "$0 first groups && $0 second groups && $0 third groups",
            )?;
        }
    }

    fn a_program_without_barriers_may_run_on_some_ranks_only() {
        // In the second script, rank 4 makes its first connection after rank 3 has made its second.
        for late_start in ["", "if [ $PMIX_RANK = 4 ]; then sleep 1; fi"] {
            let script = format!(
                "{late_start}\nif [ $PMIX_RANK = 3 ]; then $0 extra no-barrier; fi; {THREE_PROGRAMS}"
            );
            all_three_finish(&SlurmPmix.with(Placement::UNEVEN), &script)?;
        }
    }

    fn a_job_of_one_task_always_works() {
        for launcher in [SlurmPmix, OpenMpi4, OpenMpi5, OpenMpi402] {
            all_three_finish(&launcher.with(Placement::Blocks(&[1])), THREE_PROGRAMS)?;
        }
        // Slurm itself ends a step whose program does not finalize.
        for launcher in [OpenMpi4, OpenMpi5, OpenMpi402] {
            let script = "$0 first no-finalize && $0 second && $0 third";
            all_three_finish(&launcher.with(Placement::Blocks(&[1])), script)?;
        }
    }

    fn a_pmix_3_server_is_refused_and_the_cure_works() {
        let job = OpenMpi402.with(Placement::UNEVEN);
        run_script(&job, "$0 first && $0 second")?
            .fails()
            .prints("first is done")
            .says("older than version 4")
            .says(CURE)
            .never("second is done");
        all_three_finish(&job, &format!("{PMISHIM} run -- sh -c '{THREE_PROGRAMS}' $0"))?;
    }

    fn a_program_that_follows_one_without_finalize_is_refused() {
        for (launcher, prefix) in [(OpenMpi4, ""), (OpenMpi4, "contained"), (OpenMpi5, "")] {
            let script = format!("{prefix} $0 first no-finalize && {prefix} $0 second");
            run_script(&launcher.with(Placement::Blocks(&[1, 1])), &script)?
                .fails()
                .says("ended without finalize")
                .says(CURE)
                .never("second is done");
        }
    }
);
