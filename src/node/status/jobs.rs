//! Sorts records into jobs.

use std::collections::BTreeMap;

use super::{Record, Stage, folders};
use crate::node::folder::Folder;
use crate::sys::process;

/// The part of a job that is on this node.
#[derive(Clone, Debug, Default)]
pub struct LocalJob {
    /// The name and the back end are `None` while no rank here is through init.
    pub name: Option<Vec<u8>>,
    pub backend: Option<String>,
    /// The launcher's name for the job, where its variables give one.
    pub launch: Option<String>,
    pub size: Option<u32>,
    pub host: String,
    /// In order. Where the launcher has not said which they are, only those that have a record.
    pub ranks: Vec<u32>,
    /// By rank. A rank that has run several PMI programs has that of its latest.
    pub records: BTreeMap<u32, Record>,
}

impl LocalJob {
    pub fn record(&self, rank: u32) -> Option<&Record> {
        self.records.get(&rank)
    }

    fn add(&mut self, record: Record) {
        if self.name.is_none() {
            self.name = record.job.clone();
            self.backend = record.backend.clone();
            self.launch = record.launch.clone();
            self.size = record.size;
            self.host = record.host.clone();
        }
        if record.neighbours.len() > self.ranks.len() {
            self.ranks = record.neighbours.clone();
        }
        // A program that a rank runs may try to join too, and is refused.
        if !self.record(record.rank).is_some_and(is_running) {
            self.records.insert(record.rank, record);
        }
    }

    /// Whether a process that is not through init may be one of its ranks.
    fn may_include(&self, record: &Record) -> bool {
        record.size.is_none() || self.size.is_none() || record.size == self.size
    }
}

fn is_running(record: &Record) -> bool {
    let has_left = !record.is_wrapper && matches!(record.stage, Stage::Finalized | Stage::InitFailed);
    !has_left && record.is_alive()
}

/// One folder can hold several jobs: a launcher's daemon also starts those that are spawned.
pub fn jobs_in(folder: &Folder) -> Vec<LocalJob> {
    let records = folders::read_records(folder);
    let mut jobs: Vec<LocalJob> = Vec::new();
    for record in &records {
        if record.job.is_some() && !jobs.iter().any(|job| job.name == record.job) {
            jobs.push(LocalJob {
                name: record.job.clone(),
                backend: record.backend.clone(),
                launch: record.launch.clone(),
                size: record.size,
                host: record.host.clone(),
                ..LocalJob::default()
            });
        }
    }
    for record in records {
        let index = match record.job {
            Some(_) => jobs.iter().position(|job| job.name == record.job),
            None => jobs.iter().rposition(|job| job.may_include(&record)),
        };
        let index = index.unwrap_or(jobs.len());
        if index == jobs.len() {
            jobs.push(LocalJob::default());
        }
        jobs[index].add(record);
    }
    for job in &mut jobs {
        job.ranks.extend(job.records.keys());
        job.ranks.sort_unstable();
        job.ranks.dedup();
    }
    jobs
}

/// This user's jobs that have a rank on this node between the start of init and the end of finalize.
pub fn running_jobs() -> Vec<LocalJob> {
    let host = process::hostname();
    let mut running = Vec::new();
    for path in folders::find_all() {
        let Ok(folder) = Folder::open(path) else { continue };
        for job in jobs_in(&folder) {
            // Nodes may share a file system.
            if job.host == host && job.records.values().any(is_running) {
                running.push(job);
            }
        }
        folder.remove_if_unused();
    }
    running
}
