//! Asks all nodes about their ranks, or this one alone if the hub is out of reach.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Action, Agent, CallId};
use crate::agent::hub::time_to_answer;
use crate::link::message::{Claim, HubReply, HubRequest, Question};
use crate::model::error::Result;
use crate::observe::advice;
use crate::protocol::agent::{NodeAnswer, Survey};

/// More than the hub gives the nodes.
const TIME_FOR_THE_HUB: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Surveys(BTreeMap<CallId, OpenSurvey>);

struct OpenSurvey {
    question: Question,
    /// The call that has stalled. `None` for `pmishim status`.
    stalled: Option<CallId>,
    /// `None` once this node is asked alone.
    hubs_deadline: Option<Duration>,
}

impl Surveys {
    pub fn is_open(&self, id: CallId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.0.values().filter_map(|survey| survey.hubs_deadline).min()
    }
}

impl Agent {
    /// An [`Action::Status`] follows, with the id that this returns.
    pub fn ask_for_status(&mut self, with_stacks: bool) -> CallId {
        let id = self.new_call();
        self.begin_survey(id, Question::Status { with_stacks }, None);
        id
    }

    /// Without a `claim`, it asks no other node.
    pub(super) fn survey_stall(&mut self, call: CallId, question: Question, claim: Option<Claim>) {
        let id = self.new_call();
        self.begin_survey(id, question, Some((call, claim)));
    }

    fn begin_survey(&mut self, id: CallId, question: Question, stall: Option<(CallId, Option<Claim>)>) {
        let asks_hub = self.links.is_linked && !matches!(stall, Some((_, None)));
        let (stalled, claim) = stall.map_or((None, None), |(call, claim)| (Some(call), claim));
        let hubs_deadline = Some(self.now + time_to_answer(&question) + TIME_FOR_THE_HUB);
        self.surveys.0.insert(id, OpenSurvey { question: question.clone(), stalled, hubs_deadline });
        if asks_hub {
            self.ask_hub(id, HubRequest::Survey { question, claim })
        } else {
            self.survey_own_node(id)
        }
    }

    fn survey_own_node(&mut self, id: CallId) {
        self.forget_hub_request(id);
        if let Some(survey) = self.surveys.0.get_mut(&id).filter(|survey| survey.hubs_deadline.is_some()) {
            survey.hubs_deadline = None;
            let question = survey.question.clone();
            self.begin_own_answer(id, question);
        }
    }

    pub(super) fn update_surveys(&mut self) {
        let overdue = self
            .surveys
            .0
            .iter()
            .filter(|(_, survey)| survey.hubs_deadline.is_some_and(|time| time <= self.now));
        for id in overdue.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.survey_own_node(id);
        }
    }

    pub(super) fn survey_came(&mut self, id: CallId, reply: Result<HubReply>) {
        match reply {
            Ok(HubReply::Survey(survey)) => self.end_survey(id, Some(survey), true),
            Ok(HubReply::Claimed) => self.end_survey(id, None, true),
            _ => self.survey_own_node(id),
        }
    }

    pub(super) fn own_answer_came(&mut self, id: CallId, answer: NodeAnswer) {
        let problem = if self.links.is_linked { advice::OTHER_NODES.to_owned() } else { self.link_problem() };
        let survey = Survey { nodes: vec![answer], silent_hosts: Vec::new(), link_problem: Some(problem) };
        self.end_survey(id, Some(survey), false);
    }

    /// With no `survey` if another node has the word.
    fn end_survey(&mut self, id: CallId, survey: Option<Survey>, is_hubs: bool) {
        let Some(open) = self.surveys.0.remove(&id) else { return };
        match open.stalled {
            Some(call) => self.stall_surveyed(call, survey, is_hubs),
            None => self.actions.push_back(Action::Status { id, survey: survey.unwrap_or_default() }),
        }
    }
}
