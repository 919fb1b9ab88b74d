//! `pmishim report` names the rank at fault first, and says what stall reports saw of it.

use serde_json::{Value, json};

use crate::harness::{Job, Launcher, Missing, Outcome, PMISHIM, Placement, ROOT, client, scratch};

fn report(arguments: &[&str]) -> Result<Outcome, Missing> {
    let outcome = Job::alone().run(&[&[PMISHIM, "report"], arguments].concat())?;
    outcome.exits(0);
    Ok(outcome)
}

/// The lines before the job's own.
fn findings(folder: &str) -> Result<Vec<String>, Missing> {
    let outcome = report(&[folder])?;
    Ok(outcome
        .stdout
        .lines()
        .take_while(|line| !line.starts_with("job "))
        .map(|line| line.trim().into())
        .collect())
}

/// Traces of a job of four ranks, two on a host. Each record comes a millisecond after the one before.
#[derive(Default)]
struct Story {
    traces: [String; 4],
    time_us: u64,
}

impl Story {
    fn add(&mut self, ranks: &[usize], mut record: Value) -> &mut Self {
        for &rank in ranks {
            self.time_us += 1000;
            record["time_us"] = self.time_us.into();
            record["rank"] = rank.into();
            record["size"] = 4.into();
            record["host"] = format!("n{}", rank / 2 + 1).into();
            self.traces[rank] += &format!("{record}\n");
        }
        self
    }

    fn begin(ranks: &[usize], own: Option<u32>) -> Self {
        let mut story = Self { time_us: 1_000_000, ..Self::default() };
        story
            .add(ranks, json!({"event": "header", "format": "pmishim-trace", "version": 1, "launch": "job"}));
        story.add(ranks, json!({"event": "call", "call": "PMI_Init", "own": own}));
        story
    }

    fn linked(ranks: &[usize]) -> Self {
        Self::begin(ranks, None)
    }

    /// The programs of `begun` have called PMI_Init.
    fn under_run(begun: &[usize]) -> Self {
        let mut story = Self::begin(&[0, 1, 2, 3], Some(1));
        story.add(begun, json!({"event": "program", "stage": "initialized"}));
        story
    }

    fn enter_barrier(&mut self, ranks: &[usize]) -> &mut Self {
        self.add(ranks, json!({"event": "enter", "call": "PMI_Barrier", "barrier": 1}))
    }

    fn end(&mut self, ranks: &[usize], code: i32, by_launcher: u32) -> &mut Self {
        self.add(ranks, json!({"event": "ended", "code": code, "used_pmi": 1, "by_launcher": by_launcher}))
    }

    /// Rank 0 reports that `rank` is late.
    fn see(&mut self, rank: usize, kind: &str, cause: &str) -> &mut Self {
        let record = json!({
            "event": "late", "call": "PMI_Barrier", "barrier": 1, "ranks": rank.to_string(),
            "on": format!("n{}", rank / 2 + 1), "pid": 100 + rank, "command": "./app",
            "progress": "has not called PMI_Init", "kind": kind, "cause": cause,
        });
        self.add(&[0], record)
    }

    fn write(&self) -> (tempfile::TempDir, String) {
        let (guard, folder) = scratch();
        for (rank, trace) in self.traces.iter().enumerate() {
            if !trace.is_empty() {
                std::fs::write(format!("{folder}/rank-{rank}.jsonl"), trace).unwrap();
            }
        }
        (guard, folder)
    }

    fn findings(&self) -> Result<Vec<String>, Missing> {
        findings(&self.write().1)
    }
}

