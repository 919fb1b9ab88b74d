//! One self-contained page. `page.html` draws the data that this embeds.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use super::job::Job;
use super::phase::{self, Phase};
use super::rank::Rank;
use super::verdict::Verdict;

const PAGE: &str = include_str!("page.html");
/// Shared out among a job's ranks, which keeps the page to a few megabytes.
const SPANS_PER_JOB: usize = 200_000;
const FEWEST_SPANS_PER_RANK: usize = 8;

pub fn write(file: &mut impl Write, jobs: &[Job], verdicts: &[Verdict]) -> Result<()> {
    let mut sections = Vec::new();
    for (job, verdict) in jobs.iter().zip(verdicts) {
        sections.push(section(job, verdict));
    }
    let data = json!({"phases": Phase::ALL.map(Phase::name), "jobs": sections});
    // Without a "<", no key or host name can end the script element.
    let data = data.to_string().replace('<', "\\u003c");
    file.write_all(PAGE.replacen("/*DATA*/", &data, 1).as_bytes())?;
    Ok(())
}

fn section(job: &Job, verdict: &Verdict) -> Value {
    let stuck_barrier = job.stuck_barrier().map(|barrier| barrier.number);
    let mut rows = Vec::new();
    for rank in &job.ranks {
        rows.push(row(job, rank, stuck_barrier));
    }
    json!({
        "lines": verdict.describe(),
        "ok": verdict.ok,
        "size": job.size,
        "duration": job.duration(),
        "ranks": rows,
        "untraced": job.untraced().ranges(),
    })
}

fn row(job: &Job, rank: &Rank, stuck_barrier: Option<u32>) -> Value {
    let mut longest = rank.spans.clone();
    phase::keep_longest(&mut longest, FEWEST_SPANS_PER_RANK.max(SPANS_PER_JOB / job.ranks.len()));
    let mut spans = Vec::new();
    for span in longest {
        spans.push([span.phase as i64, job.time(rank, span.start), job.time(rank, span.end)]);
    }
    json!({
        "rank": rank.rank,
        "host": rank.host,
        "spans": spans,
        "end": job.time(rank, rank.end),
        "waitingSince": rank.pending.first().map(|pending| job.time(rank, pending.since)),
        "missing": stuck_barrier.is_some_and(|number| rank.is_missing_from(number)),
        "state": rank.whereabouts(),
    })
}
