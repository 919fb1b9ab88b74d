//! Decides when a slow call is reported, by which rank, and in what words.
//!
//! There are two kinds of report. A node that has late ranks names them from their [records](super::records).
//! What that leaves unsaid, a few ranks chosen from the whole job say, after asking the launcher if it can tell.

use std::sync::Arc;
use std::time::Duration;

use super::missing::{Inquiry, LAUNCHER_IS_STUCK};
use super::records::{self, Finding, RecordSearch};
use super::reporters::{Priority, ReportLock};
use super::start_up::StartUp;
use super::wait::{Scope, Wait};
use crate::model::text;
use crate::observe::identity::Identity;
use crate::observe::late::{Finder, hosts};
use crate::observe::pause;
use crate::settings::Settings;

/// The time after `PMISHIM_TIMEOUT` that each round of reporters leaves the one before to end the job.
const GRACE: Duration = Duration::from_secs(5);
/// The time after `PMISHIM_TIMEOUT` in which nodes name their late ranks.
const NAMING_TIME: Duration = Duration::from_secs(1);
const ALL_NODES: &str = "Behind `pmishim run` this report would cover them all";
const ENDING: &str = "ending the job, as PMISHIM_TIMEOUT asks";

#[derive(Clone, Copy)]
pub enum Due {
    /// The call's age has doubled `round` times since it first counted as stalled.
    Report { round: u32, age: Duration },
    /// The time has just run out.
    LastReport { age: Duration },
    /// It is this rank's turn to end the job.
    Timeout { age: Duration },
}

/// One rank's notes on one slow call.
pub struct Stall {
    settings: Arc<Settings>,
    identity: Arc<Identity>,
    priority: Priority,
    records: RecordSearch,
    pub start_up: StartUp,
    rounds_done: u32,
    /// From `PMISHIM_TIMEOUT` to the first attempt to end the job. Set when the time runs out.
    naming_time: Option<Duration>,
    /// Set once this rank has said all that there is to say about the timeout.
    has_explained_timeout: bool,
    /// Set once this rank has left the reports, or the timeout, to another.
    has_left_reports: bool,
    has_left_timeout: bool,
    lock: Option<ReportLock>,
    /// The ranks that the last search did not see arrive.
    unseen: Option<Vec<u32>>,
}

impl Stall {
    pub fn new(settings: Arc<Settings>, identity: Arc<Identity>, finder: Arc<Finder>) -> Self {
        Self {
            priority: Priority::of(identity.place()),
            records: RecordSearch::new(finder),
            start_up: StartUp::default(),
            settings,
            identity,
            rounds_done: 0,
            naming_time: None,
            has_explained_timeout: false,
            has_left_reports: false,
            has_left_timeout: false,
            lock: None,
            unseen: None,
        }
    }

    pub fn due(&mut self, age: Duration, wait: &Wait) -> Option<Due> {
        match self.settings.timeout {
            Some(limit) if age >= limit && !pause::holds_a_peer(&self.settings, &self.identity) => {
                return self.due_after(limit, age, wait);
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

    fn due_after(&mut self, limit: Duration, age: Duration, wait: &Wait) -> Option<Due> {
        let Some(naming_time) = self.naming_time else {
            self.naming_time = Some(self.time_to_name_ranks(wait));
            return Some(Due::LastReport { age: limit });
        };
        let rounds = self.priority.first_round() + if self.has_left_timeout { 2 } else { 0 };
        if self.has_explained_timeout || age >= limit + naming_time + GRACE * rounds {
            return Some(Due::Timeout { age: limit });
        }
        None
    }

    fn time_to_name_ranks(&self, wait: &Wait) -> Duration {
        if self.priority.size == 1 || self.records.goal(wait).is_none() {
            Duration::ZERO
        } else if Inquiry::about(wait).is_some() {
            // Asking the launcher takes as long.
            Duration::ZERO
        } else {
            NAMING_TIME
        }
    }

    /// What status records show, if it is this rank's to say. The text is the whole message.
    pub fn report_from_records(&mut self, due: Due, function: &str, wait: &Wait) -> Option<Finding> {
        let title = wait.title(function);
        let occasion = match due {
            Due::Report { round, .. } => round.to_string(),
            Due::LastReport { .. } => records::TIMEOUT.to_owned(),
            Due::Timeout { .. } => return None,
        };
        let mut finding = self.records.search(&title, &occasion, wait)?;
        self.has_explained_timeout = finding.covers_job && matches!(due, Due::LastReport { .. });
        finding.text = heading(due, &title) + &finding.text;
        Some(finding)
    }

    /// The message that is `due` beyond that, unless it is another rank's to give.
    pub fn report(&mut self, due: Due, function: &str, wait: &Wait) -> Option<String> {
        let title = wait.title(function);
        match due {
            Due::Report { round, .. } => {
                if wait.scope == Scope::StartUp || !self.is_reporter(round, &title, wait) {
                    return None;
                }
                Some(heading(due, &title) + &self.cause(wait)?)
            }
            Due::LastReport { .. } => None,
            Due::Timeout { .. } if self.has_explained_timeout => Some(ENDING.to_owned()),
            Due::Timeout { .. } => {
                if !self.has_left_timeout && !self.is_first_reporter(&title, wait) {
                    self.has_left_timeout = true;
                    return None;
                }
                match self.cause(wait) {
                    Some(cause) => Some(format!("{}{cause}\n{ENDING}", heading(due, &title))),
                    None => Some(ENDING.to_owned()),
                }
            }
        }
    }

    /// `None` if this node's report from records has said it all.
    fn cause(&mut self, wait: &Wait) -> Option<String> {
        match &wait.job {
            Some(job) if !wait.missing_members.is_empty() => {
                let members = &wait.missing_members;
                return Some(format!(
                    "; missing ranks: {}{}",
                    job.locate(members),
                    self.records.explain(members)
                ));
            }
            _ => {}
        }
        let here = self.records.late_here(wait);
        let late_here = here.as_ref().map_or(&[][..], |here| &here.ranks);
        let is_only_node = here.as_ref().is_some_and(|here| here.is_only_node);
        if let Some(inquiry) = Inquiry::about(wait) {
            let me = self.identity.place().rank;
            let size = self.priority.size;
            let unseen = self.unseen.get_or_insert_with(|| (0..size).filter(|&rank| rank != me).collect());
            if let Some(missing) = inquiry.find_missing(unseen) {
                if !late_here.is_empty() && missing.is_within(late_here) {
                    return None;
                }
                return Some(format!("; {}", inquiry.describe(&missing, is_only_node)));
            }
        }
        match here {
            Some(here) if !here.ranks.is_empty() => None,
            Some(here) if here.is_only_node && here.have_all_arrived && wait.barrier().is_some() => {
                Some(format!("; no rank is missing. {LAUNCHER_IS_STUCK}"))
            }
            Some(here) if !here.is_only_node => {
                let known = if here.have_all_arrived { "every rank on this node has arrived. " } else { "" };
                let command = hosts::status_command();
                Some(format!(". {}\n{known}`{command}` shows each node's ranks. {ALL_NODES}", wait.advice))
            }
            _ => Some(format!(". {}", wait.advice)),
        }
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

fn heading(due: Due, title: &str) -> String {
    match due {
        Due::Report { age, .. } => format!("stalled for {} in {title}", text::duration(age)),
        Due::LastReport { age } | Due::Timeout { age } => {
            format!("timed out after {} in {title}", text::duration(age))
        }
    }
}
