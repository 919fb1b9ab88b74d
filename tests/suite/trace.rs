//! Tracing, on stderr and in files.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::{Job, Launcher, Placement, client, scratch};

fn records(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
        .collect()
}

tests!(
    fn a_line_shows_rank_host_arguments_result_and_duration() {
        let job = Launcher::OpenMpi4
            .with(Placement::UNEVEN)
            .env("PMISHIM_TRACE", "on")
            .env("PMISHIM_TRACE_RANKS", "0,4");
        let outcome = job.run(&[&client("faults"), "none", "0", "0"])?;
        outcome
            .all_ok()
            .says("pmishim[4/5 n2]: PMI_Barrier() #2 ...\n")
            .says("using pmix, because PMIX_NAMESPACE=")
            .says("; library /");
        outcome
            .says(r#""card.0", 1024) = PMI_SUCCESS "<b>\"text\"\n\x1b[0m\xff" ("#)
            .says(" us)\n")
            .never("pmishim[1/");
    }

    fn lines_of_different_ranks_never_mix() {
        let outcome = Launcher::OpenMpi4
            .with(Placement::Blocks(&[4, 4]))
            .env("PMISHIM_TRACE", "1")
            .run(&[&client("conformance")])?;
        let is_whole = |line: &str| line.starts_with("pmishim[") && line.matches("pmishim[").count() == 1;
        outcome.all_ok().check(
            outcome.stderr.lines().count() > 2000 && outcome.stderr.lines().all(is_whole),
            "whole lines",
        );
    }

    fn json_keeps_every_byte() {
        let outcome =
            Job::alone().env("PMISHIM_TRACE", "json").run(&[&client("faults"), "none", "0", "0"])?;
        let records = records(&outcome.all_ok().stderr);
        let get = records.iter().find(|record| record["call"] == "PMI_KVS_Get").unwrap();
        assert_eq!((&get["result"], &get["args"]["key"]), (&json!("PMI_SUCCESS"), &json!("card.0")));
        assert_eq!(get["out"]["value"], json!({"hex": "3c623e2274657874220a1b5b306dff"}));
    }

    fn a_file_is_private_versioned_and_survives_sigkill() {
        let (_guard, folder) = scratch();
        let traces = format!("{folder}/new/traces");
        Job::alone()
            .env("PMISHIM_TRACE_DIR", &traces)
            .run(&[&client("faults"), "kill", "0", "0"])?
            .exits(137)
            .never("pmishim");
        let file = std::fs::read_dir(&traces).unwrap().next().unwrap().unwrap().path();
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let records = records(&std::fs::read_to_string(file).unwrap());
        assert_eq!((&records[0]["format"], &records[0]["version"]), (&json!("pmishim-trace"), &json!(1)));
        assert_eq!(records.last().unwrap()["call"], "PMI_KVS_Get");
    }

    fn a_trace_that_cannot_be_written_does_not_harm_the_job() {
        let replay = client("flux_replay");
        Job::alone()
            .env("PMISHIM_TRACE_DIR", "/dev/null/x")
            .run(&[&replay])?
            .all_ok()
            .says("cannot write a trace in PMISHIM_TRACE_DIR=/dev/null/x");
        Job::alone()
            .env("PMISHIM_TRACE_DIR", "traces")
            .run(&["sh", "-c", "ulimit -f 2; exec \"$0\"", &replay])?
            .all_ok()
            .says("ends here");
        let closed_pipe = "exec 2> >(:); sleep 0.3; exec \"$0\"";
        Job::alone().env("PMISHIM_TRACE", "1").run(&["bash", "-c", closed_pipe, &replay])?.all_ok();
    }
);
