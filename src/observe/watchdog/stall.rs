//! Decides when a slow call is reported, by which rank, and in what words.

use std::sync::Arc;
use std::time::Duration;

use super::missing::Inquiry;
use super::reporters::{Priority, ReportLock};
use super::wait::{Scope, Wait};
use crate::model::text;
use crate::observe::identity::Identity;
use crate::observe::pause;
use crate::settings::Settings;

/// The time after `PMISHIM_TIMEOUT` that each round of reporters leaves the one before to end the job.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum Due {
    /// The call's age has doubled `round` times since it first counted as stalled.
    Report {
        round: u32,
        age: Duration,
    },
    Timeout {
        age: Duration,
    },
}

/// One rank's notes on one slow call.
pub struct Stall {
    settings: Arc<Settings>,
    identity: Arc<Identity>,
    priority: Priority,
    rounds_done: u32,
    /// Set once this rank has left the reports, or the timeout, to another.
    has_left_reports: bool,
    has_left_timeout: bool,
    lock: Option<ReportLock>,
    /// The ranks that the last search did not see arrive.
    unseen: Option<Vec<u32>>,
}

impl Stall {
    pub fn new(settings: Arc<Settings>, identity: Arc<Identity>) -> Self {
        Self {
            priority: Priority::of(identity.place()),
            settings,
            identity,
            rounds_done: 0,
            has_left_reports: false,
            has_left_timeout: false,
            lock: None,
            unseen: None,
        }
    }

    pub fn due(&mut self, age: Duration) -> Option<Due> {
        match self.settings.timeout {
            Some(limit) if age >= limit && !pause::holds_a_peer(&self.settings, &self.identity) => {
                let rounds = self.priority.first_round() + if self.has_left_timeout { 2 } else { 0 };
                return if age >= limit + GRACE * rounds { Some(Due::Timeout { age: limit }) } else { None };
            }
            _ => {}
        }
        let round = self.rounds_done;
        let due_at = self.settings.stall?.checked_mul(2u32.checked_pow(round)?)?;
        if age < due_at {
            return None;
        }
        self.rounds_done += 1;
        Some(Due::Report { round, age: due_at })
    }

    /// The message that is `due`, unless it is another rank's to give.
    pub fn report(&mut self, due: Due, function: &str, wait: &Wait) -> Option<String> {
        let title = wait.title(function);
        match due {
            Due::Report { round, age } => {
                if !self.is_reporter(round, &title, wait) {
                    return None;
                }
                Some(format!("stalled for {} in {title}{}", text::duration(age), self.cause(wait)))
            }
            Due::Timeout { age } => {
                if !self.has_left_timeout && !self.is_first_reporter(&title, wait) {
                    self.has_left_timeout = true;
                    return None;
                }
                Some(format!(
                    "timed out after {} in {title}{}\nending the job, as PMISHIM_TIMEOUT asks",
                    text::duration(age),
                    self.cause(wait)
                ))
            }
        }
    }

    fn cause(&mut self, wait: &Wait) -> String {
        match &wait.job {
            Some(job) if !wait.missing_members.is_empty() => {
                return format!("; missing ranks: {}", job.locate(&wait.missing_members));
            }
            _ => {}
        }
        if let Some(inquiry) = Inquiry::about(wait) {
            let me = self.identity.place().rank;
            let size = self.priority.size;
            let unseen = self.unseen.get_or_insert_with(|| (0..size).filter(|&rank| rank != me).collect());
            if let Some(missing) = inquiry.describe_missing(unseen) {
                return format!("; {missing}");
            }
        }
        format!(". {}", wait.advice)
    }

    fn is_reporter(&mut self, round: u32, title: &str, wait: &Wait) -> bool {
        let can_ask = Inquiry::about(wait).is_some();
        if wait.scope != Scope::Node && !can_ask {
            // Nobody knows who else is waiting, so the ranks take turns.
            self.lock = None;
            if self.priority.has_turn(round) {
                self.lock = ReportLock::take(&self.identity.host, &format!("{title} {round}"));
            }
            return self.lock.is_some();
        }
        // The first reporter may have died since it arrived, so each repeat has a second one.
        if can_ask && round > 0 && round == self.priority.position {
            return true;
        }
        if self.has_left_reports || round < self.priority.first_round() {
            return false;
        }
        let is_first = self.is_first_reporter(title, wait);
        // Every node may be waiting by itself, so only the first few ranks say it again.
        self.has_left_reports = !is_first || (!can_ask && self.priority.first_round() > 0);
        is_first
    }

    /// Whether no better-placed rank is known to be waiting too.
    fn is_first_reporter(&mut self, title: &str, wait: &Wait) -> bool {
        if let Some(inquiry) = Inquiry::about(wait) {
            return !inquiry.has_earlier_reporter(self.priority);
        }
        if self.lock.is_none() {
            self.lock = ReportLock::take(&self.identity.host, title);
        }
        self.lock.is_some()
    }
}
