//! When a wait counts as stalled, and the steps to its report: a look at where the programs are, a survey of the
//! late ranks, and a wrapper that speaks.

use std::time::Duration;

use super::{Agent, CallId, Wait};
use crate::link::message::{Claim, Question, Subject, Up};
use crate::protocol::agent::{MpiCall, Order, StallKind, StallReport, Survey};

/// The time after `PMISHIM_TIMEOUT` in which another node may end the job, before this one does.
const GRACE: Duration = Duration::from_secs(8);
/// Without links nodes cannot agree on a speaker. Each round admits so many times as many.
const SPEAKERS_GROWTH: u32 = 8;

/// When one waiting call is next looked at.
pub struct Schedule {
    since: Duration,
    stall: Option<Duration>,
    timeout: Option<Duration>,
    phase: Phase,
    /// The report that is being made.
    report: Option<Report>,
    /// What this node has the word on.
    claimed: Option<Subject>,
    /// The last wrapper that has been told of it.
    speaker: Option<u32>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The call's age doubles from one round to the next.
    Reporting {
        round: u32,
    },
    TimedOut {
        last_resort: Duration,
    },
    Over,
}

struct Report {
    /// `None` if `PMISHIM_TIMEOUT` has run out.
    round: Option<u32>,
    age: Duration,
    speaker: u32,
    /// Set once the survey has begun.
    subject: Option<(Subject, StallKind)>,
}

impl Schedule {
    pub fn new(now: Duration, stall: Option<Duration>, timeout: Option<Duration>) -> Self {
        let phase = Phase::Reporting { round: 0 };
        Self { since: now, stall, timeout, phase, report: None, claimed: None, speaker: None }
    }

    pub fn since(&self) -> Duration {
        self.since
    }

    pub fn restart(&mut self, since: Duration) {
        self.since = since;
    }

    /// A limit that is running already stays as it is.
    pub fn limit_from(&mut self, now: Duration, limit: Option<Duration>) {
        self.timeout = limit.map(|limit| self.timeout.unwrap_or(now - self.since + limit));
    }

    /// The age at which `round` is due, or the timeout if that comes first.
    fn age_of_round(&self, round: u32) -> Option<Duration> {
        let report = self.stall.and_then(|stall| stall.checked_mul(2u32.checked_pow(round)?));
        [report, self.timeout].into_iter().flatten().min()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        match self.phase {
            _ if self.report.is_some() => None,
            Phase::Reporting { round } => self.since.checked_add(self.age_of_round(round)?),
            Phase::TimedOut { last_resort } => Some(last_resort),
            Phase::Over => None,
        }
    }

    /// What is due: the round and the age.
    fn due(&self) -> (Option<u32>, Duration) {
        match self.phase {
            Phase::Reporting { round } if self.age_of_round(round) != self.timeout => {
                (Some(round), self.age_of_round(round).unwrap_or_default())
            }
            _ => (None, self.timeout.unwrap_or_default()),
        }
    }

    fn move_on(&mut self, now: Duration) {
        self.phase = match (self.phase, self.due().0) {
            (_, Some(round)) => Phase::Reporting { round: round + 1 },
            (Phase::Reporting { .. }, None) => Phase::TimedOut { last_resort: now + GRACE },
            _ => Phase::Over,
        };
    }
}

impl Agent {
    /// `is_stopped` reads /proc, so this is only for a stall or a survey.
    pub(super) fn stopped_ranks(&self, is_stopped: &dyn Fn(u32) -> bool) -> Vec<u32> {
        let with_wrappers = self.ranks.values().filter(|rank| rank.has_wrapper());
        with_wrappers.map(|rank| rank.info.number).filter(|&rank| is_stopped(rank)).collect()
    }

    pub(super) fn able_wrapper(&self, stopped: &[u32]) -> Option<u32> {
        let mut ranks = self.ranks.values().filter(|rank| rank.has_wrapper()).map(|rank| rank.info.number);
        ranks.find(|rank| !stopped.contains(rank))
    }

    pub(super) fn update_stalls(&mut self, is_stopped: &dyn Fn(u32) -> bool) {
        let due = self
            .find_calls(|call| call.schedule.next_deadline().is_some_and(|deadline| deadline <= self.now));
        if !due.is_empty() {
            let stopped = self.stopped_ranks(is_stopped);
            due.into_iter().for_each(|call| self.begin_report(call, &stopped));
        }
        if !self.is_finding_mpi_calls() {
            for call in self.find_calls(|call| {
                call.schedule.report.as_ref().is_some_and(|report| report.subject.is_none())
            }) {
                self.begin_survey_of(call);
            }
        }
    }

