//! Under PMIx, no barrier succeeds without a rank that has left, also where a node's ranks share no folder.

use crate::harness::Launcher::{self, *};
use crate::harness::{Job, Missing, Outcome, Placement, SPOIL_FREED_MEMORY, Test, client};

/// Each rank has a folder of its own, as in a container.
const OWN_FOLDER: &str = r#"mount -t tmpfs none "$PMIX_SERVER_TMPDIR""#;
/// No rank can make a folder. The client and the library may be under /tmp, and the current folder
/// stays writable.
const NO_FOLDER: &str = r#"
    mount -t tmpfs -o ro none "$PMIX_SERVER_TMPDIR"; mount -t tmpfs -o ro none /dev/shm
    mount --rbind /tmp /tmp; mount -o remount,bind,ro /tmp; unset TMPDIR
    [ -z "$TEST_PID_FILE" ] || TEST_PID_FILE=rank-pids"#;

/// Runs `tests/c/faults.c`. The launcher sees no rank end before rank 0 has, and so leaves the job alone.
fn run_contained(job: &Job, mounts: &str, fault: &[&str]) -> Result<Outcome, Missing> {
    let hide_end =
        r#""$@"; status=$?; : >ended.$PMIX_RANK; until [ -e ended.0 ]; do sleep 0.1; done; exit $status"#;
    let contained = format!("set -e; {mounts}; exec \"$@\"");
    let command =
        ["sh", "-c", hide_end, "sh", "unshare", "--mount", "sh", "-c", &contained, "sh", &client("faults")];
    job.clone().time_limit(40).run(&[&command[..], fault].concat())
}

fn fails_and_names_rank_1(launcher: Launcher, placement: Placement, mounts: &str, fault: &[&str]) -> Test {
    run_contained(&launcher.with(placement).launcher_may_hang(), mounts, fault)?
        .fails()
        .says("rank 1 left the job without entering this barrier")
        .never("barrier gave 0");
    Ok(())
}

fn every_way_to_leave_is_noticed(launcher: Launcher) -> Test {
    fails_and_names_rank_1(launcher, Placement::ONE_NODE, OWN_FOLDER, &["kill", "1", "1"])?;
    fails_and_names_rank_1(launcher, Placement::ONE_NODE, NO_FOLDER, &["finalize", "1", "1"])?;
    // The other node's rank waits on, until mpirun ends it.
    fails_and_names_rank_1(launcher, Placement::Blocks(&[3, 1]), OWN_FOLDER, &["exit", "1", "1", "6"])
}

tests!(
    fn under_open_mpi_4() {
        every_way_to_leave_is_noticed(OpenMpi4)?
    }
    fn under_open_mpi_5() {
        every_way_to_leave_is_noticed(OpenMpi5)?
    }
    fn under_open_mpi_4_0_2() {
        every_way_to_leave_is_noticed(OpenMpi402)?
    }

    /// Slurm itself ends a step whose rank has gone without finalize.
    fn under_slurm() {
        fails_and_names_rank_1(SlurmPmix, Placement::ONE_NODE, OWN_FOLDER, &["finalize", "1", "1"])?
    }

    /// The others' questions about rank 1 wait in the server, and the job outlasts any time limit on them.
    fn a_node_that_has_finalized_long_ago_can_still_be_read() {
        let job = OpenMpi5.with(Placement::Blocks(&[1, 1])).env("PMISHIM_STALL", "3").time_limit(30);
        job.run(&[&client("faults"), "late-reader", "0", "0"])?.all_ok().is_quiet();
    }

    fn an_old_server_survives_questions_that_it_answers_late() {
        let job = OpenMpi402.with(Placement::ONE_NODE).launcher_env("GLIBC_TUNABLES", SPOIL_FREED_MEMORY);
        for mounts in [OWN_FOLDER, NO_FOLDER] {
            let mounts = format!("{mounts}; [ $PMIX_RANK != 1 ] || sleep 0.5");
            // No rank is at fault, and all wait two seconds before the last barrier.
            run_contained(&job, &mounts, &["exit-inside", "9", "9"])?.all_ok();
        }
    }

    fn a_rank_that_is_only_late_is_waited_for() {
        for (launcher, mounts) in [(SlurmPmix, OWN_FOLDER), (OpenMpi5, NO_FOLDER), (OpenMpi402, OWN_FOLDER)] {
            run_contained(&launcher.with(Placement::UNEVEN), mounts, &["late", "1", "1", "20"])?.all_ok();
        }
    }
);
