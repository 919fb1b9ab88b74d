//! A hung start names the guilty ranks, and no others: faults by launcher by client, from `tests/c/late.c`.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use crate::harness::Launcher::{self, *};
use crate::harness::{
    Job, Missing, Outcome, PMISHIM, Placement, ROOT, Test, client, compile, dependency, on_path, scratch,
};

/// Ranks 0 to 3 on n1, and rank 4 on n2.
const TWO_NODES: Placement = Placement::Blocks(&[4, 1]);
/// The first report that is due. A later one would say a greater age.
const FIRST_REPORT: &str = "stalled for 2 s in ";

#[derive(Clone, Copy, PartialEq)]
enum Client {
    Linked,
    Mpich5,
    OpenMpi5,
}

impl Client {
    fn words(self) -> Result<String, Missing> {
        let prefix = match self {
            Self::Linked => return Ok(client("late")),
            Self::Mpich5 => "mpich5",
            Self::OpenMpi5 => "ompi5",
        };
        let folder = dependency(prefix)?;
        let flags = [
            "-DWITH_MPI".to_owned(),
            "-Wno-unused".to_owned(),
            format!("-isystem{folder}/include"),
            format!("-L{folder}/lib"),
            format!("-Wl,-rpath,{folder}/lib,--disable-new-dtags"),
            "-lmpi".to_owned(),
        ];
        Ok(format!("{PMISHIM} run {}", compile("late", &format!("late-{prefix}"), &flags)))
    }
}

/// Job steps that have run in one cluster: see `tests/cluster/late-steps`.
struct Steps {
    _guard: tempfile::TempDir,
    folder: String,
    size: u32,
}

impl Steps {
    /// `@traces` in `lines` stands for a folder.
    fn run(launcher: Launcher, placement: Placement, lines: &[String]) -> Result<Self, Missing> {
        let (_guard, folder) = scratch();
        let steps = (lines.join("\n") + "\n").replace('@', &format!("{folder}/"));
        std::fs::write(format!("{folder}/steps"), steps).unwrap();
        let job = launcher.with(placement).launcher_env("STEPS", &format!("{folder}/steps"));
        let job = job.launcher_env("RESULTS", &folder).env("TEST_SIZE", &placement.size().to_string());
        let job = job.env("PMISHIM_STALL", "2").env("OMPI_MCA_mpi_yield_when_idle", "1");
        // The stand-in's abort ends only its own rank.
        let job = if launcher == Cray && lines[0].contains(PMISHIM) { job.option("-K") } else { job };
        job.run_inside(&[&format!("{ROOT}/tests/cluster/late-steps")], &[])?.exits(0);
        Ok(Self { _guard, folder, size: placement.size() })
    }

    fn read(&self, step: &str, file: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(format!("{}/{step}/{file}", self.folder)).unwrap())
            .into_owned()
    }

    /// With its stderr up to when it was released or cancelled.
    #[track_caller]
    fn outcome(&self, step: &str) -> Outcome {
        let outcome = Outcome {
            command: format!("the step {step}"),
            size: self.size,
            status: ExitStatus::from_raw(self.read(step, "status").trim().parse::<i32>().unwrap() << 8),
            stdout: self.read(step, "stdout"),
            stderr: self.read(step, "reported"),
        };
        outcome.never("late-steps: gave up");
        outcome
    }

    /// How a cause's line begins for `rank` of `step`.
    fn process(&self, step: &str, rank: u32) -> String {
        format!("rank {rank} (pid {}, ", self.read(step, &format!("pid.{rank}")).trim())
    }
}

/// The lists of missing ranks hold just the `guilty`, and first reports name them all.
#[track_caller]
fn blames(outcome: &Outcome, guilty: &[u32]) {
    let mut named = BTreeSet::new();
    let mut named_at_once = BTreeSet::new();
    for line in outcome.stderr.lines() {
        let Some((heading, list)) = line.split_once("; missing ranks: ") else { continue };
        for place in list.split(", ") {
            for range in place.split(' ').next().unwrap().split(',') {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let ranks = first.parse::<u32>().unwrap()..=last.parse().unwrap();
                named.extend(ranks.clone());
                if heading.contains(FIRST_REPORT) {
                    named_at_once.extend(ranks);
                }
            }
        }
    }
    let guilty = BTreeSet::from_iter(guilty.iter().copied());
    outcome.check(
        named == guilty && named_at_once == guilty,
        &format!("first reports that name just {guilty:?}"),
    );
}

