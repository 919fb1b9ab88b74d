//! `pmishim check` in containers, and `pmishim report` on cut traces.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Job, Launcher, Missing, Outcome, PMISHIM, Placement, ROOT, client, scratch};

/// Runs `check` on nodes with 3 and 2 ranks. Each rank first runs `setup` in UTS and mount namespaces of
/// its own.
fn check_in_containers(job: &Job, setup: &str) -> Result<Outcome, Missing> {
    let script = format!("{setup}; exec \"$0\" check --json");
    job.run(&["unshare", "--uts", "--mount", "sh", "-ec", &script, PMISHIM])
}

fn two_nodes() -> Job {
    Launcher::Hydra.with(Placement::UNEVEN)
}

fn nodes(first_host: &str, second_host: &str) -> Value {
    json!([{"host": first_host, "count": 3, "ranks": "0-2"}, {"host": second_host, "count": 2, "ranks": "3-4"}])
}

/// One of the three traces that the first release wrote. Ranks 0 and 1 are on n1, and rank 2 is on n2.
fn sample(rank: usize) -> String {
    fs::read_to_string(format!("{ROOT}/tests/traces/v1/rank-{rank}.jsonl")).unwrap()
}

/// The whole lines of a sample before the first that holds `text`.
fn sample_before(rank: usize, text: &str) -> String {
    let trace = sample(rank);
    let newline = trace[..trace.find(text).unwrap()].rfind('\n').unwrap();
    trace[..=newline].to_owned()
}

/// The only job in the report on these three traces.
fn report_on(traces: [&str; 3]) -> Result<Value, Missing> {
    let (_guard, folder) = scratch();
    let names = ["rank-0.n1.90.jsonl", "rank-1.n1.91.jsonl", "rank-2.n2.92.jsonl"];
    for (name, trace) in names.iter().zip(traces) {
        fs::write(format!("{folder}/{name}"), trace).unwrap();
    }
    let report = Job::alone().run(&[PMISHIM, "report", "--json", &folder])?.exits(0).is_quiet().json();
    assert_eq!(report["jobs"].as_array().unwrap().len(), 1, "{report}");
    Ok(report["jobs"][0].clone())
}

/// The kind and the ranks of each finding.
fn findings(job: &Value) -> Vec<String> {
    let mut found = Vec::new();
    for finding in job["findings"].as_array().unwrap() {
        found.push(format!("{} {}", finding["kind"].as_str().unwrap(), finding["ranks"].as_str().unwrap()));
    }
    found
}

