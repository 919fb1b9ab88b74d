//! This node's answer to a survey. The agent knows which ranks are late, and one wrapper finds out why.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ranks::Rank;
use super::{Agent, CallId, Errand};
use crate::agent::hub::{status_of_ended, time_to_answer};
use crate::link::message::{Question, Up};
use crate::model::error::Result;
use crate::model::ranks::RankSet;
use crate::model::status::{NodeStatus, Progress, RankStatus};
use crate::observe::inspect::State;
use crate::protocol::agent::{Inspection, MpiCall, NodeAnswer, Response, Stage, WrapperRequest};

#[derive(Default)]
pub struct Answers(BTreeMap<CallId, Answer>);

struct Answer {
    /// The hub's number for the survey. `None` for the agent's own, which has the answer's id.
    hubs_survey: Option<u64>,
    question: Question,
    deadline: Duration,
    step: Step,
}

enum Step {
    New,
    FindingMpiCalls,
    /// With what the agent knows by itself, should the wrapper fail.
    Inspecting(NodeAnswer),
}

impl Answers {
    pub fn next_deadline(&self, now: Duration) -> Option<Duration> {
        self.0.values().map(|answer| if let Step::New = answer.step { now } else { answer.deadline }).min()
    }
}

impl Agent {
    pub(super) fn begin_answer_to_hub(&mut self, survey: u64, question: Question) {
        let id = self.new_call();
        self.begin_answer(id, Some(survey), question);
    }

    pub(super) fn begin_own_answer(&mut self, survey: CallId, question: Question) {
        self.begin_answer(survey, None, question);
    }

    fn begin_answer(&mut self, id: CallId, hubs_survey: Option<u64>, question: Question) {
        let deadline = self.now + time_to_answer(&question);
        self.answers.0.insert(id, Answer { hubs_survey, question, deadline, step: Step::New });
    }

    pub(super) fn update_answers(&mut self, is_stopped: &dyn Fn(u32) -> bool) {
        for id in Vec::from_iter(self.answers.0.keys().copied()) {
            let is_finding_mpi_calls = self.is_finding_mpi_calls();
            let answer = self.answers.0.get_mut(&id).expect("the answer is open");
            match answer.step {
                Step::Inspecting(_) if answer.deadline <= self.now => {
                    self.inspected(id, Err(Response::unexpected()))
                }
                Step::Inspecting(_) => {}
                Step::New if answer.question == Question::LateForMpiFinalize => {
                    answer.step = Step::FindingMpiCalls;
                    self.find_mpi_calls(&self.stopped_ranks(is_stopped));
                    if !self.is_finding_mpi_calls() {
                        self.inspect(id, &[]);
                    }
                }
                Step::FindingMpiCalls if is_finding_mpi_calls => {}
                Step::New | Step::FindingMpiCalls => self.inspect(id, &self.stopped_ranks(is_stopped)),
            }
        }
    }

    fn inspect(&mut self, id: CallId, stopped: &[u32]) {
        let question = self.answers.0[&id].question.clone();
        let met: RankSet = self.ranks.keys().copied().collect();
        let chosen: Vec<&Rank> =
            self.ranks.values().filter(|rank| self.is_asked_for(rank, &question, stopped)).collect();
        let late: RankSet = chosen.iter().map(|rank| rank.info.number).collect();
        let ranks = chosen.iter().map(|rank| known_status(self, rank, stopped)).collect();
        let status = NodeStatus { host: self.host.clone(), ranks, ..NodeStatus::default() };
        let known = NodeAnswer { ranks: met.clone(), status, stacks: Vec::new() };

        let inspection = match question {
            Question::Status { with_stacks } => Some(Inspection::All { with_stacks }),
            Question::LateForBarrier(number) if !self.has_met_whole_node() => {
                Some(Inspection::Late { met, late, barrier: Some(number) })
            }
            _ if late.is_empty() => None,
            Question::LateForMpiFinalize => Some(Inspection::Work { met, late }),
            _ => Some(Inspection::Late { met, late, barrier: None }),
        };
        self.answers.0.entry(id).and_modify(|answer| answer.step = Step::Inspecting(known));
        match (inspection, self.able_wrapper(stopped)) {
            (Some(inspection), Some(rank)) => {
                self.send_on_errand(rank, Errand::Inspect { answer: id }, WrapperRequest::Inspect(inspection))
            }
            _ => self.inspected(id, Ok(Response::Done)),
        }
    }

    fn is_asked_for(&self, rank: &Rank, question: &Question, stopped: &[u32]) -> bool {
        let number = rank.info.number;
        match question {
            &Question::LateForBarrier(barrier) => {
                if barrier == 0 || self.is_held_in_start_up() {
                    return !rank.has_begun();
                }
                // A wrapper that is stopped inside the launcher's barrier holds it up too.
                let holds_it_up = stopped.contains(&number) && self.is_in_launchers_barrier(number);
                rank.barriers_reached < barrier || holds_it_up
            }
            Question::LateForGroup { id, members } => {
                members.contains(number) && !self.is_in_group_barrier(number, *id)
            }
            Question::LateForMpiFinalize => {
                let is_in_barrier = rank.barriers_reached > rank.barriers_passed;
                rank.is_in_pmi() && rank.mpi_call != MpiCall::Finalize && !is_in_barrier
            }
            Question::Nothing => false,
            Question::Status { .. } => true,
        }
    }

    /// Whether the ranks that have begun PMI may be waiting for others, where no barrier shows it. A rank that has
    /// reached a barrier without the others shows that this program does not.
    fn is_held_in_start_up(&self) -> bool {
        let holds_up = |rank: &Rank| rank.stage == Stage::BeforeInit || rank.is_launchers_client;
        self.ranks.values().all(|rank| rank.barriers_reached == 0)
            && (!self.has_met_whole_node() || self.ranks.values().any(holds_up))
    }

    pub(super) fn inspected(&mut self, id: CallId, result: Result<Response>) {
        let Some(Answer { hubs_survey, step: Step::Inspecting(known), .. }) = self.answers.0.remove(&id)
        else {
            return;
        };
        let answer = if let Ok(Response::NodeAnswer(answer)) = result { answer } else { known };
        match hubs_survey {
            Some(survey) => self.tell_hub(Up::Answer { survey, answer }),
            None => self.own_answer_came(id, answer),
        }
    }
}

fn known_status(agent: &Agent, rank: &Rank, stopped: &[u32]) -> RankStatus {
    if let Some(ended) = agent.as_ended(rank) {
        return status_of_ended(&ended);
    }
    let progress = match rank.stage {
        Stage::BeforeInit => Progress::NoInit,
        Stage::Initialized => Progress::Initialized,
        Stage::Finalized => Progress::Finalized,
    };
    let (barriers_reached, barriers_passed) = (rank.barriers_reached, rank.barriers_passed);
    let mut status = RankStatus {
        rank: rank.info.number,
        progress,
        barriers_reached,
        barriers_passed,
        ..RankStatus::default()
    };
    if stopped.contains(&status.rank) {
        status.set_state(&State::Stopped);
    }
    status
}