#[track_caller]
fn has_line(outcome: &Outcome, beginning: &str, ending: &str) {
    let is_there = outcome.stderr.lines().any(|line| line.contains(beginning) && line.ends_with(ending));
    outcome.check(is_there, &format!("a line with {beginning:?} that ends in {ending:?}"));
}

fn names_the_guilty(launcher: Launcher, kind: Client) -> Test {
    let program = kind.words()?;
    let is_linked = kind == Client::Linked;
    // Only PMIx can tell the library who is missing on another node.
    let names_node = !is_linked || launcher == SlurmPmix;
    let node_report = if names_node { "missing ranks" } else { "Behind `pmishim run`" };
    let not_begun = if is_linked { "has not called PMI_Init" } else { "has not called MPI_Init" };
    // Without `run` nobody ends the job.
    let until_named = if is_linked { "|rank 3 has not" } else { "" };
    let before_crash = if launcher == Hydra && is_linked { "after-others-join:3" } else { "" };
    // These launchers would end the job themselves, if rank 3 failed before any other had begun PMI.
    let delay = if matches!(launcher, Hydra | Cray) && !is_linked { "compute-before:3" } else { "" };
    let steps = Steps::run(
        launcher,
        TWO_NODES,
        &[
            format!("held|release|{program} sleep:1 fifo:2 stop:3|rank 3 (pid"),
            format!("node|release|{program} sleep:4|{node_report}"),
            String::new(),
            format!("crash|cancel|{program} {delay} {before_crash} crash:3{until_named}"),
            format!("exit|cancel|{program} {delay} exit:3{until_named}"),
            format!("healthy|cancel|PMISHIM_STALL=15 {program}"),
        ],
    )?;

    let held = steps.outcome("held");
    blames(held.all_ok(), &[1, 2, 3]);
    has_line(&held, &steps.process("held", 1), &format!("{not_begun}: sleeping"));
    has_line(&held, &steps.process("held", 2), "slow.dat\")");
    has_line(&held, &steps.process("held", 3), &format!("{not_begun}: stopped by a signal"));

    let node = steps.outcome("node");
    if names_node {
        blames(node.all_ok().says("missing ranks: 4 on n2 (the whole node)\n"), &[4]);
    }
    if !is_linked {
        has_line(&node, &steps.process("node", 4), "has not called MPI_Init: sleeping");
        for outcome in [&held, &node] {
            let reports = outcome.stderr.matches(&format!("{FIRST_REPORT}MPI_Init;")).count();
            outcome.check(
                reports == 1 && outcome.stderr.matches(FIRST_REPORT).count() == 1,
                "one report for the job",
            );
        }
    }

    for (step, code) in [("crash", 139), ("exit", 1)] {
        let outcome = steps.outcome(step);
        if !is_linked {
            let aborts: Vec<&str> =
                outcome.stderr.lines().filter(|line| line.contains("aborting the job")).collect();
            let names_it = |line: &&str| {
                line.contains(&format!("with code {code}:"))
                    && ["[3/5 n1]", "of rank 3 ", "rank 3 on n1 has ended it", "the node n1 has ended it"]
                        .iter()
                        .any(|words| line.contains(words))
            };
            outcome
                .fails()
                .check(!aborts.is_empty() && aborts.iter().all(names_it), "aborts only for rank 3");
        } else if launcher == Hydra && step == "crash" {
            // Hydra ends the job at once.
            blames(outcome.fails().prints("BAD TERMINATION"), &[]);
        } else {
            blames(outcome.says("rank 3 has not called PMI_Init: no process (it has ended"), &[3]);
        }
    }
    steps.outcome("healthy").all_ok().is_quiet();
    Ok(())
}

