//! `pmishim status` and `pmishim attach`, beside jobs that hang under real launchers.

use serde_json::Value;

use crate::harness::{Job, Launcher, Missing, Outcome, PMISHIM, Placement, ROOT, client, on_path, scratch};

/// Starts the job, and defines what a test's script needs. The cluster's end ends the job.
const PRELUDE: &str = r#"
launch() { "$@" >>job.log 2>&1 & }
on() { host=$1; shift; "$RSH" "$host" "$@"; }
# Waits until `pmishim status` on a host shows each of the patterns.
await() {
    host=$1; shift
    for pattern; do
        until on $host $PMISHIM status --local 2>&1 | grep -q "$pattern"; do sleep 0.1; done
    done
}
mkfifo fifo
launch "$@"
"#;

fn beside(job: &Job, command: &[&str], script: &str) -> Result<Outcome, Missing> {
    let job = job.clone().env("PMISHIM_STALL", "0").time_limit(40);
    let job =
        job.launcher_env("PMISHIM", PMISHIM).launcher_env("RSH", &format!("{ROOT}/tests/cluster/node-rsh"));
    job.run_inside(&["bash", "-c", &format!("{PRELUDE}{script}"), "bash"], command)
}

/// A script in which the ranks that match `late` block on a FIFO before they begin PMI.
fn blocking(late: &str) -> String {
    let (states, faults) = (client("states"), client("faults"));
    format!("case ${{PMIX_RANK:-$PMI_RANK}} in {late}) {states} open fifo;; esac; {faults} none 9 9; true")
}

/// The lines of stdout without their job, and with `N` for each pid and time.
fn shapes(outcome: &Outcome) -> Vec<String> {
    let mut lines = Vec::new();
    for line in outcome.stdout.lines() {
        let mut line = line.split_once(' ').unwrap_or_default().1.to_owned();
        for (before, after) in [("(pid ", ","), ("(pids ", ","), (" for ", ":"), ("openat(", ")")] {
            if let Some((start, rest)) = line.split_once(before) {
                line = format!("{start}{before}N{}", &rest[rest.find(after).unwrap_or(rest.len())..]);
            }
        }
        lines.push(line.replace(concat!(env!("CARGO_TARGET_TMPDIR"), "/"), ""));
    }
    lines
}

#[track_caller]
fn shows(outcome: &Outcome, lines: &[&str]) {
    outcome.exits(0).check(shapes(outcome) == lines, &format!("{lines:#?}, not {:#?}", shapes(outcome)));
}

const AWAIT_BOTH_NODES: &str =
    "await n1 'rank 1 .*fifo' 'ranks 0,2 .*Barrier'; await n2 'ranks 3-4 .*Barrier'\n";

fn combines_under_srun(launcher: Launcher) -> Result<(), Missing> {
    let script = "srun --jobid=1 --overlap --mpi=none -Q -N2 -n2 $PMISHIM status | sort";
    let command = ["sh", "-c", &blocking("1")];
    let outcome =
        beside(&launcher.with(Placement::UNEVEN), &command, &format!("{AWAIT_BOTH_NODES}{script}"))?;
    shows(
        &outcome,
        &[
            "n1: rank 1 (pid N, states): has not called PMI_Init: blocked in openat(N)",
            "n1: ranks 0,2 (pids N, faults): in PMI_Barrier #1 for N",
            "n2: ranks 3-4 (pids N, faults): in PMI_Barrier #1 for N",
        ],
    );
    Ok(())
}