tests!(
    fn ranks_with_host_names_of_their_own_are_still_one_node() {
        let setup = "hostname box$PMI_RANK; mount -t tmpfs tmpfs /dev/shm";
        let summary = check_in_containers(&two_nodes(), setup)?.exits(0).json();
        assert_eq!(summary["nodes"], nodes("box0", "box3"));
    }

    fn nodes_with_one_host_name_are_told_apart_whatever_the_value_limit() {
        for limit in ["1024", "16"] {
            let job = two_nodes().env("PMISHIM_VALUE_MAX", limit);
            let summary = check_in_containers(&job, "hostname box")?.exits(0).json();
            assert_eq!(summary["nodes"], nodes("box", "box"));
        }
    }

    fn a_rank_on_another_kernel_contradicts_the_mapping() {
        let setup =
            "if [ $PMI_RANK = 1 ]; then echo other >id; mount --bind id /proc/sys/kernel/random/boot_id; fi";
        check_in_containers(&two_nodes(), setup)?
            .exits(1)
            .prints("puts rank 1 with the ranks on n1, but it runs on another machine of that name");
    }

    fn a_rank_on_another_node_of_the_cluster_contradicts_the_mapping() {
        let enter = "nsenter --target $(cat /run/with-slurm/n2.pid) --net --uts --mount";
        let script = format!("[ $PMI_RANK = 1 ] && exec {enter} \"$0\" check; exec \"$0\" check");
        two_nodes()
            .run(&["sh", "-c", &script, PMISHIM])?
            .exits(1)
            .prints("puts rank 1 with the ranks on n1, but it runs on n2")
            .prints("ranks per node: 3 on n2; 2 on n1");
    }

    fn a_finished_job_that_filled_its_trace_folder_is_not_called_stuck() {
        let (_guard, folder) = scratch();
        let on_n1 = format!("{ROOT}/tests/cluster/node-rsh n1");
        let script = format!(
            "{on_n1} mount -t tmpfs -o size=8k tmpfs {folder} && PMISHIM_TRACE_DIR={folder} \"$@\" \
             >/dev/null && {on_n1} {PMISHIM} report --json {folder}"
        );
        let outcome = Launcher::Hydra
            .with(Placement::ONE_NODE)
            .run_inside(&["sh", "-c", &script, "sh"], &[&client("conformance"), "1"])?;
        let report = outcome.exits(0).json();
        let mut found = findings(&report["jobs"][0]);
        // The client asks for an absent key, and a trace may get that far.
        found.retain(|finding| !finding.starts_with("key_never_put"));
        assert_eq!(found, ["cut_trace 0-3"]);
    }

    fn a_trace_is_cut_wherever_it_ends_without_a_newline() {
        let whole = sample(2);
        let in_barrier = sample_before(2, r#""barrier":2,"result""#);
        for cut in ["", &whole[..5], &whole[..60], in_barrier.trim_end(), &whole[..in_barrier.len() + 30]] {
            let job = report_on([&sample(0), &sample(1), cut])?;
            assert_eq!(findings(&job), ["cut_trace 2"], "{cut}");
            assert!(job["verdict"].as_str().unwrap().starts_with("rank 2 on n2: the trace is cut"), "{job}");
            assert_eq!(job["ok"], false);
        }
    }

    fn a_finalized_trace_needs_no_last_newline() {
        let job = report_on([&sample(0), &sample(1), sample(2).trim_end()])?;
        assert_eq!(job["verdict"], "every traced rank finished");
    }

    fn a_cut_rank_is_not_blamed_for_a_stuck_barrier() {
        let waiting = sample_before(0, r#""barrier":2,"result""#);
        let missing = sample_before(1, r#""barrier":2"#);
        let job = report_on([&waiting, &missing, ""])?;
        assert_eq!(job["verdict"], "1 rank stuck in PMI_Barrier #2; missing ranks: 1 on n1");
        assert_eq!(findings(&job), ["stuck_barrier 1", "missing_rank 1", "cut_trace 2"]);
    }

    fn traces_joined_into_one_file_are_refused() {
        let (_guard, folder) = scratch();
        fs::write(format!("{folder}/all.jsonl"), sample(0) + &sample(1)).unwrap();
        Job::alone().run(&[PMISHIM, "report", &folder])?.exits(1).says("holds the traces of several ranks");
    }

    fn ranks_that_know_no_name_join_the_nearest_job() {
        const JOBS: u64 = 50;
        let (_guard, folder) = scratch();
        for job in 0..JOBS {
            for rank in 0..2 {
                let header = json!({
                    "event": "header", "format": "pmishim-trace", "version": 1,
                    "time_us": job * 1000 + rank, "rank": rank, "size": 2, "host": format!("n{job}"),
                });
                fs::write(format!("{folder}/rank-{rank}.n{job}.1.jsonl"), format!("{header}\n")).unwrap();
            }
        }
        let report = Job::alone().run(&[PMISHIM, "report", "--json", &folder])?.exits(0).json();
        let jobs = report["jobs"].as_array().unwrap();
        assert_eq!(jobs.len() as u64, JOBS);
        for job in jobs {
            assert!(job["traced"] == 2 && job["hosts"] == 1, "{job}");
        }
    }
);
