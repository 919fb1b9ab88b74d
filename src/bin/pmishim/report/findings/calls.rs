//! Ranks that aborted, failed, or did not come to their end.

use super::finding::{Finding, Groups, Kind};
use crate::report::job::Job;
use crate::report::rank::{Rank, Role};

pub fn unfinished_ranks(job: &Job) -> Vec<Finding> {
    let has_stuck_barrier = job.stuck_barrier().is_some();
    let mut by_state = Groups::new();
    for rank in &job.ranks {
        if let Some(state) = state_of(rank, has_stuck_barrier) {
            by_state.add((state, rank.role), rank);
        }
    }
    let mut findings = Vec::new();
    for (((kind, state), role), ranks) in by_state.in_order() {
        let observed = if ranks.len() == 1 { ranks[0].observation.clone() } else { None };
        findings.push(Finding { role, observed, ..Finding::about(kind, &ranks, &state) });
    }
    findings
}

fn state_of(rank: &Rank, has_stuck_barrier: bool) -> Option<(Kind, String)> {
    if rank.role == Some(Role::Late) {
        return None;
    }
    if let Some(ending) = &rank.ending
        && rank.role == Some(Role::Victim)
    {
        return Some((Kind::ProgramEnded, format!("ended afterwards, with {}", ending.status())));
    }
    if let Some(abort) = rank.abort() {
        return Some((Kind::Aborted, format!("called {}", abort.text)));
    }
    if let Some(failure) = &rank.failure {
        let reason = failure.reason.replace('\n', " ");
        return Some((Kind::FailedCall, format!("{} failed: {reason}", failure.call)));
    }
    // The findings on the barrier say where each rank with a whole trace is.
    if has_stuck_barrier && !rank.is_cut && rank.role.is_none() {
        return None;
    }
    if rank.role == Some(Role::Failed) || rank.ending.as_ref().is_some_and(|ending| !ending.is_healthy()) {
        return Some((Kind::ProgramEnded, rank.whereabouts()));
    }
    if rank.finalized || rank.is_cut {
        return None;
    }
    if let Some(pending) = rank.pending.last() {
        return Some((Kind::StuckCall, format!("stuck in {}", pending.text)));
    }
    if rank.is_yet_to_begin_pmi() {
        return Some((Kind::Unfinished, "has not called PMI_Init: still running, or killed".to_owned()));
    }
    let state = "not finalized, and in no PMI call: still running, or ended outside PMI";
    Some((Kind::Unfinished, state.to_owned()))
}
