//! Puts a question to every node, and sees to it that only one reports each stall.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use super::members::{Member, Presence};
use super::{Asker, Hub};
use crate::link::message::{Claim, Down, EndedRank, HubReply, MemberId, Question, Subject};
use crate::model::status::{NodeStatus, Progress, RankStatus};
use crate::observe::inspect::State;
use crate::protocol::agent::{NodeAnswer, Survey};

/// For a node's answer to travel.
const TRANSIT_TIME: Duration = Duration::from_secs(1);

/// How long a node may look into its ranks.
pub fn time_to_answer(question: &Question) -> Duration {
    match question {
        Question::Status { with_stacks: true } => Duration::from_secs(75),
        _ => Duration::from_secs(4),
    }
}

pub struct OpenSurvey {
    asker: Asker,
    question: Question,
    pub deadline: Duration,
    awaited: BTreeSet<MemberId>,
    answered: BTreeSet<MemberId>,
    answers: Vec<NodeAnswer>,
}

/// The member that reports a stall, and its last round.
pub struct Holder {
    member: MemberId,
    round: u32,
}

impl Hub {
    pub(super) fn begin_survey(&mut self, asker: Asker, question: Question, claim: Option<Claim>) {
        if claim.is_some_and(|claim| !self.grant(asker.member, claim)) {
            return self.reply(asker, Ok(HubReply::Claimed));
        }
        if question == Question::Nothing {
            return self.reply(asker, Ok(HubReply::Survey(Survey::default())));
        }
        let id = self.new_id();
        let awaited =
            self.members.iter().map(|(id, _)| id).filter(|&id| self.members.is_linked(id)).collect();
        let deadline = self.now + time_to_answer(&question) + TRANSIT_TIME;
        self.outbox.push_back((None, Down::Question { survey: id, question: question.clone() }));
        let (answered, answers) = (BTreeSet::new(), Vec::new());
        self.surveys.insert(id, OpenSurvey { asker, question, deadline, awaited, answered, answers });
    }

    /// The first to ask keeps the word, unless it has let a whole round pass.
    fn grant(&mut self, member: MemberId, claim: Claim) -> bool {
        let (key, round) = ((claim.subject, claim.round.is_none()), claim.round.unwrap_or(0));
        let is_taken = |holder: &Holder| holder.member != member && round <= holder.round.saturating_add(1);
        if self.claims.get(&key).is_some_and(is_taken) {
            return false;
        }
        self.claims.insert(key, Holder { member, round });
        true
    }

    pub(super) fn release_claim(&mut self, member: MemberId, subject: Subject) {
        self.claims.retain(|(held, _), holder| *held != subject || holder.member != member);
    }

    pub(super) fn take_answer(&mut self, id: u64, member: MemberId, answer: NodeAnswer) {
        if let Some(survey) = self.surveys.get_mut(&id).filter(|_| answer.ranks.is_below(self.job_size)) {
            survey.awaited.remove(&member);
            survey.answered.insert(member);
            survey.answers.push(answer);
        }
    }

    pub(super) fn drop_from_surveys(&mut self, member: MemberId) {
        self.claims.retain(|_, holder| holder.member != member);
        for survey in self.surveys.values_mut() {
            survey.awaited.remove(&member);
        }
    }

    pub(super) fn end_surveys_if_due(&mut self) {
        let is_over = |survey: &OpenSurvey| survey.awaited.is_empty() || survey.deadline <= self.now;
        let over: Vec<u64> =
            self.surveys.iter().filter(|(_, survey)| is_over(survey)).map(|(&id, _)| id).collect();
        for id in over {
            let Some(open) = self.surveys.remove(&id) else { continue };
            let link_problem = self.link_problem.clone();
            let mut survey = Survey { nodes: open.answers, silent_hosts: Vec::new(), link_problem };
            for (id, member) in self.members.iter() {
                if member.news.ranks.is_empty() || open.answered.contains(&id) {
                    continue;
                }
                match member.presence {
                    Presence::Left => survey.nodes.push(answer_for(member, &open.question)),
                    _ => survey.silent_hosts.push((member.host.clone(), member.news.ranks.clone())),
                }
            }
            self.reply(open.asker, Ok(HubReply::Survey(survey)));
        }
    }
}

/// For a node that has left.
fn answer_for(member: &Member, question: &Question) -> NodeAnswer {
    let is_asked_for = |ended: &&EndedRank| match question {
        Question::LateForBarrier(0) => !ended.has_used_pmi,
        Question::LateForBarrier(_) | Question::Status { .. } => true,
        Question::LateForGroup { members, .. } => members.contains(ended.rank),
        Question::LateForMpiFinalize | Question::Nothing => false,
    };
    let ranks = member.news.ended.iter().filter(is_asked_for).map(status_of_ended).collect();
    let status = NodeStatus { host: member.host.clone(), ranks, ..NodeStatus::default() };
    NodeAnswer { ranks: member.news.ranks.clone(), status, stacks: Vec::new() }
}

pub fn status_of_ended(ended: &EndedRank) -> RankStatus {
    let progress = if ended.has_used_pmi { Progress::Finalized } else { Progress::NoInit };
    let mut status = RankStatus { rank: ended.rank, progress, ..RankStatus::default() };
    let exit = ended.ending.status();
    status.set_state(&exit.signal().map_or(State::Exited(exit.code()), |signal| State::Killed { signal }));
    status
}
