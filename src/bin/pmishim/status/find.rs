//! Finds the user's running jobs.

use std::collections::BTreeMap;
use std::path::Path;

use pmishim::agent::rendezvous;
use pmishim::model::status::NodeStatus;
use pmishim::node::status::running_jobs;
use pmishim::protocol::agent::Survey;
use pmishim::sys::{procfs, task, thread};

use super::jobs::{Job, Rank};
use super::tasks::{self, SEARCH_LIMIT};
use crate::output;

pub fn this_node() -> Vec<Job> {
    let mut jobs = Vec::new();
    let mut members = Vec::new();
    for job in running_jobs() {
        members.extend(job.records.values().filter_map(|record| record.process.local_pid()));
        let agent =
            job.records.values().filter(|record| record.is_alive()).find_map(|record| record.agent.clone());
        jobs.push(Job { agent, ..inspect(NodeStatus::of(&job)) });
    }
    jobs.extend(tasks::jobs_without_records(&members).into_iter().map(inspect));
    jobs
}

fn inspect(mut node: NodeStatus) -> Job {
    let programs = inspect_programs(&mut node);
    let mut job = Job::of(&node);
    for status in &node.ranks {
        let local_program = programs.get(&status.rank).copied();
        job.ranks.push(Rank { is_local: true, local_program, ..Rank::new(&node.host, status) });
    }
    job
}

/// Finds out what this node's ranks are doing. Returns, by rank, what a debugger should attach to.
pub fn inspect_programs(node: &mut NodeStatus) -> BTreeMap<u32, u32> {
    let first_pids: Vec<Option<u32>> = node.ranks.iter().map(|status| status.pid).collect();
    node.inspect();
    let mut programs = BTreeMap::new();
    for (status, first) in node.ranks.iter().zip(first_pids) {
        if let (Some(first), Some(culprit), false) = (first, status.pid, status.has_ended) {
            programs.insert(status.rank, real_program(first, culprit));
        }
    }
    programs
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

/// For a job behind `pmishim run`: adds what its agent hears from the other nodes.
pub fn add_other_nodes(job: &mut Job, with_stacks: bool) {
    let Some(agent) = &job.agent else { return };
    match rendezvous::ask_for_status(agent, with_stacks) {
        Ok(survey) => add_survey(job, survey),
        Err(error) => {
            output::warn(&format!("cannot ask the agent of job {} for other nodes: {error}", job.label()))
        }
    }
}

fn add_survey(job: &mut Job, survey: Survey) {
    for node in &survey.nodes {
        job.ranks.extend(node.status.ranks.iter().map(|status| Rank::new(&node.status.host, status)));
    }
    job.put_in_order();
    for (ranks, stack) in survey.nodes.iter().flat_map(|node| &node.stacks) {
        for number in ranks.iter() {
            if let Ok(index) = job.ranks.binary_search_by_key(&number, |rank| rank.rank) {
                job.ranks[index].set_stack(stack.clone());
            }
        }
    }
    job.note_unanswered();
    job.silent_hosts = survey.silent_hosts;
    job.link_problem = survey.link_problem;
}
