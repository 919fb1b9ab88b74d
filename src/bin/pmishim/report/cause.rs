//! Tells the ranks that caused a job's failure from those that were ended because of it.

use std::collections::HashMap;

use super::job::Job;
use super::rank::{Rank, Role};

/// What is left of the differences between hosts' clocks once they are aligned.
const CLOCK_DOUBT_US: i64 = 50_000;

pub fn assign_roles(job: &mut Job) {
    let failed = first_to_fail(job);
    let has_failure = !failed.is_empty();
    for index in failed {
        job.ranks[index].role = Some(Role::Failed);
    }
    // Once a rank has failed, others may simply have had no time to begin.
    let is_start_late = !has_failure && is_start_late(job);
    let mut has_cause = has_failure || !job.observed_without_trace.is_empty();
    for rank in &mut job.ranks {
        let was_seen_late = rank.observation.as_ref().is_some_and(|seen| !seen.is_of_an_end());
        let is_late = was_seen_late || (is_start_late && rank.is_yet_to_begin_pmi());
        if rank.role.is_none() && is_late {
            rank.role = Some(Role::Late);
            has_cause = true;
        }
    }
    for rank in &mut job.ranks {
        if rank.role.is_none() && has_cause && rank.was_terminated() {
            rank.role = Some(Role::Victim);
        }
    }
}

/// Ranks that have begun PMI may wait for the others outside any PMI call, as MPICH's do in shared memory.
fn is_start_late(job: &Job) -> bool {
    let has_hung = job.stuck_barrier().is_some() || job.ranks.iter().any(Rank::was_terminated);
    has_hung && job.ranks.iter().any(Rank::has_begun_pmi)
}

/// Something that a rank did by itself, and that ends a job.
struct Fault {
    time: i64,
    text: String,
}

/// The places in `job.ranks` of the first rank that failed by itself, and of those that failed alike.
fn first_to_fail(job: &Job) -> Vec<usize> {
    let end = JobEnd::of(job);
    let mut faults = Vec::new();
    for (index, rank) in job.ranks.iter().enumerate() {
        if let Some(fault) = fault_of(job, rank, &end) {
            faults.push((index, fault));
        }
    }
    let mut places = Vec::new();
    let Some((_, first)) = faults.iter().min_by_key(|(_, fault)| fault.time) else { return places };
    for (index, fault) in &faults {
        if fault.text == first.text {
            places.push(*index);
        }
    }
    places
}

fn fault_of(job: &Job, rank: &Rank, end: &JobEnd<'_>) -> Option<Fault> {
    // A rank that gives up waiting, or whose barrier fails, suffers from what another rank has done.
    let has_waited_in_vain = end.has_stalled && rank.pending.iter().any(|pending| pending.barrier.is_some());
    if has_waited_in_vain || rank.failure.as_ref().is_some_and(|failure| failure.is_of_barrier) {
        return None;
    }
    let (time, text) = if let Some(abort) = rank.abort() {
        (abort.since, abort.text.clone())
    } else if let Some(ending) = &rank.ending {
        if ending.is_crash() {
            return Some(Fault { time: job.time(rank, ending.time), text: ending.describe() });
        }
        // A program that needs no PMI is at fault only if others wait for it.
        let is_harmless = ending.is_healthy() || (ending.code == 0 && !ending.used_pmi && !end.is_pmi_job);
        if is_harmless || (ending.is_termination() && !ending.is_kill()) {
            return None;
        }
        (ending.time, ending.describe())
    } else if let Some(failure) = &rank.failure
        && !rank.finalized
    {
        (failure.time, failure.call.clone())
    } else if let Some(observation) = &rank.observation
        && observation.is_of_an_end()
        && !observation.is_of_a_termination()
    {
        (rank.last_active, observation.without_place().describe())
    } else {
        return None;
    };
    let time = job.time(rank, time);
    // A program may catch the launcher's signal, and exit with a status of its own.
    if end.has_begun_by(time, &rank.host) { None } else { Some(Fault { time, text }) }
}

/// How the job as a whole came to its end.
struct JobEnd<'a> {
    /// When the launcher began to end ranks.
    by_host: HashMap<&'a str, i64>,
    anywhere: Option<i64>,
    /// Whether some rank has used PMI and has not finalized.
    is_pmi_job: bool,
    /// Whether some rank has reported a stall.
    has_stalled: bool,
}

impl<'a> JobEnd<'a> {
    fn of(job: &'a Job) -> Self {
        let mut by_host = HashMap::new();
        for rank in &job.ranks {
            if let Some(ending) = &rank.ending
                && ending.is_termination()
                && !ending.is_kill()
            {
                let time = job.time(rank, ending.time);
                let earliest = by_host.entry(rank.host.as_str()).or_insert(time);
                *earliest = time.min(*earliest);
            }
        }
        let is_pmi_job = job.ranks.iter().any(|rank| rank.has_begun_pmi() && !rank.finalized);
        let has_stalled = job.ranks.iter().any(|rank| rank.has_stalled);
        Self { anywhere: by_host.values().copied().min(), by_host, is_pmi_job, has_stalled }
    }

    fn has_begun_by(&self, time: i64, host: &str) -> bool {
        match (self.by_host.get(host), self.anywhere) {
            (Some(&here), _) => here < time,
            (None, Some(elsewhere)) => elsewhere + CLOCK_DOUBT_US < time,
            (None, None) => false,
        }
    }
}
