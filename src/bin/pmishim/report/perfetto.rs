//! The Chrome trace format: a process for each host of a job, and a thread for each rank.

use std::collections::HashMap;
use std::io::{self, Write};

use pmishim::observe::trace::read::Event;
use serde_json::{Value, json};

use super::files;
use super::job::Job;
use super::phase::Phase;
use super::progress::Progress;
use super::rank::Rank;

pub fn write(file: &mut impl Write, jobs: &[Job]) -> io::Result<()> {
    file.write_all(br#"{"displayTimeUnit":"ms","traceEvents":["#)?;
    let progress = Progress::new("converted", jobs.iter().map(|job| job.ranks.len()).sum());
    let mut writer = Writer { file, is_first_event: true, processes: 0, progress };
    for job in jobs {
        writer.write_job(job)?;
    }
    file.write_all(b"\n]}\n")
}

struct Writer<'a> {
    file: &'a mut dyn Write,
    is_first_event: bool,
    processes: usize,
    progress: Progress,
}

/// The line on which a rank's calls are drawn.
#[derive(Clone, Copy)]
struct Track {
    pid: usize,
    tid: u32,
}

impl Writer<'_> {
    fn write_job(&mut self, job: &Job) -> io::Result<()> {
        let job_end = job.duration();
        let mut pid_of_host: HashMap<&str, usize> = HashMap::new();
        for rank in &job.ranks {
            let host = rank.host.as_str();
            if !pid_of_host.contains_key(host) {
                pid_of_host.insert(host, self.add_process(&format!("{host} ({})", job.name))?);
            }
            let track = Track { pid: pid_of_host[host], tid: rank.rank };
            self.name_thread(track)?;
            self.write_calls(track, job, rank)?;
            for pending in &rank.pending {
                let start = job.time(rank, pending.since);
                let args = json!({"call": pending.text, "result": "never returned"});
                self.write_slice(track, &pending.function, start, (job_end - start).max(1), args)?;
            }
            self.progress.advance();
        }
        Ok(())
    }

    /// Reads the rank's file again, since a rank keeps too little. Its faults were told the first time.
    fn write_calls(&mut self, track: Track, job: &Job, rank: &Rank) -> io::Result<()> {
        let Ok(mut reader) = files::open(&rank.file) else { return Ok(()) };
        while let Ok(Some(record)) = reader.next_record() {
            if record.event != Event::Call {
                continue;
            }
            let duration = record.duration_us as i64;
            let start = (job.time(rank, record.time_us) - duration).max(0);
            let args = json!({
                "in": record.args,
                "out": record.out,
                "barrier": record.barrier,
                "result": record.result,
                "error": record.error,
            });
            self.write_slice(track, &record.call, start, duration, args)?;
        }
        Ok(())
    }

    /// Returns its number.
    fn add_process(&mut self, name: &str) -> io::Result<usize> {
        self.processes += 1;
        let pid = self.processes;
        self.write_event(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}))?;
        Ok(pid)
    }

    fn name_thread(&mut self, track: Track) -> io::Result<()> {
        self.write_event(json!({
            "ph": "M",
            "name": "thread_name",
            "pid": track.pid,
            "tid": track.tid,
            "args": {"name": format!("rank {}", track.tid)},
        }))
    }

    fn write_slice(
        &mut self,
        track: Track,
        function: &str,
        start: i64,
        duration: i64,
        args: Value,
    ) -> io::Result<()> {
        self.write_event(json!({
            "ph": "X",
            "name": function,
            "cat": Phase::of(function).name(),
            "pid": track.pid,
            "tid": track.tid,
            "ts": start,
            "dur": duration,
            "args": args,
        }))
    }

    fn write_event(&mut self, event: Value) -> io::Result<()> {
        let separator = if self.is_first_event { "\n" } else { ",\n" };
        self.is_first_event = false;
        write!(self.file, "{separator}{event}")
    }
}
