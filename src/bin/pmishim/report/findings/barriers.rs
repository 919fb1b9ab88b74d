//! Barriers that never ended, or that some ranks held up.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use pmishim::model::ranks::RankSet;
use pmishim::model::text::counted;

use super::finding::{Finding, Groups, Kind, located, set_of};
use crate::report::job::Job;
use crate::report::observation::Observation;
use crate::report::rank::Rank;
use crate::timing::micros;

const HOSTS_SHOWN: usize = 8;
const RANGES_SHOWN: usize = 8;
/// Shorter waits are the scheduler's doing.
const NOTABLE_DELAY_US: u64 = 20_000;

/// The first barrier that some rank has not left, and where the ranks are that it lacks.
pub fn stuck_barrier(job: &Job) -> Vec<Finding> {
    let Some(barrier) = job.stuck_barrier() else { return Vec::new() };
    let waiting = job.ranks.iter().filter(|rank| rank.waits_in(barrier.number)).count();
    let missing: Vec<&Rank> = job.ranks.iter().filter(|rank| rank.is_missing_from(barrier.number)).collect();
    let untraced = job.untraced();

    let cause = if missing.is_empty() && untraced.is_empty() {
        cause_with_none_missing(job, barrier.number).to_owned()
    } else {
        format!("missing ranks: {}", list_by_host(&missing, &untraced))
    };
    let text = format!("{} stuck in {}; {cause}", counted(waiting, "rank"), barrier.call);
    let mut findings = vec![Finding::new(Kind::StuckBarrier, &set_of(&missing).union(&untraced), text)];

    let mut by_whereabouts = Groups::new();
    for rank in missing {
        // The others have findings of their own.
        if rank.role.is_none() {
            by_whereabouts.add(rank.whereabouts(), rank);
        }
    }
    for (whereabouts, ranks) in by_whereabouts.in_order() {
        findings.push(Finding::about(Kind::MissingRank, &ranks, &whereabouts));
    }
    findings
}

fn cause_with_none_missing(job: &Job, barrier: u32) -> &'static str {
    if job.ranks.iter().any(|rank| rank.is_cut && !rank.has_left(barrier)) {
        "every rank with a whole trace reached it, and the cut traces do not tell"
    } else if job.ranks.iter().any(|rank| rank.role.is_some()) || !job.observed_without_trace.is_empty() {
        "every traced rank reached it"
    } else if job.is_traced_in_part() {
        "every traced rank reached it, so look at those that PMISHIM_TRACE_RANKS left out"
    } else {
        "every rank reached it, so the job was killed or the launcher is stuck"
    }
}

/// As in `3 on n2, 5-6 on n3, 0 (no trace)`.
fn list_by_host(missing: &[&Rank], untraced: &RankSet) -> String {
    let mut by_host = Groups::new();
    for rank in missing {
        by_host.add(&rank.host, rank);
    }
    let hosts = by_host.in_order();

    let mut items = Vec::new();
    for (host, ranks) in hosts.iter().take(HOSTS_SHOWN) {
        items.push(format!("{} on {host}", set_of(ranks).abbreviated(RANGES_SHOWN)));
    }
    if hosts.len() > HOSTS_SHOWN {
        items.push(format!("others on {}", counted(hosts.len() - HOSTS_SHOWN, "more host")));
    }
    if !untraced.is_empty() {
        items.push(format!("{} (no trace)", untraced.abbreviated(RANGES_SHOWN)));
    }
    items.join(", ")
}

/// How long a rank was in a barrier.
struct Wait<'a> {
    rank: &'a Rank,
    duration_us: u64,
}

/// The slowest first. The rank that came last waited least, whatever the hosts' clocks say.
pub fn slow_barriers(job: &Job) -> Vec<Finding> {
    let mut delays = Vec::new();
    for (number, mut waits) in waits_by_barrier(job) {
        waits.sort_by_key(|wait| wait.duration_us);
        let shortest = waits[0].duration_us;
        let delay = waits[waits.len() - 1].duration_us - shortest;
        if delay < NOTABLE_DELAY_US {
            continue;
        }
        let mut late = Vec::new();
        for wait in &waits {
            // Those that came in the last tenth of the delay share the blame.
            if wait.duration_us - shortest <= delay / 10 {
                late.push(wait.rank);
            }
        }
        let mut text = format!(
            "barrier #{number} was held up by {}, {} after the first arrival",
            located(&late),
            micros(delay)
        );
        let observed = shared_observation(&late, number);
        if let Some(observed) = &observed {
            text += &format!("; meanwhile: {}", observed.describe());
        }
        delays.push((delay, Finding { observed, ..Finding::new(Kind::SlowBarrier, &set_of(&late), text) }));
    }
    delays.sort_by_key(|(delay, _)| Reverse(*delay));
    delays.into_iter().map(|(_, finding)| finding).collect()
}

/// What a stall report saw while `ranks` held up `barrier`, if it was the same for all.
fn shared_observation(ranks: &[&Rank], barrier: u32) -> Option<Observation> {
    let (first, others) = ranks.split_first()?;
    let mut shared = first.past_observations.get(&barrier)?.clone();
    for rank in others {
        let observation = rank.past_observations.get(&barrier)?;
        if observation.without_place() != shared.without_place() {
            return None;
        }
        shared.widen(observation);
    }
    Some(shared)
}

/// Leaves out the barriers after a trace was cut, since that rank may be the one that came last.
fn waits_by_barrier(job: &Job) -> BTreeMap<u32, Vec<Wait<'_>>> {
    let mut last_known = u32::MAX;
    for rank in job.cut_ranks() {
        last_known = last_known.min(rank.barriers_passed());
    }
    let mut waits: BTreeMap<u32, Vec<Wait>> = BTreeMap::new();
    for rank in &job.ranks {
        for (&number, span) in rank.barriers.range(..=last_known) {
            waits.entry(number).or_default().push(Wait { rank, duration_us: span.duration() });
        }
    }
    waits
}
