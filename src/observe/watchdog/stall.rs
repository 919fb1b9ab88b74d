//! Decides when a slow call is reported, by which rank, and in what words.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::speakers::{self, Floor, Seniority};
use super::{Peers, Scope, TIMEOUT_STATUS, Wait};
use crate::model::text;
use crate::observe::identity;
use crate::observe::pause;
use crate::settings as config;
use crate::sys;

/// The time after `PMISHIM_TIMEOUT` that each tier of ranks leaves the one before to end the job.
const GRACE: Duration = Duration::from_secs(5);
/// The longest search for missing ranks, and how many it asks about at once.
const SEARCH_LIMIT: Duration = Duration::from_secs(20);
const SEARCH_BATCH: usize = 4096;

#[derive(Clone, Copy)]
pub enum Due {
    Round { round: u32, age: Duration },
    Timeout { age: Duration },
}

/// One rank's notes on one slow call.
#[derive(Default)]
pub struct Stall {
    rounds_done: u32,
    seniority: Option<Seniority>,
    /// Set once this rank has left the speaking to another.
    deferred: bool,
    timeout_deferred: bool,
    floor: Option<Floor>,
    /// The ranks that the last search did not see arrive.
    unseen: Option<Vec<u32>>,
}

pub struct Report {
    message: String,
    fatal: bool,
}

pub fn title(function: &str, wait: &Wait) -> String {
    let detail = if wait.detail.is_empty() { String::new() } else { format!(" {}", wait.detail) };
    format!("{function}{detail} ({})", wait.backend)
}

/// The job and the barrier's number, if the launcher can be asked who has reached it.
fn inquiry(wait: &Wait) -> Option<(&Arc<dyn Peers>, u32)> {
    wait.job.as_ref().zip(wait.barrier()).filter(|(job, number)| job.arrived(*number, &[]).is_some())
}

impl Stall {
    pub fn due(&mut self, age: Duration) -> Option<Due> {
        let settings = config::get();
        if let Some(limit) = settings.timeout.filter(|&limit| age >= limit && !pause::holds_a_peer()) {
            let tiers = self.seniority().tier() + if self.timeout_deferred { 2 } else { 0 };
            return (age >= limit + GRACE * tiers).then_some(Due::Timeout { age: limit });
        }
        let round = self.rounds_done;
        let age = settings.stall?.checked_mul(1u32.checked_shl(round)?).filter(|&due| age >= due)?;
        self.rounds_done += 1;
        Some(Due::Round { round, age })
    }

    fn seniority(&mut self) -> Seniority {
        *self.seniority.get_or_insert_with(Seniority::of_this_rank)
    }

    pub fn report(&mut self, due: Due, function: &str, wait: &Wait) -> Option<Report> {
        let title = title(function, wait);
        let (verb, age, fatal) = match due {
            Due::Round { round, age } => {
                self.speaks(round, &title, wait).then_some(("stalled for", age, false))?
            }
            Due::Timeout { age } => {
                let speaks = self.timeout_deferred || self.leads(&title, wait);
                self.timeout_deferred = true;
                speaks.then_some(("timed out after", age, true))?
            }
        };
        let cause = match inquiry(wait).and_then(|(job, number)| self.search(job, number)) {
            Some(missing) => format!("; {missing}"),
            None => format!(". {}", wait.advice),
        };
        let ending = if fatal { "\nending the job, as PMISHIM_TIMEOUT asks" } else { "" };
        Some(Report { message: format!("{verb} {} in {title}{cause}{ending}", text::duration(age)), fatal })
    }

    fn speaks(&mut self, round: u32, title: &str, wait: &Wait) -> bool {
        let seniority = self.seniority();
        let can_ask = inquiry(wait).is_some();
        if wait.scope != Scope::Node && !can_ask {
            // Nobody knows who else is waiting, so the ranks take turns.
            self.floor =
                seniority.has_turn(round).then(|| Floor::take(&format!("{title} {round}"))).flatten();
            return self.floor.is_some();
        }
        // The rank that leads may have died since it arrived, so each repeat has a second speaker.
        if can_ask && round > 0 && round == seniority.position {
            return true;
        }
        if self.deferred || round < seniority.tier() {
            return false;
        }
        let leads = self.leads(title, wait);
        // Every node may be waiting by itself, so only the most senior ranks say it again.
        self.deferred = !leads || (!can_ask && seniority.tier() > 0);
        leads
    }

    /// Whether no better-placed rank is known to be waiting too.
    fn leads(&mut self, title: &str, wait: &Wait) -> bool {
        let Seniority { position, size } = self.seniority();
        let senior_arrived = inquiry(wait).map(|(job, number)| {
            let seniors: Vec<u32> = speakers::by_seniority(size).take(position as usize).collect();
            // Nearly always one of the first few has arrived, and the rest need not be asked.
            let (first, rest) = seniors.split_at(seniors.len().min(8));
            let mut batches = [first].into_iter().chain(rest.chunks(SEARCH_BATCH));
            batches.any(|batch| job.arrived(number, batch).is_some_and(|arrived| !arrived.is_empty()))
        });
        senior_arrived.map(|arrived| !arrived).unwrap_or_else(|| {
            self.floor = self.floor.take().or_else(|| Floor::take(title));
            self.floor.is_some()
        })
    }

    fn search(&mut self, job: &Arc<dyn Peers>, number: u32) -> Option<String> {
        let (start, me, size) = (Instant::now(), identity::rank_and_size().0, self.seniority().size);
        let unseen = self.unseen.get_or_insert_with(|| (0..size).filter(|&rank| rank != me).collect());
        let (mut missing, mut unasked) = (Vec::new(), &unseen[..]);
        while !unasked.is_empty() && start.elapsed() < SEARCH_LIMIT {
            let batch = unasked.split_off(..unasked.len().min(SEARCH_BATCH))?;
            let mut arrived = job.arrived(number, batch)?;
            arrived.sort_unstable();
            missing.extend(batch.iter().filter(|rank| arrived.binary_search(rank).is_err()));
        }
        let first_unasked = unasked.first().copied();
        *unseen = [&missing, unasked].concat();
        let unasked =
            first_unasked.map(|rank| format!(" (ranks from {rank} on were not checked)")).unwrap_or_default();
        Some(if missing.is_empty() {
            format!(
                "no rank is missing{unasked}. The launcher's exchange is slow or stuck: check its daemons \
                 and the network"
            )
        } else {
            format!(
                "missing ranks: {}{unasked}\nthey are slow to start, have exited, or skipped this barrier. \
                 Check those hosts; PMISHIM_TRACE_DIR and `pmishim report` show each rank's last call",
                job.locate(&missing)
            )
        })
    }
}

impl Report {
    pub fn deliver(self, wait: &Wait) {
        if !self.fatal {
            return log::warn!("{}", self.message);
        }
        log::error!("{}", self.message);
        sys::stderr::drain();
        match &wait.job {
            Some(job) => job.end(TIMEOUT_STATUS, b"PMISHIM_TIMEOUT ran out"),
            None => sys::process::exit_now(TIMEOUT_STATUS),
        }
    }
}
