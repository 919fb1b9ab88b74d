//! What a job's traces show. A new kind of finding takes a `Kind`, and a function in `EXAMINATIONS`.

mod backends;
mod barriers;
mod calls;
mod finding;
mod keys;
mod late;
mod traces;

use pmishim::model::ranks::RankSet;

pub use self::finding::{Finding, Kind};
use super::job::Job;
use super::rank::Role;

const EXAMINATIONS: [fn(&Job) -> Vec<Finding>; 9] = [
    backends::mixed_backends,
    barriers::stuck_barrier,
    late::late_ranks,
    late::late_ranks_without_trace,
    traces::absent_traces,
    traces::cut_traces,
    calls::unfinished_ranks,
    keys::absent_keys,
    barriers::slow_barriers,
];

/// The gravest first.
pub fn of(job: &Job) -> Vec<Finding> {
    let mut findings = Vec::new();
    for examine in EXAMINATIONS {
        findings.extend(examine(job));
    }
    let mut late = job.unknown_ranks();
    for finding in &findings {
        if finding.role == Some(Role::Late) {
            late = late.union(&finding.ranks);
        }
    }
    findings.sort_by_key(|finding| (precedence(finding, &late), finding.kind));
    findings
}

/// Causes come before their effects.
fn precedence(finding: &Finding, late: &RankSet) -> u32 {
    match (finding.kind, finding.role) {
        (Kind::MixedBackends, _) => 0,
        (_, Some(Role::Failed)) => 1,
        // It sums the late ranks up, unless it also names some that only wait for them.
        (Kind::StuckBarrier, _) if finding.ranks == *late => 2,
        (_, Some(Role::Late)) => 3,
        (Kind::SlowBarrier, _) => 6,
        (_, None) => 4,
        (_, Some(Role::Victim)) => 5,
    }
}
