//! One self-contained page. `page.html` draws the data that this embeds.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use super::job::Job;
use super::rank::{PHASES, Rank, Span};
use super::verdict::Verdict;

/// Shared out among a job's ranks, which keeps the page to a few megabytes.
const SPANS_PER_JOB: usize = 200_000;

pub fn write(file: &mut impl Write, jobs: &[Job], verdicts: &[Verdict]) -> Result<()> {
    let job = |(job, verdict): (&Job, &Verdict)| {
        let stuck = job.stuck_barrier().map(|(number, _)| number);
        let ranks: Vec<Value> = job.ranks.iter().map(|rank| row(job, rank, stuck)).collect();
        let untraced: Vec<(u32, u32)> = job.untraced().ranges().to_vec();
        json!({
            "lines": verdict.describe(),
            "ok": verdict.is_ok(),
            "size": job.size,
            "duration": job.duration(),
            "ranks": ranks,
            "untraced": untraced,
        })
    };
    let data = json!({"phases": PHASES, "jobs": jobs.iter().zip(verdicts).map(job).collect::<Vec<_>>()});
    // Without a "<", no key or host name can end the script element.
    let data = data.to_string().replace('<', "\\u003c");
    Ok(file.write_all(include_str!("page.html").replacen("/*DATA*/", &data, 1).as_bytes())?)
}

fn row(job: &Job, rank: &Rank, stuck_barrier: Option<u32>) -> Value {
    let mut spans: Vec<Span> = rank.spans.clone();
    spans.sort_unstable_by_key(|span| std::cmp::Reverse(span.end.saturating_sub(span.start)));
    spans.truncate((SPANS_PER_JOB / job.ranks.len()).max(8));
    let spans: Vec<[i64; 3]> = spans
        .iter()
        .map(|span| [span.phase as i64, job.time(rank, span.start), job.time(rank, span.end)])
        .collect();
    json!({
        "rank": rank.rank,
        "host": rank.host,
        "spans": spans,
        "end": job.time(rank, rank.end),
        "waitingSince": rank.pending.first().map(|pending| job.time(rank, pending.since)),
        "missing": stuck_barrier.is_some_and(|number| !rank.has_reached(number)),
        "state": rank.whereabouts(),
    })
}
