//! The Chrome trace format: a process for each host of a job, and a thread for each rank.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;
use pmishim::observe::trace::read::Event;
use serde_json::{Value, json};

use super::job::Job;
use super::rank::{PHASES, phase_of};
use super::read;

pub fn write(file: &mut impl Write, jobs: &[Job]) -> Result<()> {
    let mut separator = "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n";
    let mut emit = |event: Value| write!(file, "{}{event}", std::mem::replace(&mut separator, ",\n"));
    let mut processes: HashMap<(usize, &str), usize> = HashMap::new();
    let mut progress = read::Progress::new("converted", jobs.iter().map(|job| job.ranks.len()).sum());
    for (index, job) in jobs.iter().enumerate() {
        let end = job.duration();
        for rank in &job.ranks {
            let (next, tid) = (processes.len() + 1, rank.rank);
            let pid = *processes.entry((index, &rank.host)).or_insert(next);
            if pid == next {
                emit(json!({
                    "ph": "M",
                    "name": "process_name",
                    "pid": pid,
                    "args": {"name": format!("{} ({})", rank.host, job.name)},
                }))?;
            }
            emit(json!({
                "ph": "M",
                "name": "thread_name",
                "pid": pid,
                "tid": tid,
                "args": {"name": format!("rank {tid}")},
            }))?;
            let slice = |function: &str, start: i64, duration: i64, args: Value| {
                json!({
                    "ph": "X",
                    "name": function,
                    "cat": PHASES[phase_of(function)],
                    "pid": pid,
                    "tid": tid,
                    "ts": start,
                    "dur": duration,
                    "args": args,
                })
            };
            let mut written = Ok(());
            // The file's faults were reported when it was first read.
            read::records(&rank.file, |record| {
                if record.event == Event::Call && written.is_ok() {
                    let (end, duration) = (job.time(rank, record.time_us), record.duration_us as i64);
                    let args = json!({
                        "in": record.args,
                        "out": record.out,
                        "barrier": record.barrier,
                        "result": record.result,
                        "error": record.error,
                    });
                    written = emit(slice(&record.call, (end - duration).max(0), duration, args));
                }
            });
            written?;
            for pending in &rank.pending {
                let start = job.time(rank, pending.since);
                emit(slice(
                    &pending.function,
                    start,
                    (end - start).max(1),
                    json!({"call": pending.text, "result": "never returned"}),
                ))?;
            }
            progress.advance();
        }
    }
    Ok(file.write_all(b"\n]}\n")?)
}
