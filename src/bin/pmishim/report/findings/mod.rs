//! What a job's traces show. A new kind of finding takes a `Kind`, and a function in `EXAMINATIONS`.

mod backends;
mod barriers;
mod calls;
mod finding;
mod keys;
mod traces;

pub use self::finding::{Finding, Kind};
use super::job::Job;

const EXAMINATIONS: [fn(&Job) -> Vec<Finding>; 7] = [
    backends::mixed_backends,
    barriers::stuck_barrier,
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
    findings.sort_by_key(|finding| finding.kind);
    findings
}
