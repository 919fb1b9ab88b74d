//! Ranks whose traces are absent or cut.

use super::finding::{Finding, Kind};
use crate::report::job::Job;

pub fn absent_traces(job: &Job) -> Vec<Finding> {
    let untraced = job.unknown_ranks();
    if untraced.is_empty() {
        return Vec::new();
    }
    // They are what a stuck barrier usually lacks.
    let kind = if job.stuck_barrier().is_some() { Kind::MissingRank } else { Kind::NoTrace };
    let text = format!(
        "{}: no trace. Such a rank never called PMI, or cannot write to the folder",
        untraced.named()
    );
    vec![Finding::new(kind, &untraced, text)]
}

pub fn cut_traces(job: &Job) -> Vec<Finding> {
    let cut = job.cut_ranks();
    if cut.is_empty() {
        return Vec::new();
    }
    let state = "the trace is cut, so what happened later is unknown. Check for a full folder, a quota or \
                 `ulimit -f`";
    vec![Finding::about(Kind::CutTrace, &cut, state)]
}