/// Starts the job, waits for the paused process, shows its program, and lets it go on.
const WHEN_PAUSED: &str = r#"
    "$@" 2>log & job=$!
    until pid=$(grep -o 'gdb -p [0-9]*' log); do sleep 0.1; done
    pid=${pid##* }
    sleep 0.3; echo "paused: $(readlink /proc/$pid/exe) in state $(cut -d' ' -f3 /proc/$pid/stat)"
    eval "$ACTION"
    wait $job; status=$?; cat log >&2; exit $status"#;

tests!(
    fn linked_under_pmix() {
        names_the_guilty(SlurmPmix, Client::Linked)?
    }
    fn linked_under_hydra() {
        names_the_guilty(Hydra, Client::Linked)?
    }
    fn linked_under_slurms_pmi2() {
        names_the_guilty(SlurmWire, Client::Linked)?
    }
    fn linked_under_cray() {
        names_the_guilty(Cray, Client::Linked)?
    }
    fn mpich_5_under_pmix() {
        names_the_guilty(SlurmPmix, Client::Mpich5)?
    }
    fn mpich_5_under_hydra() {
        names_the_guilty(Hydra, Client::Mpich5)?
    }
    fn mpich_5_under_slurms_pmi2() {
        names_the_guilty(SlurmWire, Client::Mpich5)?
    }
    fn mpich_5_under_cray() {
        names_the_guilty(Cray, Client::Mpich5)?
    }
    fn open_mpi_5_under_pmix() {
        names_the_guilty(SlurmPmix, Client::OpenMpi5)?
    }
    fn open_mpi_5_under_hydra() {
        names_the_guilty(Hydra, Client::OpenMpi5)?
    }
    fn open_mpi_5_under_slurms_pmi2() {
        names_the_guilty(SlurmWire, Client::OpenMpi5)?
    }
    fn open_mpi_5_under_cray() {
        names_the_guilty(Cray, Client::OpenMpi5)?
    }

    fn open_mpi_5_under_plain_srun() {
        names_the_guilty(SlurmLinks, Client::OpenMpi5)?
    }

    fn the_first_node_is_named_too_also_if_its_run_never_starts() {
        let (_guard, folder) = scratch();
        let held = r#"[ ${PMI_RANK:-$SLURM_PROCID} -gt 1 ] || cat slow.dat; exec "$@""#;
        std::fs::write(format!("{folder}/held"), held).unwrap();
        let mpich = Client::Mpich5.words()?;
        for (launcher, place) in [
            (Hydra, " on an unknown host (the whole node)"),
            (SlurmWire, " on n1 (the whole node)"),
            (SlurmLinks, ""),
        ] {
            let steps = Steps::run(
                launcher,
                Placement::Blocks(&[2, 2, 2]),
                &[
                    format!("late|release|{mpich} fifo:0 fifo:1|slow.dat"),
                    format!("absent|cancel|TEST_SIZE=0 sh {folder}/held {mpich}|stalled for 4 s"),
                ],
            )?;
            let late = steps.outcome("late");
            blames(late.all_ok().says("in MPI_Init; missing ranks: 0-1 on n1 (the whole node)\n"), &[0, 1]);
            let absent = steps.outcome("absent");
            absent.says(&format!("no answer from ranks 0-1{place}"));
            absent.says("has no link to the job's first node");
            absent.check(absent.stderr.matches(FIRST_REPORT).count() == 1, "one report for the job");
        }
    }

    /// Open MPI's ranks wait inside libpmix, and MPICH's in a barrier.
    fn a_wait_in_mpi_finalize_names_a_rank_that_does_not_work_and_never_ends_the_job() {
        for (launcher, placement, kind) in [
            (SlurmWire, Placement::Blocks(&[2]), Client::OpenMpi5),
            (Hydra, Placement::Blocks(&[2, 1]), Client::OpenMpi5),
            (OpenMpi5, Placement::Blocks(&[2]), Client::OpenMpi5),
            (SlurmPmix, Placement::Blocks(&[2, 1]), Client::Mpich5),
        ] {
            let program = format!("PMISHIM_TIMEOUT=3 LD_LIBRARY_PATH= {}", kind.words()?);
            let mut lines = vec![format!("sleeps|release|{program} sleep-after:1|waiting for 4 s")];
            if launcher == Hydra {
                lines.extend(["spin", "write"].map(|work| format!("{work}|cancel|{program} {work}-after:1")));
            }
            let steps = Steps::run(launcher, placement, &lines)?;
            let sleeps = steps.outcome("sleeps");
            sleeps.all_ok().never("stalled").never("timed out");
            let report = "waiting for 2 s in MPI_Finalize; missing ranks: 1 on n1\n";
            sleeps.check(sleeps.stderr.matches(report).count() == 1, "one report for the job");
            has_line(&sleeps, &steps.process("sleeps", 1), "has not called MPI_Finalize: sleeping");
            for work in ["spin", "write"].iter().filter(|_| launcher == Hydra) {
                steps.outcome(work).all_ok().is_quiet();
            }
        }
    }

    fn start_up_on_one_node_times_out_and_computing_does_not() {
        let mpich = Client::Mpich5.words()?;
        let linked = Client::Linked.words()?;
        let limits = "PMISHIM_STALL=never PMISHIM_TIMEOUT=2";
        let steps = Steps::run(
            Hydra,
            Placement::Blocks(&[3]),
            &[
                format!("hung|cancel|{limits} PMISHIM_TRACE_DIR=@traces {mpich} sleep:1 sleep:2"),
                format!("mpich|cancel|{limits} {mpich} compute-before:all compute-after:all"),
                format!("linked|cancel|{limits} {linked} compute-before:all compute-after:all"),
            ],
        )?;
        let hung = steps.outcome("hung");
        hung.exits(124).says("timed out after 2 s in MPI_Init; missing ranks: 1-2 on n1\n").never("code 143");
        has_line(&hung, "ranks 1-2 (", "have not called MPI_Init: sleeping");
        steps.outcome("mpich").all_ok().is_quiet();
        steps.outcome("linked").all_ok().is_quiet();

        let mut records: Vec<serde_json::Value> = Vec::new();
        for file in std::fs::read_dir(format!("{}/traces", steps.folder)).unwrap() {
            let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
            records.extend(text.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()));
        }
        let late = records.iter().find(|record| record["event"] == "late").unwrap();
        assert_eq!(
            [&late["call"], &late["ranks"], &late["on"], &late["kind"]],
            ["start-up", "1-2", "n1", "sleeping"]
        );
        let inits: Vec<_> = records.iter().filter(|record| record["call"] == "PMI_Init").collect();
        assert!(inits.len() == 6 && inits.iter().all(|record| record["own"] == 1), "{inits:?}");
    }

    fn other_nodes_are_left_to_a_command_and_exits_and_scripts_are_followed() {
        let linked = Client::Linked.words()?;
        let (_guard, folder) = scratch();
        std::fs::write(format!("{folder}/script"), "\"$@\"; exit\n").unwrap();
        let steps = Steps::run(
            SlurmWire,
            TWO_NODES,
            &[
                format!("node|release|{linked} sleep:4|pmishim status"),
                format!("gone|cancel|sh {folder}/script {linked} exit-after:1 fifo:2|rank 2 ("),
                format!("alone|cancel|PMISHIM_STALL=never {PMISHIM} run {linked} exit:4"),
            ],
        )?;
        let node = steps.outcome("node");
        blames(node.all_ok().says("every rank on this node has arrived. `srun --jobid="), &[]);
        let gone = steps.outcome("gone");
        blames(&gone, &[1, 2]);
        has_line(&gone, "rank 1 (", "has called PMI_Init, and no barrier: exited with status 7");
        has_line(&gone, &steps.process("gone", 2), "slow.dat\")");
        steps
            .outcome("alone")
            .fails()
            .says("aborting the job with code 1: the program of rank 4 ended")
            .never("code 143");
    }

    fn a_rank_that_left_before_its_neighbour_came_is_named() {
        let (_guard, folder) = scratch();
        let late = client("late");
        // Another job on the node clears away the records that no living rank holds.
        let script = format!(
            "cd {folder}; if [ $PMI_RANK = 1 ]; then echo $$ >first; exec {late} exit-after:1; fi
            until [ -s first ] && [ ! -e /proc/$(cat first) ]; do sleep 0.1; done
            env -i {PMISHIM} check >/dev/null; exec {late}"
        );
        let job = SlurmWire.with(Placement::Blocks(&[2])).env("TEST_SIZE", "0");
        job.env("PMISHIM_TIMEOUT", "2")
            .run(&["sh", "-c", &script])?
            .fails()
            .says("timed out after 2 s in PMI_Barrier #1 (wire); missing ranks: 1 on n1\n");
    }

    fn a_rank_that_is_stopped_inside_a_barrier_is_named() {
        // On one node the others would not need it any more once it has arrived.
        let job = SlurmPmix.with(Placement::Blocks(&[2, 1])).env("TEST_SIZE", "3");
        let job = job.env("PMISHIM_STALL", "never").env("PMISHIM_TIMEOUT", "2");
        job.run(&[&client("late"), "stop-in-barrier:1", "compute-after:0"])?
            .fails()
            .says("timed out after 2 s in PMI_Barrier #1 (pmix); missing ranks: 1 on n1\n")
            .says("is in PMI_Barrier #1: stopped by a signal")
            .never("launcher's exchange");
    }

    fn an_early_failure_ends_only_a_job_that_uses_pmi() {
        let fail = "[ $PMI_RANK = 1 ] && exit 5;";
        let job = Hydra.with(Placement::Blocks(&[2]));
        // The failed rank is long gone when the other begins.
        job.run(&[PMISHIM, "run", "sh", "-c", &format!("{fail} sleep 1; exec {}", client("flux_replay"))])?
            .exits(5)
            .says("aborting the job with code 5: the program of rank 1 ended (exit status: 5) without calling PMI");
        let job = Hydra.with(Placement::Blocks(&[2, 1]));
        job.run(&[PMISHIM, "run", "sh", "-c", &format!("{fail} sleep 3; echo done")])?
            .exits(5)
            .prints_times("done", 2)
            .never("aborting");
    }

    fn a_job_recovers_while_the_launcher_is_being_asked_about_it() {
        // Open MPI 5's daemons fetch data only when asked. Rank 2 is asking about the others as they arrive.
        let job = OpenMpi5.with(Placement::Blocks(&[2, 1])).env("TEST_SIZE", "3").env("LD_LIBRARY_PATH", "");
        let words = format!("{} compute-before:1", Client::Mpich5.words()?);
        let words: Vec<&str> = words.split(' ').collect();
        for stall in ["0.6", "1.2"] {
            job.clone()
                .env("PMISHIM_STALL", stall)
                .env("GLIBC_TUNABLES", crate::harness::SPOIL_FREED_MEMORY)
                .run(&words)?
                .all_ok()
                .says("in MPI_Init; missing ranks: 1 on n1");
        }
    }

    /// Ranks 0 to 3 come one by one, between the questions of rank 4.
    fn a_job_that_was_asked_about_reads_each_ranks_own_values() {
        let job = OpenMpi5.with(Placement::Blocks(&[4, 1])).env("PMISHIM_STALL", "0.5").time_limit(40);
        let script = "set 0.7 3.5 2.7 3.4 0; shift $PMIX_RANK; sleep $1; exec $0 3";
        job.run(&["sh", "-c", script, &client("rounds")])?.all_ok().says("pmishim[4/5 n2]: stalled");
    }

    fn ranks_that_the_launcher_ends_do_not_abort_aloud() {
        let job = OpenMpi4.with(Placement::ONE_NODE).env("TEST_SIZE", "4").env("PMISHIM_TRACE", "json");
        let outcome = job.run(&[
            PMISHIM,
            "run",
            &client("late"),
            "compute-after:all",
            "after-others-join:3",
            "crash:3",
        ])?;
        outcome
            .fails()
            .says(r#""by_launcher":1"#)
            .says("pmishim[3/4 n1]: aborting the job with code 139: the program");
        outcome.check(outcome.stderr.matches("aborting the job").count() == 1, "one abort");
    }

    fn under_run_the_program_itself_is_paused() {
        on_path("gdb")?;
        let program = client("flux_replay");
        for action in ["kill -CONT $pid", "gdb -nx -batch -p $pid -ex backtrace"] {
            let job = Job::alone().env("PMISHIM_PAUSE", "0").launcher_env("ACTION", action).time_limit(30);
            job.run_inside(&["sh", "-c", WHEN_PAUSED, "sh"], &[PMISHIM, "run", &program])?
                .all_ok()
                .prints(&format!("paused: {program} in state T\n"));
        }
    }

    fn the_records_of_killed_jobs_do_not_pile_up() {
        let script = r#"for i in 1 2 3; do "$@" kill 0 0; done; ls -d /dev/shm/pmishim-status-* | wc -l
            "$@" none 0 0 >&2; ls /dev/shm | wc -l"#;
        let job = Hydra.with(Placement::Blocks(&[1]));
        let unset = ["env", "-u", "PMI_FD", "-u", "PMI_RANK", "-u", "PMI_SIZE", "PMISHIM_BACKEND=singleton"];
        let faults = client("faults");
        job.run(&[&["sh", "-c", script, "sh"], &unset[..], &[&faults]].concat())?.prints("early\n1\n0\n");
    }
);
