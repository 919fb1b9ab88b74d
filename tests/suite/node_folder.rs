//! The folder that a node's ranks share, and the node attributes that go through it.

use crate::harness::Launcher::{self, *};
use crate::harness::{Job, LIBRARY, Missing, Outcome, PMISHIM, Placement, Test, client, root};
use crate::vendor::with_libpmi_stand_in;

const FIND_FOLDER: &str = "find /dev/shm \"$TMPDIR\" -name 'pmishim-node-*' 2>/dev/null | grep -q .";

/// Runs `command` on each rank, which then waits until no folder is left: other ranks may finalize later.
/// A folder that stays ends in the time limit.
fn run_and_leave_no_folder(job: &Job, command: &[&str]) -> Result<Outcome, Missing> {
    let script = format!("\"$@\" && while {FIND_FOLDER}; do sleep 0.05; done");
    job.clone().time_limit(30).run(&[&["sh", "-c", &script, "sh"], command].concat())
}

fn three_rounds_stay_apart(job: &Job, command: &[&str]) -> Test {
    let outcome = run_and_leave_no_folder(&job.clone().env("PMISHIM_TIMEOUT", "10"), command)?;
    outcome.exits(0).is_quiet();
    for round in 1..=3 {
        outcome.prints_times(&format!("round {round} is done"), outcome.size as usize);
    }
    Ok(())
}

fn five_ranks(launcher: Launcher) -> Job {
    launcher.with(Placement::UNEVEN)
}

const THREE_PROGRAMS: &str = "\"$0\" 1 && \"$0\" 2 && \"$0\" 3";

/// Starts a script that has a /dev/shm and a /tmp of its own. The client and the library may be under the
/// real /tmp, so it copies them first. Its `job` runs two ranks, and prints where their folder is.
const PRIVATE_PLACES: &str = r#"
    set -e
    mount -t tmpfs tmpfs /run
    cp "$0" /run/client; cp "$1" /run/library.so; cp "$PMISHIM_LIBPMI_LIBRARY" /run/vendor.so
    export TEST_LIBRARY=/run/library.so PMISHIM_LIBPMI_LIBRARY=/run/vendor.so PMISHIM_TIMEOUT=10
    export TEST_BEFORE_FINALIZE='find /dev/shm /tmp -mindepth 2 -path "*/pmishim-node-*" -size +0 | cut -d/ -f2'
    mount -t tmpfs tmpfs /tmp
    mount -t tmpfs -o size=2m,nr_inodes=64 tmpfs /dev/shm
    job() { STANDIN_RANK=1 /run/client 1 & STANDIN_RANK=0 /run/client 1; wait $!; }
    usual_folder() { TEST_BEFORE_FINALIZE='ls -d /dev/shm/pmishim-node-*' job | grep ^/dev/shm; }
"#;

/// After `spoil` has made /dev/shm useless, the ranks must meet in /tmp and clean up there.
fn falls_back_to_tmp(spoil: &str) -> Test {
    root()?;
    let script = format!(
        "{PRIVATE_PLACES}\n{spoil}\njob\nfind /tmp /run/bait -mindepth 1 2>/dev/null | sed 's/^/left: /'"
    );
    let command = ["unshare", "--mount", "sh", "-c", &script, &client("attributes"), LIBRARY];
    let outcome = with_libpmi_stand_in().run(&command)?;
    outcome.exits(0).prints_times("round 1 is done", 2).prints("tmp\n").never("left: ");
    Ok(())
}

tests!(
    fn a_finished_job_leaves_no_folder() {
        let conformance = client("conformance");
        for launcher in [OpenMpi5, Hydra] {
            let job = launcher.with(Placement::ONE_NODE);
            // While a job runs, the search does find the folder.
            let searching = job.clone().env("TEST_BEFORE_FINALIZE", FIND_FOLDER);
            searching.run(&[&client("attributes"), "1"])?.exits(0).prints_times("round 1 is done", 4);
            run_and_leave_no_folder(&job, &[&conformance, "2"])?.all_ok();
            run_and_leave_no_folder(&job, &[PMISHIM, "run", &conformance, "2"])?.all_ok();
        }
    }

    fn each_program_under_one_run_has_its_own_attributes() {
        let command = [PMISHIM, "run", "--", "sh", "-c", THREE_PROGRAMS, &client("attributes")];
        for launcher in [OpenMpi4, Hydra] {
            three_rounds_stay_apart(&five_ranks(launcher), &command)?;
        }
        three_rounds_stay_apart(&five_ranks(SlurmPmix).env("TEST_KEYS", "1"), &command)?;
    }

    fn each_program_of_one_task_has_its_own_attributes() {
        let command = ["sh", "-c", THREE_PROGRAMS, &client("attributes")];
        three_rounds_stay_apart(&SlurmLibpmi.with(Placement::ONE_NODE), &command)?;
        three_rounds_stay_apart(&five_ranks(SlurmLibpmi), &command)?;
    }

    fn each_init_of_one_process_has_its_own_attributes() {
        let attributes = client("attributes");
        three_rounds_stay_apart(&SlurmLibpmi.with(Placement::ONE_NODE), &[&attributes, "1", "2", "3"])?;
        three_rounds_stay_apart(&five_ranks(OpenMpi5), &[PMISHIM, "run", &attributes, "1", "2", "3"])?;
    }

    fn a_read_only_place_is_passed_over() {
        falls_back_to_tmp("mount -o remount,ro /dev/shm")?
    }

    fn tmpdir_serves_when_no_other_place_can_be_written() {
        root()?;
        let script = format!(
            r#"exec 3<"$2"
            {PRIVATE_PLACES}
            cat <&3 >/run/pmishim; chmod +x /run/pmishim; mkdir /run/own
            mount -o remount,ro /dev/shm; mount -o remount,ro /tmp
            export TEST_BEFORE_FINALIZE='ls $TMPDIR | cut -d- -f2; env -u TMPDIR /run/pmishim status --local'
            export TMPDIR=/run/own
            job; ls /run/own | sed 's/^/left: /'"#
        );
        let command = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c", &script];
        let outcome = with_libpmi_stand_in()
            .run(&[&command[..], &[&client("attributes"), LIBRARY, PMISHIM]].concat())?;
        outcome.exits(0).prints_times("round 1 is done", 2).prints("node\n").prints("rank 0").never("left: ");
    }

    fn attributes_past_the_limit_are_refused_and_the_others_stay() {
        for job in [Job::alone(), Hydra.with(Placement::Blocks(&[2, 1]))] {
            job.run(&[&client("attribute_flood")])?.all_ok().says("pass the limit of 32 MiB");
        }
    }

    fn a_place_without_room_is_passed_over() {
        falls_back_to_tmp("head -c 2097152 /dev/zero >/dev/shm/filler")?
    }

    fn a_place_without_inodes_is_passed_over() {
        falls_back_to_tmp("for i in $(seq 64); do touch /dev/shm/filler.$i 2>/dev/null || break; done")?
    }

    fn a_name_that_another_user_has_taken_is_passed_over() {
        falls_back_to_tmp("name=$(usual_folder); mkdir -m 777 $name; chown 61002 $name")?
    }

    fn a_name_that_is_a_link_is_passed_over() {
        falls_back_to_tmp("name=$(usual_folder); mkdir -m 700 /run/bait; ln -s /run/bait $name")?
    }
);
