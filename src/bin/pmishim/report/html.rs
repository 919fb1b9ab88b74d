//! One self-contained page. `page.html` draws the data that this embeds.

use std::io::Write;

use anyhow::Result;
use pmishim::model::ranks::RankSet;
use pmishim::model::text::printable;
use serde_json::{Value, json};

use super::job::Job;
use super::phase::{self, Phase};
use super::rank::{Rank, Role};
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
    // Where the ranks at fault are known, the barrier's other missing ranks only wait for them.
    let is_explained =
        job.ranks.iter().any(|rank| rank.role.is_some()) || !job.observed_without_trace.is_empty();
    let stuck_barrier = if is_explained { None } else { job.stuck_barrier().map(|barrier| barrier.number) };
    let lines: Vec<String> = verdict.describe().iter().map(|line| printable(line)).collect();
    let mut rows = Vec::new();
    for rank in &job.ranks {
        rows.push(row(job, rank, stuck_barrier));
    }
    json!({
        "lines": lines,
        "ok": verdict.ok,
        "size": job.size,
        "duration": job.duration(),
        "ranks": rows,
        "untraced": untraced_rows(job),
    })
}

/// One for each range of ranks.
fn untraced_rows(job: &Job) -> Vec<Value> {
    let mut rows = Vec::new();
    for (ranks, observation) in &job.observed_without_trace {
        add_ranges(&mut rows, ranks, observation.host.as_deref(), &observation.describe());
    }
    add_ranges(&mut rows, &job.unknown_ranks(), None, "no trace");
    rows
}

fn add_ranges(rows: &mut Vec<Value>, ranks: &RankSet, host: Option<&str>, state: &str) {
    for (first, last) in ranks.ranges() {
        rows.push(
            json!({"first": first, "last": last, "host": host.map(printable), "state": printable(state)}),
        );
    }
}

fn row(job: &Job, rank: &Rank, stuck_barrier: Option<u32>) -> Value {
    let mut longest = rank.spans.clone();
    phase::keep_longest(&mut longest, FEWEST_SPANS_PER_RANK.max(SPANS_PER_JOB / job.ranks.len()));
    let mut spans = Vec::new();
    for span in longest {
        spans.push([span.phase as i64, job.time(rank, span.start), job.time(rank, span.end)]);
    }
    let is_missing = stuck_barrier.is_some_and(|number| rank.is_missing_from(number));
    // A late rank has been late since its last call, and not only since it was killed.
    let is_late = rank.role == Some(Role::Late) || is_missing;
    let end = if is_late { rank.last_active.max(rank.start) } else { rank.end };
    json!({
        "rank": rank.rank,
        "host": printable(&rank.host),
        "spans": spans,
        "end": job.time(rank, end),
        "waitingSince": rank.pending.first().map(|pending| job.time(rank, pending.since)),
        "guilty": is_late || rank.role == Some(Role::Failed),
        "victim": rank.role == Some(Role::Victim),
        "state": printable(&rank.whereabouts()),
    })
}
