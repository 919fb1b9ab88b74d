//! Asks other nodes for their status, through `PMISHIM_SHARED_DIR`.
//!
//! A question is an entry that holds a number, in a job's place or, for all jobs, in the user's. Each node
//! answers with an entry in its job's place. A node where no rank has begun init has nobody to answer.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use super::node_status::NodeStatus;
use crate::launcher::{OWN, slurm};
use crate::model::error::{Error, Result};
use crate::model::job::Job;
use crate::model::text::{self, short_hash};
use crate::node::shared_dir::{self, Place, SharedDir};
use crate::node::status::Record;
use crate::settings::Settings;

const QUESTION: &str = "status-question";
const LONGEST_POLL_PERIOD: Duration = Duration::from_secs(1);
/// How long a node that has seen a question may take to answer it.
const ANSWER_TIME: Duration = Duration::from_millis(1200);
/// How long the answers that are there may take to read.
const READING_TIME: Duration = Duration::from_secs(15);

/// How often a node looks for questions.
pub(super) fn poll_period(settings: &Settings) -> Duration {
    match settings.first_deadline() {
        Some(deadline) => (deadline / 10).clamp(Duration::from_millis(100), LONGEST_POLL_PERIOD),
        None => LONGEST_POLL_PERIOD,
    }
}

/// The place of the job that `record` belongs to.
pub(super) fn place_of(root: &Path, record: &Record) -> Option<SharedDir> {
    // The launcher's name is there during init too. Under a wire server it may be an outer launcher's.
    let name = match &record.launch {
        Some(launch) if record.backend.as_deref() != Some("wire") => launch.clone().into_bytes(),
        _ => record.job.clone()?,
    };
    let size = record.size.unwrap_or(i32::MAX as u32);
    Some(SharedDir::new(root, &Job::new(name, record.rank.into(), size.into()).ok()?))
}

/// The numbers of the questions that are open.
pub(super) fn questions(shared: &SharedDir) -> Vec<u64> {
    let mut numbers = Vec::new();
    for place in [&shared.job, &shared.user] {
        numbers.extend(question_in(place));
    }
    numbers
}

fn question_in(place: &Place) -> Option<u64> {
    text::number(&place.read(QUESTION).ok()??)
}

fn answer_prefix(question: u64) -> String {
    format!("status-answer.{question}.")
}

/// Returns the entry's name.
pub(super) fn answer(shared: &SharedDir, question: u64, status: &NodeStatus) -> Result<String> {
    let first_rank = status.ranks.first().map_or(0, |rank| rank.rank);
    let name = format!("{}{first_rank}", answer_prefix(question));
    let json = serde_json::to_vec(status).map_err(|error| Error::failed(error.to_string()))?;
    shared.job.write(&name, &json)?;
    Ok(name)
}

/// A question that has been put, and the answers so far.
struct Question<'a> {
    place: &'a Place,
    number: u64,
    start: Instant,
    /// By place and entry.
    answers: BTreeMap<(String, String), NodeStatus>,
}

impl<'a> Question<'a> {
    /// Waits its turn if another is open, unless that one's asker seems to have died.
    fn put(place: &'a Place) -> Result<Self> {
        let start = Instant::now();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let number = now.as_micros() as u64;
        let content = number.to_string();
        let backoff = shared_dir::backoff();
        while !place.create(QUESTION, content.as_bytes())? {
            if start.elapsed() > 2 * (LONGEST_POLL_PERIOD + ANSWER_TIME) {
                place.write(QUESTION, content.as_bytes())?;
                break;
            }
            backoff.sleep();
        }
        Ok(Self { place, number, start: Instant::now(), answers: BTreeMap::new() })
    }

    fn collect_from(&mut self, place: &Place) -> Result<()> {
        let prefix = answer_prefix(self.number);
        for name in place.list()? {
            if !name.starts_with(&prefix) || self.start.elapsed() > READING_TIME {
                continue;
            }
            if let Some(json) = place.read(&name)?
                && let Ok(node) = serde_json::from_slice(&json)
            {
                self.answers.insert((place.name().to_owned(), name.clone()), node);
            }
            _ = place.remove(&name);
        }
        Ok(())
    }