tests!(
    fn the_first_releases_traces_name_the_crash_and_not_its_victims() {
        assert_eq!(
            findings(&format!("{ROOT}/tests/traces/v1-crash"))?,
            [
                "verdict: rank 3 on n2: the program ended with status 139 (SIGSEGV) without calling PMI",
                "2 ranks stuck in PMI_Barrier #1; missing ranks: 2-3 on n2",
                "ranks 0-2 on n1, n2: ended afterwards, with status 143 (SIGTERM)",
            ]
        );
    }

    fn the_first_releases_traces_name_the_rank_that_never_began() {
        let findings = findings(&format!("{ROOT}/tests/traces/v1-late"))?;
        assert_eq!(findings[0], "verdict: rank 1 on n1: has not called PMI_Init");
    }

    fn the_earliest_failure_is_the_cause_whatever_its_rank() {
        for (code, words) in [(7, "7"), (137, "137 (SIGKILL)"), (0, "0 before PMI_Finalize")] {
            let mut story = Story::under_run(&[0, 1, 2, 3]);
            story.end(&[3], code, 0).end(&[1], 15, 0).end(&[0, 2], 1, 1);
            assert_eq!(
                story.findings()?,
                [
                    &format!("verdict: rank 3 on n2: the program ended with status {words}"),
                    "rank 1 on n1: the program ended with status 15",
                    "ranks 0,2 on n1, n2: ended afterwards, with status 1",
                ]
            );
        }
    }

    fn a_victim_that_a_stall_report_saw_is_still_a_victim() {
        let mut story = Story::under_run(&[0, 1, 2, 3]);
        story.end(&[3], 139, 0).end(&[1], 143, 1).see(1, "killed", "killed by SIGTERM");
        let findings = story.findings()?;
        assert_eq!(findings.last().unwrap(), "rank 1 on n1: ended afterwards, with status 143 (SIGTERM)");

        let mut story = Story::linked(&[0, 1, 2]);
        story.enter_barrier(&[0, 1, 2]).see(3, "sleeping", "sleeping").see(1, "killed", "killed by SIGTERM");
        assert_eq!(
            story.findings()?[0],
            "verdict: 3 ranks stuck in PMI_Barrier #1; missing ranks: 3 (no trace)"
        );
    }

    fn in_a_cancelled_job_no_ending_is_the_cause() {
        let mut story = Story::under_run(&[0, 1, 2, 3]);
        story.enter_barrier(&[0, 1, 2]).end(&[0, 2], 143, 0).end(&[1, 3], 1, 0);
        assert_eq!(story.findings()?[0], "verdict: 3 ranks stuck in PMI_Barrier #1; missing ranks: 3 on n2");
    }

    fn a_rank_that_gives_up_waiting_is_not_the_cause() {
        let mut story = Story::under_run(&[0, 1, 2]);
        story.enter_barrier(&[0, 1, 2]).see(3, "sleeping", "sleeping").end(&[0], 9, 0);
        assert_eq!(
            story.findings()?,
            [
                "verdict: 3 ranks stuck in PMI_Barrier #1; missing ranks: 3 on n2",
                "rank 3 on n2: has not called PMI_Init: sleeping (pid 103, ./app)",
            ]
        );
    }

    fn runs_own_init_is_not_the_programs_call() {
        let mut story = Story::under_run(&[0, 2, 3]);
        assert_eq!(
            story.enter_barrier(&[2, 3]).findings()?,
            [
                "verdict: rank 1 on n1: has not called PMI_Init",
                "2 ranks stuck in PMI_Barrier #1; missing ranks: 0-1 on n1",
                "rank 0 on n1: last call PMI_Init",
            ]
        );
    }

    fn ranks_without_a_trace_get_the_last_cause_that_was_seen() {
        let mut story = Story::linked(&[0, 2]);
        story.enter_barrier(&[0, 2]).see(1, "computing", "computing").see(3, "sleeping", "sleeping");
        story.see(1, "sleeping", "sleeping");
        assert_eq!(story.findings()?[1..], ["ranks 1,3: has not called PMI_Init: sleeping (./app)"]);

        story.see(3, "killed", "killed by SIGSEGV");
        let (_guard, folder) = story.write();
        let first = report(&[&folder, "--json"])?.json()["jobs"][0]["findings"][0].clone();
        assert_eq!(
            first,
            json!({
                "kind": "missing_rank", "ranks": "3", "role": "failed",
                "text": "rank 3 on n2: has not called PMI_Init: killed by SIGSEGV (pid 103, ./app)",
                "observed": {
                    "host": "n2", "pid": 103, "command": "./app", "progress": "has not called PMI_Init",
                    "kind": "killed", "cause": "killed by SIGSEGV",
                },
            })
        );
    }

    fn a_known_cause_does_not_hide_a_node_of_which_nothing_is_known() {
        let mut story = Story::linked(&[0]);
        let findings = story.enter_barrier(&[0]).see(1, "sleeping", "sleeping").findings()?;
        assert_eq!(findings[0], "verdict: 1 rank stuck in PMI_Barrier #1; missing ranks: 1-3 (no trace)");
    }

    fn a_real_stall_report_reaches_the_report() {
        let (_guard, folder) = scratch();
        let job = Launcher::Hydra.with(Placement::ONE_NODE).env("PMISHIM_TRACE_DIR", &folder);
        let job = job.env("PMISHIM_STALL", "1").env("PMISHIM_TIMEOUT", "2");
        job.run(&[&client("faults"), "never-init", "1", "1"])?.fails().says("timed out after 2 s");
        let findings = findings(&folder)?;
        assert_eq!(findings[0], "verdict: 3 ranks stuck in PMI_Barrier #1; missing ranks: 1 (no trace)");
        assert!(
            findings[1].starts_with("rank 1 on n1: has not called PMI_Init: sleeping (pid "),
            "{findings:?}"
        );
    }

    fn a_real_crash_under_run_is_the_verdict() {
        let (_guard, folder) = scratch();
        let job = Launcher::OpenMpi4.with(Placement::UNEVEN).env("PMISHIM_TRACE_DIR", &folder);
        job.run(&[PMISHIM, "run", &client("faults"), "kill", "3", "3"])?.exits(137);
        assert_eq!(
            findings(&folder)?[0],
            "verdict: rank 3 on n2: the program ended with status 137 (SIGKILL)"
        );
    }

    fn a_rank_that_is_stopped_in_the_barrier_clears_the_launcher() {
        let mut story = Story::linked(&[0, 1, 2, 3]);
        assert_eq!(
            story.enter_barrier(&[0, 1, 2, 3]).see(1, "stopped", "stopped by a signal").findings()?,
            [
                "verdict: rank 1 on n1: in PMI_Barrier #1: stopped by a signal (pid 101, ./app)",
                "4 ranks stuck in PMI_Barrier #1; every traced rank reached it",
            ]
        );
    }

    fn a_late_rank_that_came_after_all_only_held_the_job_up() {
        let mut story = Story::linked(&[0, 1, 2, 3]);
        story.see(1, "sleeping", "sleeping");
        story.add(&[1], json!({"event": "call", "call": "PMI_Barrier", "barrier": 1}));
        story.add(
            &[0, 2, 3],
            json!({"event": "call", "call": "PMI_Barrier", "barrier": 1, "duration_us": 40000}),
        );
        story.add(&[0, 1, 2, 3], json!({"event": "call", "call": "PMI_Finalize"}));
        assert_eq!(
            story.findings()?,
            [
                "verdict: every traced rank finished",
                "barrier #1 was held up by rank 1 on n1, 40 ms after the first arrival; meanwhile: has not called \
                 PMI_Init: sleeping (pid 101, ./app)",
            ]
        );
    }

    fn controls_in_a_trace_stay_text_everywhere() {
        let controls = "\u{1b}\u{7f}\u{9b}\u{202e}\u{2066}";
        let mut story = Story::linked(&[0, 2, 3]);
        story.enter_barrier(&[0, 2, 3]).see(1, "blocked", controls);
        for trace in &mut story.traces {
            *trace = trace.replace("n1", "n\u{202e}1");
        }
        let (_guard, folder) = story.write();
        let text = report(&[&folder, "--html", &format!("{folder}/page.html")])?.stdout;
        let json = report(&[&folder, "--json"])?;
        let page = std::fs::read_to_string(format!("{folder}/page.html")).unwrap();
        for shown in [&text, &json.stdout, &page] {
            assert!(!shown.contains(|character| controls.contains(character)), "{shown:?}");
        }
        assert!(
            text.contains(r"rank 1 on n\u{202e}1: has not called PMI_Init: \x1b\x7f\u{9b}\u{202e}\u{2066}")
        );
        assert!(page.contains(r#""host":"n\\u{202e}1""#) && !page.contains(r"\u001b"));
        assert_eq!(json.json()["jobs"][0]["findings"][1]["observed"]["cause"], controls);
    }
);
