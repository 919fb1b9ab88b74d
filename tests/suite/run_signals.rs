//! `pmishim run` is invisible to signals. `tests/c/signals.c` sends and counts them.

use crate::harness::Launcher::{self, *};
use crate::harness::{Job, PMISHIM, Placement, Test, client};

const ONE_RANK: Placement = Placement::Blocks(&[1]);

/// `targets` has a letter for each time that a signal is sent: `w` to the wrapper, `g` to its process group.
fn drive(launcher: Launcher, case: &str, targets: &str) -> Test {
    let job = launcher.with(ONE_RANK).time_limit(60);
    job.run(&[&client("signals"), case, targets, PMISHIM, "run", "--"])?.all_ok().is_quiet();
    Ok(())
}

/// Sends each of `$SIGNALS` to a step of two ranks, and waits until both have reported it.
const SCANCEL: &str = r#"
    await() { until [ "$(grep -c "^$1 " reports)" -ge 2 ]; do kill -0 $job || exit; sleep 0.05; done; }
    : >reports
    "$@" >>reports & job=$!
    await pid
    for signal in $SIGNALS; do scancel --signal=$signal 1.0; await $signal; done
    sleep 0.5; touch done; wait $job; status=$?; cat reports; exit $status"#;

tests!(
    /// If this fails, the other tests here prove nothing.
    fn the_driver_is_content_with_a_program_that_has_no_wrapper() {
        for case in ["every", "values", "stop", "stop-twice"] {
            Job::alone().run(&[&client("signals"), case, "g"])?.all_ok();
        }
    }

    fn every_signal_to_the_wrapper_arrives_once() {
        drive(None, "every", "w")?
    }
    fn every_signal_to_the_group_arrives_once() {
        drive(None, "every", "g")?
    }
    fn every_signal_to_the_group_and_then_to_the_wrapper_arrives_twice() {
        drive(None, "every", "gw")?
    }

    fn the_threads_of_libpmix_take_no_signal() {
        drive(OpenMpi4, "every", "w")?;
        drive(SlurmPmix, "every", "g")?;
    }

    fn queued_values_arrive_in_order() {
        drive(None, "values", "w")?
    }

    fn program_and_wrapper_stop_and_continue_together() {
        drive(None, "stop", "wgw")?;
        drive(OpenMpi4, "stop", "gw")?;
    }

    fn a_stop_signal_that_was_cancelled_does_not_hide_the_next() {
        drive(None, "stop-twice", "gw")?
    }

    fn signals_from_scancel_arrive_once() {
        let signals = "10 12 14 28 40";
        let job = SlurmPmix.with(Placement::Blocks(&[1, 1])).launcher_env("SIGNALS", signals).time_limit(30);
        let command = [PMISHIM, "run", &client("signals"), "report", "catch"];
        let outcome = job.run_inside(&["sh", "-c", SCANCEL, "sh"], &command)?;
        outcome.exits(0);
        for signal in signals.split(' ') {
            outcome.prints_times(&format!("{signal} 0"), 2);
        }
    }

    fn the_program_inherits_what_is_ignored_and_what_is_blocked() {
        let show = "grep -E '^Sig(Ign|Blk)' /proc/self/status";
        let states = [
            "--default-signal",
            "--ignore-signal=PIPE",
            "--ignore-signal=CHLD",
            "--ignore-signal=HUP,INT,TSTP,SEGV,40 --block-signal=USR1,TERM,CHLD,41",
        ];
        for launcher in [None, OpenMpi4] {
            for state in states {
                let script = format!("env {state} {show} && env {state} {PMISHIM} run -- {show}");
                let outcome = launcher.with(ONE_RANK).time_limit(30).run(&["sh", "-c", &script])?;
                let lines: Vec<&str> = outcome.stdout.lines().collect();
                outcome.exits(0).check(lines.len() == 4 && lines[..2] == lines[2..], "the same masks twice");
            }
        }
    }

    fn the_status_is_not_lost_when_sigchld_is_ignored() {
        Job::alone()
            .run(&["env", "--ignore-signal=CHLD", PMISHIM, "run", "sh", "-c", "exit 7"])?
            .exits(7)
            .is_quiet();
    }
);
