//! When a wait counts as stalled, which of the node's ranks are late for it, and which wrapper says so.

use std::time::Duration;

use super::{Agent, CallId, Wait};
use crate::observe::watchdog::reporting_order;
use crate::protocol::agent::{Order, RankInfo, Stage, StallKind, StallReport};

/// When one waiting call is next looked at.
pub struct Schedule {
    since: Duration,
    stall: Option<Duration>,
    timeout: Option<Duration>,
    phase: Phase,
    /// The wrappers that have been told of it.
    speakers: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Other nodes have to learn that this rank is held up before they name it.
    Announcing,
    /// The call's age doubles from one round to the next.
    Reporting {
        round: u32,
    },
    TimedOut,
}

impl Schedule {
    pub fn new(now: Duration, rank: &RankInfo, is_start_up: bool) -> Self {
        let phase = if is_start_up { Phase::Announcing } else { Phase::Reporting { round: 0 } };
        Self { since: now, stall: rank.stall, timeout: rank.timeout, phase, speakers: Vec::new() }
    }

    pub fn since(&self) -> Duration {
        self.since
    }

    pub fn speakers(self) -> Vec<u32> {
        self.speakers
    }

    /// The age at which `round` is due, or the timeout if that comes first.
    fn age_of_round(&self, round: u32) -> Option<Duration> {
        let report = self.stall.and_then(|stall| stall.checked_mul(2u32.checked_pow(round)?));
        [report, self.timeout].into_iter().flatten().min()
    }

    fn next_age(&self) -> Option<Duration> {
        match self.phase {
            Phase::Announcing => Some(self.age_of_round(0)? / 2),
            Phase::Reporting { round } => self.age_of_round(round),
            Phase::TimedOut => None,
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.since.checked_add(self.next_age()?)
    }
}

impl Agent {
    pub(super) fn report_stalls(&mut self, is_stopped: &dyn Fn(u32) -> bool) {
        let due = self
            .find_calls(|call| call.schedule.next_deadline().is_some_and(|deadline| deadline <= self.now));
        if due.is_empty() {
            return;
        }
        let mut stopped = Vec::new();
        for rank in self.ranks.values() {
            if rank.has_wrapper() && is_stopped(rank.info.number) {
                stopped.push(rank.info.number);
            }
        }
        for call in due {
            self.advance(call, &stopped);
        }
    }

    fn advance(&mut self, call: CallId, stopped: &[u32]) {
        let alike = self.calls_like(call);
        let mut able_to_speak: Vec<u32> = alike.iter().map(|call| self.calls[call].rank).collect();
        able_to_speak.retain(|rank| self.ranks[rank].has_wrapper() && !stopped.contains(rank));

        let waiting = self.calls.get_mut(&call).expect("the call is waiting");
        let (rank, schedule) = (waiting.rank, &mut waiting.schedule);
        let age = schedule.next_age().unwrap_or_default();
        // The user has suspended the job, and that time does not count.
        if able_to_speak.is_empty() {
            schedule.since = self.now;
            return;
        }
        let round = match schedule.phase {
            Phase::Reporting { round } if Some(age) != schedule.timeout => Some(round),
            Phase::Reporting { .. } | Phase::TimedOut => None,
            Phase::Announcing => {
                schedule.phase = Phase::Reporting { round: 0 };
                return self.order(rank, Order::AnnounceHeld);
            }
        };
        schedule.phase = match round {
            Some(round) => Phase::Reporting { round: round + 1 },
            None => Phase::TimedOut,
        };
        self.show_progress(rank);
        // The node says it once, by the oldest call's clock.
        if alike[0] != call || self.is_ending {
            return;
        }
        // The job's nodes leave the word to the first rank in this order that waits.
        let Some(speaker) = reporting_order(self.job.size).find(|rank| able_to_speak.contains(rank)) else {
            return;
        };
        let (kind, late) = self.verdict(call, stopped);
        let waiting = self.calls.get_mut(&call).expect("the call is waiting");
        if !waiting.schedule.speakers.contains(&speaker) {
            waiting.schedule.speakers.push(speaker);
        }
        let (function, detail) = (waiting.function.clone(), waiting.detail.clone());
        let advice = waiting.advice.to_owned();
        self.order(
            speaker,
            Order::Stalled(StallReport { call, function, detail, advice, kind, age, round, late }),
        );
    }

    /// The calls that wait for the same as `call`, oldest first.
    fn calls_like(&self, call: CallId) -> Vec<CallId> {
        let own = &self.calls[&call];
        let Some(barrier) = self.barrier_of(call) else {
            return self.find_calls(|other| other.function == own.function && other.detail == own.detail);
        };
        let mut alike = self.barriers[barrier].calls();
        alike.retain(|call| self.calls.contains_key(call));
        alike.sort_unstable();
        alike
    }

    fn verdict(&self, call: CallId, stopped: &[u32]) -> (StallKind, Option<Vec<u32>>) {
        let mut late = Vec::new();
        let mut kind = StallKind::Other;
        if self.calls[&call].wait == Wait::StartUp {
            kind = StallKind::StartUp;
            late.extend(self.ranks.keys().filter(|rank| self.ranks[rank].stage == Stage::BeforeInit));
        } else if let Some(barrier) = self.barrier_of(call).map(|index| &self.barriers[index]) {
            kind = barrier.stall_kind();
            late = barrier.absent(self.ranks.keys().copied());
            // A link that is stopped inside the launcher's barrier holds it up too.
            for call in barrier.calls() {
                match self.calls.get(&call) {
                    Some(call) if barrier.is_launchers() && stopped.contains(&call.rank) => {
                        late.push(call.rank)
                    }
                    _ => {}
                }
            }
            late.sort_unstable();
        }
        let is_sure = kind == StallKind::Other || self.has_met_whole_node();
        (kind, if is_sure { Some(late) } else { None })
    }
}
