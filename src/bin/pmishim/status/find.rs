//! Finds the user's running jobs.

use std::path::Path;

use pmishim::node::status::running_jobs;
use pmishim::observe::late::{NodeStatus, remote};
use pmishim::session::Process;
use pmishim::sys::{procfs, task, thread};

use super::jobs::{Job, Rank};
use super::tasks::{self, SEARCH_LIMIT};
use crate::output;

pub fn this_node() -> Vec<Job> {
    let mut nodes = Vec::new();
    let mut members = Vec::new();
    for job in running_jobs() {
        members.extend(job.records.values().filter_map(|record| record.process.local_pid()));
        nodes.push(NodeStatus::of(&job));
    }
    nodes.extend(tasks::jobs_without_records(&members));

    let mut jobs = Vec::new();
    for node in nodes {
        jobs.push(inspect(node));
    }
    jobs
}

fn inspect(mut node: NodeStatus) -> Job {
    let programs: Vec<Option<u32>> = node.ranks.iter().map(|status| status.pid).collect();
    node.inspect();
    let mut job = Job::of(&node);
    for (status, program) in node.ranks.iter().zip(programs) {
        let mut rank = Rank::new(&node.host, status);
        rank.is_local = true;
        if let (Some(program), Some(culprit), false) = (program, status.pid, status.has_ended) {
            rank.local_program = Some(real_program(program, culprit));
        }
        job.ranks.push(rank);
    }
    job
}

/// `first` may be a script, and its descendant `culprit` a tool that the real program has started.
fn real_program(first: u32, culprit: u32) -> u32 {
    if first == culprit {
        return culprit;
    }
    let search = move || {
        let mut pid = culprit;
        while procfs::find_mapped_file(pid, is_parallel_library).is_none() {
            if pid == first {
                return None;
            }
            pid = task::status(pid)?.parent;
        }
        Some(pid)
    };
    match thread::within(SEARCH_LIMIT, search) {
        Ok(Some(Some(pid))) => pid,
        _ => culprit,
    }
}

fn is_parallel_library(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"libmpi") || name.starts_with(b"libpmi")
}

/// With `PMISHIM_SHARED_DIR`, adds what the nodes of the user's jobs answer there.
pub fn add_other_nodes(jobs: &mut Vec<Job>) {
    let Some(root) = Process::read_settings().shared_dir else { return };
    let answers = match remote::ask_all_jobs(&root) {
        Ok(answers) => answers,
        Err(error) => return output::warn(&format!("cannot ask other nodes: {}", error.message)),
    };
    for nodes in answers {
        // A node whose ranks are all still in init knows least about the job.
        let Some(best) = nodes.iter().max_by_key(|node| node.backend.is_some()) else { continue };
        let mut job = Job::of(best);
        let names: Vec<Option<String>> = nodes.iter().map(|node| Job::of(node).name).collect();
        if let Some(index) = jobs.iter().position(|local| local.name.is_some() && names.contains(&local.name))
        {
            job.ranks = jobs.remove(index).ranks;
        }
        for node in &nodes {
            job.ranks.extend(node.ranks.iter().map(|status| Rank::new(&node.host, status)));
        }
        job.put_in_order();
        job.note_unanswered();
        jobs.push(job);
    }
}