    fn begin_report(&mut self, call: CallId, stopped: &[u32]) {
        let alike = self.calls_like(call);
        let mut ranks = alike.iter().map(|call| self.calls[call].rank);
        let speaker = ranks.find(|rank| self.ranks[rank].has_wrapper() && !stopped.contains(rank));
        let waiting = self.calls.get_mut(&call).expect("the call is waiting");
        let (rank, schedule) = (waiting.rank, &mut waiting.schedule);
        // The user has suspended the job, and that time does not count.
        let Some(speaker) = speaker else {
            schedule.since = self.now;
            if let Phase::TimedOut { last_resort } = &mut schedule.phase {
                *last_resort = self.now + GRACE;
            }
            return;
        };
        // The node says it once, by the oldest call's clock.
        if alike[0] == call && !self.is_ending {
            let (round, age) = schedule.due();
            schedule.report = Some(Report { round, age, speaker, subject: None });
            self.find_mpi_calls(stopped);
        } else {
            schedule.move_on(self.now);
        }
        self.show_progress(rank);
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

    fn begin_survey_of(&mut self, call: CallId) {
        let (subject, kind, question) = self.subject_of(call);
        let has_own_watch = !self.find_calls(|call| call.wait == Wait::MpiFinalize).is_empty();
        let waiting = self.calls.get_mut(&call).expect("the call is waiting");
        let schedule = &mut waiting.schedule;
        let Some(mut report) = schedule.report.take() else { return };
        // A rank may work for hours while the others wait for it there.
        if kind == StallKind::MpiFinalize && schedule.timeout.take().is_some() && report.round.is_none() {
            return;
        }
        let is_last_resort = matches!(schedule.phase, Phase::TimedOut { .. });
        schedule.move_on(self.now);
        if kind == StallKind::MpiFinalize && has_own_watch && waiting.wait != Wait::MpiFinalize {
            return;
        }
        let claim = Some(Claim { subject: subject.clone(), round: report.round }).filter(|_| !is_last_resort);
        report.subject = Some((subject, kind));
        schedule.report = Some(report);
        self.survey_stall(call, question, claim);
    }

    fn subject_of(&self, call: CallId) -> (Subject, StallKind, Question) {
        let waiting = &self.calls[&call];
        let barrier = self.barrier_of(call).map(|index| &self.barriers[index]);
        let is_in_finalize = barrier.is_some() && self.ranks[&waiting.rank].mpi_call == MpiCall::Finalize;
        match (&waiting.wait, barrier) {
            _ if is_in_finalize || waiting.wait == Wait::MpiFinalize => {
                (Subject::MpiFinalize, StallKind::MpiFinalize, Question::LateForMpiFinalize)
            }
            (Wait::StartUp | Wait::Placement, _) => {
                (Subject::JobBarrier(1), StallKind::StartUp, Question::LateForBarrier(0))
            }
            (_, Some(barrier)) => barrier.subject(),
            (_, None) => (Subject::OtherCall(waiting.title()), StallKind::Other, Question::Nothing),
        }
    }

    /// With no `survey` if another node has the word. One that is not the hub's has only this node's answer.
    pub(super) fn stall_surveyed(&mut self, call: CallId, survey: Option<Survey>, is_hubs: bool) {
        let node_number = self.job.linking.node_number;
        let Some(waiting) = self.calls.get_mut(&call) else { return };
        let schedule = &mut waiting.schedule;
        let Some(Report { round, age, speaker, subject: Some((subject, kind)) }) = schedule.report.take()
        else {
            return;
        };
        let Some(survey) = survey else { return };
        if is_hubs {
            schedule.claimed = Some(subject);
        }
        let has_late_ranks = survey.nodes.iter().any(|node| !node.status.ranks.is_empty());
        // Ranks of which nothing is known may have no `pmishim run`, and have begun long ago.
        let mpi_call = self.ranks[&speaker].mpi_call;
        if waiting.wait == Wait::StartUp && !has_late_ranks && mpi_call != MpiCall::Init {
            self.remove_call(call, true);
            return;
        }
        let is_among_speakers = node_number <= SPEAKERS_GROWTH.saturating_pow(round.unwrap_or(0));
        if !is_hubs && !has_late_ranks && !is_among_speakers && schedule.phase != Phase::Over {
            return;
        }
        schedule.speaker = Some(speaker);
        let (function, detail, advice) =
            (waiting.function.clone(), waiting.detail.clone(), waiting.advice.to_owned());
        let report = StallReport { call, function, detail, advice, kind, age, round, mpi_call, survey };
        self.order(speaker, Order::Stalled(Box::new(report)));
    }

    pub(super) fn end_stall(&mut self, call: CallId, schedule: Schedule, succeeded: bool) {
        if let Some(speaker) = schedule.speaker {
            self.order(speaker, Order::StallEnded { call, succeeded });
        }
        // The hub may be about to grant it.
        let asked_for = schedule.report.and_then(|report| report.subject).map(|(subject, _)| subject);
        if let Some(subject) = schedule.claimed.or(asked_for) {
            self.tell_hub(Up::StallEnded(subject));
        }
    }
}
