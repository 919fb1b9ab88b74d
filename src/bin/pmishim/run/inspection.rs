//! What one wrapper finds out about its node's ranks, when the agent is asked about them.

use std::collections::BTreeMap;
use std::time::Duration;

use pmishim::model::error::{Error, Result};
use pmishim::model::ranks::RankSet;
use pmishim::model::status::{NodeStatus, Progress, RankStatus, Stack};
use pmishim::observe::late::{Finder, Goal};
use pmishim::protocol::agent::{Inspection, NodeAnswer};

use crate::status::{self, StackTool};

/// A rank that works may be asleep at any one moment.
const WATCHING_TIME: Duration = Duration::from_millis(500);

pub fn inspect(finder: &Finder, inspection: Inspection) -> Result<NodeAnswer> {
    let mut node = finder.survey().ok_or_else(|| Error::failed("this rank has no status record"))?;
    let mut stacks = Vec::new();
    let ranks = match inspection {
        Inspection::Late { met, late, barrier: None } => {
            keep(&mut node, &late);
            node.inspect();
            met
        }
        Inspection::Late { met, late, barrier: Some(number) } => {
            let goal =
                if number == 0 { Goal::StartUp } else { Goal::Barrier { session: finder.session(), number } };
            let late_by_records: RankSet = goal.late_ranks(&node).numbers().into_iter().collect();
            let known: RankSet = node
                .ranks
                .iter()
                .filter(|rank| rank.progress != Progress::Unknown)
                .map(|rank| rank.rank)
                .collect();
            keep(&mut node, &late.union(&late_by_records.minus(&met)));
            node.inspect();
            met.union(&known)
        }
        Inspection::Work { met, late } => {
            keep(&mut node, &late);
            node.inspect();
            note_who_works(&mut node.ranks);
            met
        }
        Inspection::All { with_stacks } => {
            let programs = status::inspect_programs(&mut node);
            if with_stacks {
                stacks = take_stacks(&programs);
            }
            node.numbers().into_iter().collect()
        }
    };
    Ok(NodeAnswer { ranks, status: node, stacks })
}

/// A rank in a container of its own may have no record here.
fn keep(node: &mut NodeStatus, ranks: &RankSet) {
    let mut known: BTreeMap<u32, RankStatus> =
        node.ranks.drain(..).map(|status| (status.rank, status)).collect();
    node.ranks = ranks
        .iter()
        .map(|rank| known.remove(&rank).unwrap_or(RankStatus { rank, ..RankStatus::default() }))
        .collect();
}

fn note_who_works(ranks: &mut [RankStatus]) {
    // The bytes that it has written, and its processor time in ticks.
    let counts = |rank: &RankStatus| {
        let process = procfs::process::Process::new(rank.pid? as i32).ok()?;
        let times = process.stat().ok()?;
        Some((process.io().map_or(0, |io| io.wchar), times.utime + times.stime))
    };
    let before: Vec<_> = ranks.iter().map(counts).collect();
    std::thread::sleep(WATCHING_TIME);
    let tenth_of_the_time = procfs::ticks_per_second() * WATCHING_TIME.as_millis() as u64 / 10_000;
    for (rank, before) in ranks.iter_mut().zip(before) {
        if let (Some(before), Some(after)) = (before, counts(rank)) {
            rank.is_working |= after.0 > before.0 || after.1 >= before.1 + tenth_of_the_time;
        }
    }
}

/// `programs` are pids, by rank.
fn take_stacks(programs: &BTreeMap<u32, u32>) -> Vec<(RankSet, Stack)> {
    let pids: Vec<u32> = programs.values().copied().collect();
    let stacks = match StackTool::find() {
        Ok(tool) => status::take_stacks(&tool, &pids),
        Err(error) => vec![Err(error.to_string()); pids.len()],
    };
    let mut ranks_of_stack: BTreeMap<Stack, Vec<u32>> = BTreeMap::new();
    for (&rank, stack) in programs.keys().zip(stacks) {
        ranks_of_stack.entry(stack).or_default().push(rank);
    }
    ranks_of_stack.into_iter().map(|(stack, ranks)| (ranks.into_iter().collect(), stack)).collect()
}