tests!(
    fn the_nodes_lines_combine_under_srun_with_pmix() {
        combines_under_srun(Launcher::SlurmPmix)?;
    }

    fn the_nodes_lines_combine_under_srun_with_pmi2() {
        combines_under_srun(Launcher::SlurmWire)?;
    }

    fn json_has_each_rank_of_a_job_under_run() {
        let command = [PMISHIM, "run", "--", "sh", "-c", &blocking("1")];
        let script = format!("{AWAIT_BOTH_NODES}on n1 $PMISHIM status --json");
        let status = beside(&Launcher::OpenMpi4.with(Placement::UNEVEN), &command, &script)?.exits(0).json();
        let job = &status["jobs"][0];
        assert_eq!([&status["host"], &job["backend"]], ["n1", "pmix"]);
        assert_eq!((&job["size"], &status["jobs"][1]), (&5.into(), &Value::Null));
        let [waiting, late, _, _, far] = &job["ranks"].as_array().unwrap()[..] else { panic!("{status}") };
        assert_eq!([&far["host"], &far["call"], &job["unanswered"]], ["n2", "PMI_Barrier #1", ""]);
        assert_eq!([&waiting["stage"], &waiting["call"]], ["initialized", "PMI_Barrier #1"]);
        assert!(waiting["call_us"].as_u64().unwrap() > 0 && waiting["pid"].is_u64(), "{status}");
        assert_eq!(
            [&late["stage"], &late["kind"], &late["command"]],
            ["before_init", "blocked", &client("states")]
        );
    }

    fn a_node_where_no_rank_has_called_pmi_shows_its_ranks() {
        let script = "await n2 'ranks 3-4 .*fifo'; on n2 $PMISHIM status";
        let outcome =
            beside(&Launcher::Hydra.with(Placement::UNEVEN), &["sh", "-c", &blocking("3|4")], script)?;
        shows(&outcome, &["n2: ranks 3-4 (pids N, states): no PMI_Init seen: blocked in openat(N)"]);
    }

    fn a_rank_of_jsrun_that_has_not_called_pmi_is_shown() {
        let (_guard, folder) = scratch();
        // A shell stands in for the daemon.
        let script = format!(
            r#"cd {folder}; cp /bin/sh jsmd; mkfifo fifo
            ./jsmd -c 'JSM_NAMESPACE_RANK=3 JSM_NAMESPACE_SIZE=8 PMIX_NAMESPACE=jsm.$$ cat fifo; true' &
            exec 3>fifo
            {PMISHIM} status --json --job jsm.$!"#
        );
        let status = Job::alone().run(&["sh", "-c", &script])?.exits(0).json();
        let job = &status["jobs"][0];
        assert_eq!([&job["size"], &job["ranks"][0]["rank"]], [8, 3], "{status}");
    }

    fn behind_run_any_node_shows_the_whole_job_and_its_stacks() {
        on_path("eu-stack")?;
        let job = Launcher::Hydra.with(Placement::Blocks(&[3, 2, 2]));
        let command = [PMISHIM, "run", "sh", "-c", &blocking("1|5|6")];
        let script = format!(
            "{AWAIT_BOTH_NODES}await n3 'ranks 5-6 .*fifo'; on n2 $PMISHIM status; on n3 $PMISHIM attach 3 >&2
            on n3 $PMISHIM status --stacks >&2
            kill -STOP $(on n3 'pgrep --ns $$ --nslist net pmishim-agent'); on n2 $PMISHIM status >&2"
        );
        let outcome = beside(&job, &command, &script)?;
        shows(
            &outcome,
            &[
                "n1,n3: ranks 1,5-6 (states): has not called PMI_Init: blocked in openat(N)",
                "n1,n2: ranks 0,2-4 (faults): in PMI_Barrier #1 for N",
            ],
        );
        outcome.says(&format!(
            "rank 3 is on n2; this attaches to it there:\nssh -t -- n2 '{PMISHIM} attach 3 --job="
        ));
        outcome
            .says("n1,n2,n3: + main  [ranks 0-6]")
            .says("+ open_file  [ranks 1,5-6]")
            .says("+ PMI_Barrier  [ranks 0,2-4]");
        outcome.says(" n3: ranks 5-6: no answer");
    }

    fn equal_stacks_are_merged_with_either_tool() {
        let mut script = "await n1 'rank 1 .*fifo' 'ranks 0,2 .*Barrier'\n".to_owned();
        for tool in ["eu-stack", "gdb"] {
            script += &format!("mkdir {tool}; ln -s {} {tool}\n", on_path(tool)?);
            script += &format!("on n1 env PATH=$PWD/{tool} $PMISHIM status --stacks\n");
        }
        script += "on n1 env PATH=/none $PMISHIM status --stacks; on n1 $PMISHIM status";
        let job = Launcher::Hydra.with(Placement::Blocks(&[3]));
        let outcome = beside(&job, &["sh", "-c", &blocking("1")], &script)?;
        for line in
            ["n1: + main  [ranks 0-2]", "n1:   + open_file  [rank 1]", "n1:   + PMI_Barrier  [ranks 0,2]"]
        {
            outcome.check(shapes(&outcome).iter().filter(|shape| *shape == line).count() == 2, line);
        }
        outcome.never("stopped").says("--stacks needs eu-stack (from elfutils) or gdb");
    }

    fn stacks_leave_a_paused_rank_paused() {
        on_path("gdb")?;
        let job = Launcher::Hydra.with(Placement::Blocks(&[2])).env("PMISHIM_PAUSE", "1");
        let script =
            "until grep -q paused job.log; do sleep 0.1; done; on n1 $PMISHIM status --stacks; cat job.log";
        beside(&job, &[&client("faults"), "none", "9", "9"], script)?
            .prints("rank 1: no stack: attaching would end its PMISHIM_PAUSE")
            .never("resuming");
    }

    fn attach_finds_the_real_program_and_asks_which_job() {
        on_path("gdb")?;
        let script = r#"
            await n1 'rank 1 .*fifo' 'rank 0 .*Barrier'
            on n1 $PMISHIM attach 1 -- -nx -batch -ex backtrace
            on n1 $PMISHIM attach 2 || echo "another node: $?"
            on n1 $PMISHIM attach 3 || echo "no such rank: $?"
            first=$(on n1 $PMISHIM status | head -n 1 | cut -d ' ' -f 1)
            launch "$@"
            until [ $(on n1 $PMISHIM status --local | grep -c 'rank 0 .*Barrier') = 2 ]; do sleep 0.1; done
            on n1 $PMISHIM attach 0 || echo "two jobs: $?"
            on n1 $PMISHIM attach 0 --job $first -- -nx -batch -ex backtrace
        "#;
        let command = [PMISHIM, "run", "--", "sh", "-c", &blocking("1")];
        let outcome = beside(&Launcher::Hydra.with(Placement::Blocks(&[2, 1])), &command, script)?;
        outcome.exits(0).prints(" in open_file ").prints("faults.c");
        outcome.prints("ssh -t -- n2 ").never("another node");
        outcome.prints("no such rank: 1").says("no job has a rank 3:");
        outcome.prints("two jobs: 1").says("several jobs have a rank 0; choose one with --job NAME:\n  kvs_");
    }

    fn no_job_is_no_error() {
        Job::alone()
            .run(&[PMISHIM, "status", "--job", "none"])?
            .exits(0)
            .says("no running job named none on ");
        for subcommand in ["status", "attach"] {
            Job::alone().run(&[PMISHIM, subcommand, "--help"])?.exits(0).prints("Examples:");
        }
    }
);
