//! `pmishim check`.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use pmishim::model::layout::Layout;
use pmishim::model::ranks::RankSet;
use pmishim::model::text::counted;
use pmishim::observe::call;
use pmishim::observe::identity;
use pmishim::session::{self, Session, Space};
use serde::Serialize;

use crate::output::{self, Spread};

/// Test that a job can start, with no MPI
///
/// Every rank puts a value and verifies those of several others. Rank 0 also checks the process mapping
/// against the ranks' hosts, and prints one summary.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  srun -N 64 --ntasks-per-node 8 pmishim check
  PMISHIM_TIMEOUT=2m mpirun -n 16 pmishim check --json

The exit status is 0 if the exchange was right, and 1 if not.")]
pub struct Options {
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

const PHASES: [&str; 4] = ["init", "put", "barrier", "get"];
const NODES_SHOWN: usize = 16;

#[derive(Serialize)]
struct Summary {
    ok: bool,
    backend: &'static str,
    library: Option<PathBuf>,
    size: u32,
    nodes: Vec<Node>,
    phases: BTreeMap<&'static str, Spread>,
    slowest_node: SlowestNode,
    problems: Vec<String>,
}

#[derive(Serialize)]
struct Node {
    host: String,
    count: usize,
    ranks: String,
}

/// The node that reached the barrier last, and how long after the first.
#[derive(Serialize)]
struct SlowestNode {
    host: String,
    late_us: u64,
}

/// What a rank tells rank 0.
struct Outcome {
    times: [u64; 4],
    wrong_values: u64,
    host: String,
}

pub fn check(options: &Options) -> Result<ExitCode> {
    let start = Instant::now();
    let Ok(session) = call::run("PMI_Init", &[], session::init) else { return Ok(ExitCode::FAILURE) };
    let (passed, summary) = exchange(&session, start)
        .unwrap_or_else(|error| session::abort(1, format!("the check failed: {error}").as_bytes()));
    if let Some(summary) = &summary {
        output::print_as(options.json, summary, describe)?;
    }
    let finalized = call::run("PMI_Finalize", &[], session::finalize).is_ok();
    Ok(output::exit_code(passed && finalized))
}

/// A value of a realistic length, with the characters that launchers are known to mangle.
fn value_of(rank: u32, session: &Session) -> Vec<u8> {
    format!("{rank} ;=/\\\u{192}").bytes().cycle().take(256.min(session.value_max - 1)).collect()
}

fn put(session: &Session, key: &str, value: &[u8]) -> pmishim::model::error::Result<()> {
    call::run("PMI_KVS_Put", &[("key", key.into()), ("value", value.into())], |_| {
        session.put(&Space::JOB, key.as_bytes(), value)
    })
}

fn get(session: &Session, key: &str) -> pmishim::model::error::Result<Vec<u8>> {
    call::run("PMI_KVS_Get", &[("key", key.into())], |call| {
        session.get(call, &Space::JOB, key.as_bytes(), None, |value| Ok(value.to_vec()))
    })
}

fn barrier(session: &Session) -> pmishim::model::error::Result<()> {
    call::run("PMI_Barrier", &[], |call| session.barrier(call))
}

fn exchange(session: &Session, mut start: Instant) -> Result<(bool, Option<Summary>)> {
    let (rank, size) = (session.job.rank, session.job.size);
    let mut lap = || std::mem::replace(&mut start, Instant::now()).elapsed().as_micros() as u64;
    let init = lap();
    put(session, &format!("check.{rank}"), &value_of(rank, session))?;
    let put_time = lap();
    barrier(session)?;
    let barrier_time = lap();
    // Peers at doubling distances reach near and far nodes, in a number that stays small.
    let peers = (0..size.ilog2() + 1).map(|power| (rank + (1 << power)) % size);
    let wrong_values = peers
        .filter(|&peer| get(session, &format!("check.{peer}")).ok() != Some(value_of(peer, session)))
        .count();
    let outcome = format!("{init} {put_time} {barrier_time} {} {wrong_values} {}", lap(), identity::host());
    put(session, &format!("outcome.{rank}"), outcome.as_bytes())?;
    barrier(session)?;
    let summary = (rank == 0).then(|| summarise(session)).transpose()?;
    // No rank leaves, and perhaps ends the job, while rank 0 still reads.
    barrier(session)?;
    Ok((wrong_values == 0 && summary.as_ref().is_none_or(|summary| summary.ok), summary))
}

fn summarise(session: &Session) -> Result<Summary> {
    let size = session.job.size;
    let read = |rank| -> Result<Outcome> {
        let text = String::from_utf8(get(session, &format!("outcome.{rank}"))?)?;
        let mut words = text.splitn(6, ' ');
        let mut number = || words.next().unwrap_or_default().parse::<u64>();
        let (times, wrong_values) = ([number()?, number()?, number()?, number()?], number()?);
        Ok(Outcome { times, wrong_values, host: words.next().unwrap_or_default().to_owned() })
    };
    let outcomes: Vec<Outcome> = (0..size).map(read).collect::<Result<_>>()?;

    let mut by_host: HashMap<&str, Vec<u32>> = HashMap::new();
    (0..).zip(&outcomes).for_each(|(rank, outcome)| by_host.entry(&outcome.host).or_default().push(rank));
    let mut by_host: Vec<_> = by_host.into_iter().collect();
    by_host.sort_unstable_by_key(|(_, ranks)| ranks[0]);
    let nodes = by_host.into_iter().map(|(host, ranks)| Node {
        host: host.to_owned(),
        count: ranks.len(),
        ranks: RankSet::from_iter(ranks).to_string(),
    });

    let misled: RankSet =
        (0..).zip(&outcomes).filter(|(_, outcome)| outcome.wrong_values > 0).map(|(rank, _)| rank).collect();
    let misled = (!misled.is_empty())
        .then(|| format!("ranks {} read values that are absent or wrong", misled.abbreviated(8)));
    let problems: Vec<String> = misled.into_iter().chain(mapping_problem(session, &outcomes)).collect();

    // Clocks may differ between hosts, but the rank that came last waited least.
    let wait = |outcome: &Outcome| outcome.times[2];
    let last = outcomes.iter().min_by_key(|outcome| wait(outcome)).unwrap_or(&outcomes[0]);
    let late_us = outcomes.iter().map(wait).max().unwrap_or(0) - wait(last);
    let phase = |(index, name): (usize, &&'static str)| {
        Some((*name, Spread::of(outcomes.iter().map(|outcome| outcome.times[index]))?))
    };
    Ok(Summary {
        ok: problems.is_empty(),
        backend: session.chosen.kind.name(),
        library: session.chosen.file.clone(),
        size,
        nodes: nodes.collect(),
        phases: PHASES.iter().enumerate().filter_map(phase).collect(),
        slowest_node: SlowestNode { host: last.host.clone(), late_us },
        problems,
    })
}

/// Several nodes on one host are fine, as in a test instance of Flux. One node on two hosts is not.
fn mapping_problem(session: &Session, outcomes: &[Outcome]) -> Option<String> {
    let layout = Layout::parse(&get(session, "PMI_process_mapping").ok()?, session.job.size)?;
    let mut hosts: HashMap<u32, &str> = HashMap::new();
    layout.node_of_each_rank().zip(outcomes).enumerate().find_map(|(rank, (node, outcome))| {
        let host = *hosts.entry(node).or_insert(&outcome.host);
        (host != outcome.host).then(|| {
            format!(
                "the process mapping puts rank {rank} with the ranks on {host}, but it runs on {}",
                outcome.host
            )
        })
    })
}

fn describe(summary: &Summary) -> Vec<String> {
    let library = summary.library.as_ref().map_or_else(String::new, |file| format!(" ({})", file.display()));
    let verdict = if summary.ok { "ok" } else { "FAILED" };
    let mut lines = vec![format!(
        "pmishim check: {verdict}, {} on {}",
        counted(summary.size, "rank"),
        counted(summary.nodes.len(), "node")
    )];
    lines.extend(summary.problems.iter().map(|problem| format!("problem: {problem}")));
    lines.push(format!("back end: {}{library}", summary.backend));
    if summary.backend == "singleton" {
        lines.push("no launcher was tested; try: mpirun -n 4 pmishim check".to_owned());
    }
    let mut by_count: BTreeMap<usize, Vec<&str>> = BTreeMap::new();
    summary.nodes.iter().for_each(|node| by_count.entry(node.count).or_default().push(&node.host));
    let groups = by_count.iter().rev().map(|(count, hosts)| match hosts.len() {
        1 => format!("{count} on {}", hosts[0]),
        ..=NODES_SHOWN => format!("{count} each on {}", hosts.join(", ")),
        nodes => format!("{count} each on {nodes} nodes"),
    });
    lines.push(format!("ranks per node: {}", groups.collect::<Vec<_>>().join("; ")));
    let SlowestNode { host, late_us } = &summary.slowest_node;
    lines.push(format!(
        "slowest node: {host}, whose last rank reached the barrier {} after the job's first",
        output::micros(*late_us)
    ));
    lines.push(Spread::HEADING.to_owned());
    lines.extend(PHASES.iter().filter_map(|phase| Some(summary.phases.get(phase)?.row(phase))));
    lines
}
