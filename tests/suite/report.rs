//! `pmishim report`, on traces of real jobs and on edited ones.

use serde_json::Value;

use crate::harness::{Job, Launcher, Missing, Outcome, PMISHIM, Placement, ROOT, client, scratch};

fn trace(launcher: Launcher, folder: &str, fault: [&str; 3]) -> Result<Outcome, Missing> {
    let job = launcher.with(Placement::Blocks(&[3, 2, 2])).env("PMISHIM_TRACE_DIR", folder);
    let job = if matches!(fault[0], "sleep" | "never-init") { job.env("PMISHIM_TIMEOUT", "3") } else { job };
    job.run(&[&[&client("faults")[..]], &fault[..]].concat())
}

fn report(arguments: &[&str]) -> Result<Outcome, Missing> {
    Job::alone().run(&[&[PMISHIM, "report"], arguments].concat())
}

/// A copy of the traces that the first release wrote, with `edit` applied to each rank's text.
fn edited_sample(edit: impl Fn(usize, String) -> String) -> (tempfile::TempDir, String) {
    let (guard, folder) = scratch();
    for rank in 0..3 {
        let text = std::fs::read_to_string(format!("{ROOT}/tests/traces/v1/rank-{rank}.jsonl")).unwrap();
        std::fs::write(format!("{folder}/rank-{rank}.jsonl"), edit(rank, text)).unwrap();
    }
    (guard, folder)
}

tests!(
    fn a_stuck_barrier_names_the_missing_ranks_and_their_last_calls() {
        let (_guard, folder) = scratch();
        trace(Launcher::Hydra, &folder, ["sleep", "5", "6"])?.fails().says("timed out after 3 s");
        let outcome = report(&[&folder])?;
        outcome.exits(0).check(
            outcome
                .stdout
                .starts_with("verdict: 5 ranks stuck in PMI_Barrier #2; missing ranks: 5-6 on n3\n"),
            "the verdict first",
        );
        outcome.prints("ranks 5-6 on n3: last call PMI_KVS_Get \"card.0\"").prints("\nbarrier ");
    }

    fn several_jobs_in_one_folder_are_told_apart() {
        let (_guard, folder) = scratch();
        // Each cluster is new, so both jobs have the same name.
        trace(Launcher::SlurmPmix, &folder, ["never-init", "0", "0"])?.fails().says("timed out after 3 s");
        trace(Launcher::SlurmPmix, &folder, ["late", "3", "3"])?.all_ok();
        let jobs = report(&[&folder, "--json"])?.exits(0).json()["jobs"].clone();
        assert_eq!(jobs[0]["verdict"], "6 ranks stuck in PMI_Barrier #1; missing ranks: 0 (no trace)");
        assert_eq!((&jobs[0]["ok"], &jobs[1]["ok"], &jobs[2]), (&false.into(), &true.into(), &Value::Null));
        assert!(
            jobs[1]["findings"][0]["text"]
                .as_str()
                .unwrap()
                .starts_with("barrier #2 was held up by rank 3 on n2"),
            "{jobs}"
        );
    }

    fn keys_that_were_never_put_or_put_too_late_are_named_and_stay_text() {
        let (_guard, folder) = scratch();
        trace(Launcher::OpenMpi4, &folder, ["keys", "1", "2"])?.all_ok();
        let (page, perfetto) = (format!("{folder}/page.html"), format!("{folder}/perfetto.json"));
        let outcome = report(&[&folder, "--html", &page, "--perfetto", &perfetto])?;
        outcome.exits(0).prints("key \"</script>typo\" was asked for by ranks 1-2 and never put");
        outcome.prints(
            "key \"second.0\" was asked for by ranks 1-2, but put too late: rank 0's put shows \
            only after barrier #2",
        );
        let page = std::fs::read_to_string(page).unwrap();
        assert!(page.contains("\\u003c/script>typo") && !page.contains("src=") && !page.contains("http"));
        let events: Value = serde_json::from_slice(&std::fs::read(perfetto).unwrap()).unwrap();
        assert_eq!(
            events["traceEvents"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|event| event["name"] == "PMI_Barrier" && event["ph"] == "X")
                .count(),
            14
        );
    }

    fn version_1_traces_open_whole() {
        let (_guard, folder) = edited_sample(|_, text| text);
        report(&[&folder])?
            .exits(0)
            .is_quiet()
            .prints("verdict: every traced rank finished")
            .prints("3 ranks, 3 traced on 2 hosts, pmix");
    }

    fn ranks_on_different_back_ends_are_named() {
        let (_guard, folder) = edited_sample(|rank, text| {
            if rank == 2 { text.replace("\"backend\":\"pmix\"", "\"backend\":\"wire\"") } else { text }
        });
        report(&[&folder])?
            .exits(0)
            .prints("different back ends, and cannot meet: pmix for ranks 0-1 on n1; wire for rank 2 on n2");
    }

    fn clocks_that_differ_are_aligned() {
        let an_hour_ahead = |line: &str| {
            let mut record: Value = serde_json::from_str(line).unwrap();
            record["time_us"] = (record["time_us"].as_u64().unwrap() + 3_600_000_000).into();
            format!("{record}\n")
        };
        let (_guard, folder) =
            edited_sample(
                |rank, text| if rank == 2 { text.lines().map(an_hour_ahead).collect() } else { text },
            );
        report(&[&folder])?
            .exits(0)
            .prints("every traced rank finished")
            .prints("the clock of n2 is off by 3600 s");
    }

    fn damage_is_survived_and_told() {
        let (_guard, folder) = edited_sample(|rank, text| match rank {
            0 => text[..text.len() - 20].to_owned(),
            1 => text.replacen("\n", "\nnot json\n", 1),
            _ => text.replace("\"version\":1", "\"version\":99"),
        });
        report(&[&folder])?
            .exits(0)
            .prints("rank 0 on n1: the trace is cut")
            .says("skipped 1 damaged line, from line 2")
            .says("version 99");
        report(&[&folder, "--html", &format!("{folder}/rank-0.jsonl")])?
            .exits(1)
            .says("is one of the traces");
        report(&[&scratch().1])?.exits(1).says("holds no trace");
    }
);
