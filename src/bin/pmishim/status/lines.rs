//! Jobs as text. Every line begins with its job and host, so that it can be sorted among other nodes' lines.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pmishim::model::ranks::RankSet;
use pmishim::model::status::Progress;
use pmishim::model::text::{counted, duration};
use pmishim::observe::advice::NO_LINK;

use super::jobs::{Job, Rank};
use super::stacks::StackTree;

const HOSTS_SHOWN: usize = 4;
const PIDS_SHOWN: usize = 4;
/// For one job. A node's ranks fit even if no two are alike.
const LINES_SHOWN: usize = 256;

pub fn describe(jobs: &[Job]) -> Vec<String> {
    let mut lines = Vec::new();
    for job in jobs {
        let groups = alike_ranks(job);
        for ranks in groups.iter().take(LINES_SHOWN) {
            lines.push(format!("{} {}", beginning(job, ranks), describe_alike(ranks)));
        }
        if groups.len() > LINES_SHOWN {
            let more = counted(groups.len() - LINES_SHOWN, "more line");
            lines.push(format!("{} ...: {more}; --json lists every rank", job.label()));
        }
        lines.extend(describe_unanswered(job));
        lines.extend(describe_stacks(job));
    }
    lines
}

fn describe_unanswered(job: &Job) -> Vec<String> {
    let mut unplaced: RankSet =
        job.unanswered.as_deref().and_then(|text| text.parse().ok()).unwrap_or_default();
    let mut lines = Vec::new();
    for (host, ranks) in job.silent_hosts.iter().take(LINES_SHOWN) {
        lines.push(format!(
            "{} {host}: {}: no answer. The node is stopped or down",
            job.label(),
            ranks.named()
        ));
        unplaced = unplaced.minus(ranks);
    }
    if !unplaced.is_empty() {
        let why = job.link_problem.as_deref().unwrap_or(NO_LINK);
        lines.push(format!("{} ?: {}: no answer: {why}", job.label(), unplaced.named()));
    }
    lines
}

/// The smallest groups come first: in a job that hangs, they are usually the cause.
fn alike_ranks(job: &Job) -> Vec<Vec<&Rank>> {
    let mut groups: BTreeMap<_, Vec<&Rank>> = BTreeMap::new();
    for rank in &job.ranks {
        groups.entry((progress(rank), state(rank), &rank.command)).or_default().push(rank);
    }
    let mut groups: Vec<Vec<&Rank>> = groups.into_values().collect();
    groups.sort_by_key(|ranks| (ranks.len(), ranks[0].rank));
    groups
}

fn hosts_of<'a>(ranks: &[&'a Rank]) -> BTreeSet<&'a str> {
    ranks.iter().map(|rank| rank.host.as_str()).collect()
}

fn set_of(ranks: &[&Rank]) -> RankSet {
    ranks.iter().map(|rank| rank.rank).collect()
}

/// As in `1234.0 n1,n2:`.
fn beginning(job: &Job, ranks: &[&Rank]) -> String {
    let hosts = Vec::from_iter(hosts_of(ranks));
    if hosts.len() > HOSTS_SHOWN {
        format!("{} {}+{}:", job.label(), hosts[0], hosts.len() - 1)
    } else {
        format!("{} {}:", job.label(), hosts.join(","))
    }
}

/// As in `ranks 0-1 (pids 70 73, ./app): in PMI_Barrier #1 for 12 s`.
fn describe_alike(ranks: &[&Rank]) -> String {
    let first = ranks[0];
    let mut text = set_of(ranks).named();
    let process: Vec<String> = pids(ranks).into_iter().chain(first.command.clone()).collect();
    if !process.is_empty() {
        text += &format!(" ({})", process.join(", "));
    }
    text += &format!(": {}", progress(first));
    if let Some(time) = time_in_call(ranks) {
        text += &format!(" for {time}");
    }
    if let Some(state) = state(first) {
        text += &format!(": {state}");
    }
    text
}

/// In the order of the ranks. Those of several hosts would mean nothing.
fn pids(ranks: &[&Rank]) -> Option<String> {
    if hosts_of(ranks).len() > 1 {
        return None;
    }
    let mut pids = Vec::new();
    for rank in ranks.iter().take(PIDS_SHOWN) {
        pids.push(rank.pid?.to_string());
    }
    if ranks.len() > PIDS_SHOWN {
        pids.push("...".to_owned());
    }
    Some(format!("{} {}", if ranks.len() == 1 { "pid" } else { "pids" }, pids.join(" ")))
}

fn progress(rank: &Rank) -> String {
    match (rank.stage, &rank.call) {
        (Progress::NoInit | Progress::Finalized, Some(call)) => format!("in `pmishim run`'s own {call}"),
        (_, Some(call)) => format!("in {call}"),
        (Progress::Unknown, None) => "no PMI_Init seen".to_owned(),
        (Progress::NoInit, None) => "has not called PMI_Init".to_owned(),
        (Progress::InInit, None) => "in PMI_Init".to_owned(),
        (Progress::InitFailed, None) => "PMI_Init has failed".to_owned(),
        (Progress::Initialized, None) if rank.barriers_passed == 0 => "after PMI_Init".to_owned(),
        (Progress::Initialized, None) => format!("after barrier #{}", rank.barriers_passed),
        (Progress::Finalized, None) => "after PMI_Finalize".to_owned(),
    }
}

/// Ranks in one call wait for it in different ways, and that tells nothing.
fn state(rank: &Rank) -> Option<&String> {
    let is_notable = matches!(rank.kind.as_deref(), Some("stopped" | "debugged" | "exited" | "killed"));
    if rank.call.is_none() || is_notable { rank.state.as_ref() } else { None }
}

fn time_in_call(ranks: &[&Rank]) -> Option<String> {
    let shortest = Duration::from_micros(ranks.iter().filter_map(|rank| rank.call_us).min()?);
    let longest = Duration::from_micros(ranks.iter().filter_map(|rank| rank.call_us).max()?);
    if longest - shortest <= longest / 5 {
        return Some(duration(longest));
    }
    Some(format!("{} to {}", duration(shortest), duration(longest)))
}

fn describe_stacks(job: &Job) -> Vec<String> {
    let mut tree = StackTree::default();
    let mut by_problem: BTreeMap<&str, Vec<&Rank>> = BTreeMap::new();
    for rank in &job.ranks {
        if let Some(stack) = &rank.stack {
            tree.add(rank.rank, stack);
        } else if let Some(problem) = &rank.stack_problem {
            by_problem.entry(problem).or_default().push(rank);
        }
    }
    let mut lines = tree.describe();
    for (problem, ranks) in by_problem {
        lines.push(format!("{}: no stack: {problem}", set_of(&ranks).named()));
    }
    let asked: Vec<&Rank> = job.ranks.iter().filter(|rank| rank.was_asked_for_stack()).collect();
    let beginning = beginning(job, &asked);
    lines.iter().map(|line| format!("{beginning} {line}")).collect()
}