    /// Whether every rank is accounted for, in each job that has answered.
    fn has_whole_jobs(&self) -> bool {
        let mut lacking: BTreeMap<&str, i64> = BTreeMap::new();
        for ((job, _), node) in &self.answers {
            let count = lacking.entry(job).or_insert(node.size.map_or(i64::MAX, i64::from));
            *count -= node.ranks.len() as i64;
        }
        lacking.values().all(|&count| count <= 0)
    }

    fn close(self) -> BTreeMap<(String, String), NodeStatus> {
        if question_in(self.place) == Some(self.number) {
            _ = self.place.remove(QUESTION);
        }
        self.answers
    }
}

/// The status of each node of this job that answers.
pub(crate) fn ask_job(shared: &SharedDir, settings: &Settings) -> Result<Vec<NodeStatus>> {
    let mut question = Question::put(&shared.job)?;
    let backoff = shared_dir::backoff();
    loop {
        let is_last_look = question.start.elapsed() > poll_period(settings) + ANSWER_TIME;
        question.collect_from(&shared.job)?;
        if is_last_look || (!question.answers.is_empty() && question.has_whole_jobs()) {
            return Ok(question.close().into_values().collect());
        }
        backoff.sleep();
    }
}

/// For each of this user's running jobs that has `root` as its `PMISHIM_SHARED_DIR`, the status of each node
/// that answers. Takes one to three seconds.
pub fn ask_all_jobs(root: &Path) -> Result<Vec<Vec<NodeStatus>>> {
    let shared = SharedDir::new(root, &Job::new(Vec::new(), 0, 1)?);
    let mut question = Question::put(&shared.user)?;
    std::thread::sleep(LONGEST_POLL_PERIOD + ANSWER_TIME / 3);
    let backoff = shared_dir::backoff();
    loop {
        let is_last_look = question.start.elapsed() > LONGEST_POLL_PERIOD + ANSWER_TIME;
        for place in shared_dir::job_places(root)? {
            question.collect_from(&place)?;
        }
        if is_last_look || question.has_whole_jobs() {
            break;
        }
        backoff.sleep();
    }
    let mut jobs: BTreeMap<String, Vec<NodeStatus>> = BTreeMap::new();
    for ((job, _), node) in question.close() {
        jobs.entry(job).or_default().push(node);
    }
    Ok(jobs.into_values().collect())
}

/// Removes all questions, answers and claims of the job.
pub(crate) fn remove_entries(shared: &SharedDir) {
    for name in shared.job.list().unwrap_or_default() {
        if name.starts_with("status-") {
            _ = shared.job.remove(&name);
        }
    }
    _ = std::fs::remove_dir(shared.job.path());
}

/// The right to report on something for the whole job. It is given up when dropped.
pub(crate) struct JobClaim {
    shared: SharedDir,
    entry: String,
}

impl JobClaim {
    /// `None` if another node of `job` has it.
    pub fn take(shared: SharedDir, job: &[u8], subject: &str) -> Result<Option<Self>> {
        let mut subject = subject.to_owned();
        // Slurm numbers its jobs anew after a cold start, and a killed job has left its claims.
        if slurm::named_job(OWN, job) {
            subject += &OWN.variable(slurm::SRUN_PORT).unwrap_or_default();
        }
        let entry = format!("status-reporter.{}", short_hash(subject.as_bytes()));
        if shared.job.has(&entry)? || !shared.job.create(&entry, b"")? {
            return Ok(None);
        }
        Ok(Some(Self { shared, entry }))
    }

    pub fn shared_dir(&self) -> &SharedDir {
        &self.shared
    }
}

impl Drop for JobClaim {
    fn drop(&mut self) {
        _ = self.shared.job.remove(&self.entry);
        self.shared.leave();
    }
}
