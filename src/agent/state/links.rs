//! The agent as a member of the tree: what it tells the hub, what it asks of it, and what it hears.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Action, Agent, CallId, Errand};
use crate::agent::hub::{FAN_OUT, Hub};
use crate::agent::tree::{LinkId, Tree};
use crate::link::Card;
use crate::link::message::{
    BarrierCarrier, Down, Goodbye, HubReply, HubRequest, JobNews, Message, NodeNews, Up,
};
use crate::model::error::{Error, Result};
use crate::protocol::agent::{Audience, Response, WrapperRequest};

/// A node's ranks come and end one by one, and the hub need not hear of each.
const NEWS_DELAY: Duration = Duration::from_millis(100);
/// A launcher that kills the whole job cuts its links too, and gives the real cause. It gets longer if it is known
/// to be at work.
const TIME_FOR_A_BETTER_CAUSE: Duration = Duration::from_secs(1);
const TIME_FOR_THE_LAUNCHER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Links {
    pub tree: Tree,
    /// Whether the hub has welcomed this agent.
    pub is_linked: bool,
    pub job: JobNews,
    pub port: Port,
    has_offered_card: bool,
    told_news: NodeNews,
    news_due: Option<Duration>,
    /// Those that have no reply yet. While there is no link they wait for one.
    requests: BTreeMap<CallId, HubRequest>,
    /// Requests that a lost link has ruined, with when they fail.
    doomed: Vec<(Duration, CallId, Error)>,
}

/// Where this agent listens for others.
#[derive(Default)]
pub enum Port {
    #[default]
    Closed,
    Opening,
    Open(Result<Card>),
}

impl Links {
    pub fn is_root(&self) -> bool {
        self.tree.hub().is_some()
    }

    pub fn card(&self) -> Option<&Card> {
        if let Port::Open(Ok(card)) = &self.port { Some(card) } else { None }
    }

    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        let doomed = self.doomed.iter().map(|(deadline, ..)| *deadline);
        doomed.chain(self.news_due).chain(self.tree.hub().and_then(Hub::next_deadline)).min()
    }
}

impl Agent {
    pub(super) fn has_other_nodes(&self) -> bool {
        self.job.local_size < self.job.size
    }

    pub(super) fn open_port(&mut self) {
        if let Port::Closed = self.links.port {
            self.links.port = Port::Opening;
            let is_first_host =
                self.links.is_root() && self.has_other_nodes() && self.job.linking.first_host.is_some();
            self.actions.push_back(Action::Listen { is_first_host });
        }
    }

    /// The answer to an [`Action::Listen`].
    pub fn listening(&mut self, card: Result<Card>) {
        if let (Err(error), true) = (&card, self.links.is_root()) {
            self.cannot_be_reached(error.clone());
        }
        self.links.port = Port::Open(card);
    }

    /// For the root, where others should find it.
    pub fn cannot_be_reached(&mut self, error: Error) {
        self.note_link_problem(error.to_string());
        self.search.give_up(self.now, error.to_string());
    }

    pub fn note_link_problem(&mut self, problem: String) {
        if let Some(hub) = self.links.tree.hub_mut() {
            hub.link_problem = Some(problem);
        }
    }

    pub(super) fn become_root(&mut self) {
        if self.links.is_root() {
            return;
        }
        let mut hub = Hub::new(self.host.clone(), self.job.size, self.job.linking.replaces_launcher());
        hub.set_time(self.now);
        self.links.tree.become_root(hub);
        self.stop_search();
        (self.links.is_linked, self.links.port) = (false, Port::Closed);
        if self.has_other_nodes() {
            self.open_port();
        }
        self.join_hub();
    }

    pub(super) fn join_hub(&mut self) {
        self.links.told_news = self.node_news();
        let (card, news) = (self.links.card().cloned(), self.links.told_news.clone());
        self.links.tree.send_up(Up::Join { job_size: self.job.size, host: self.host.clone(), card, news });
    }

    pub fn receive(&mut self, link: LinkId, message: Message) {
        let is_from_parent = self.links.tree.parent() == Some(link);
        match message {
            Message::AskForPlace(agent) => self.links.tree.give_place(link, agent),
            Message::Place { member, parent } => self.take_place(link, member, parent),
            Message::Up(member, message) if !is_from_parent => {
                self.links.tree.hear_child(link, member, message)
            }
            Message::Down(member, message) if is_from_parent => self.links.tree.pass_down(member, message),
            Message::Goodbye(goodbye) if is_from_parent => self.lose_parent(goodbye, "its ranks have ended"),
            Message::Visit(visit) => self.receive_guest(link, visit),
            _ => {}
        }
        self.hear_hub();
    }

    pub fn link_ended(&mut self, link: LinkId, why: &str) {
        if self.links.tree.parent() == Some(link) {
            return self.lose_parent(Goodbye::Branch, why);
        }
        self.links.tree.child_hung_up(link);
        self.guest_left(link);
        self.search_link_ended(link, why);
    }

    /// The children go too, and each asks for a new place.
    fn lose_parent(&mut self, goodbye: Goodbye, why: &str) {
        self.links.tree.detach(goodbye);
        let was_linked = std::mem::take(&mut self.links.is_linked);
        let error = self.search_again(goodbye, was_linked, why);
        if let (true, Goodbye::RootWithoutPmi(Some(failure))) = (was_linked, goodbye) {
            self.inherit_early_failure(failure);
        }
        // The hub may have carried these out, so they cannot be sent again.
        if was_linked && goodbye == Goodbye::Branch {
            for call in std::mem::take(&mut self.links.requests).into_keys() {
                self.links.doomed.push((self.time_to_blame_link(), call, error.clone()));
            }
        }
    }

    pub(super) fn time_to_blame_link(&self) -> Duration {
        self.now + if self.links.job.end.is_some() { TIME_FOR_THE_LAUNCHER } else { TIME_FOR_A_BETTER_CAUSE }
    }

    /// Returns whether there was anything.
    pub(super) fn hear_hub(&mut self) -> bool {
        let mut has_heard = false;
        while let Some(message) = self.links.tree.next_down() {
            has_heard = true;
            match message {
                Down::Welcome { roots_host } => self.begin_membership(roots_host),
                Down::Refused(refusal) => {
                    self.links.tree.detach(Goodbye::Branch);
                    self.links.is_linked = false;
                    self.search.note_refusal(self.now, refusal);
                }
                _ if !self.links.is_linked => {}
                Down::News(news) => self.links.job = news,
                Down::Placement(hosts) => self.take_placement(hosts),
                Down::Reply { askers, result } => match (askers[0].call, result) {
                    (call, Err(error)) if self.barrier_with_request(call).is_some() => {
                        self.forget_hub_request(call);
                        self.links.doomed.push((self.time_to_blame_link(), call, error));
                    }
                    (call, result) => self.hub_replied(call, result),
                },
                Down::JobBarrier { number, puts } => self.pass_job_barrier_by_links(number, puts),
                Down::Question { survey, question } => self.begin_answer_to_hub(survey, question),
                Down::FetchRankData { fetch, rank, generation } => {
                    self.actions.push_back(Action::FetchRankData { fetch, rank, generation })
                }
                Down::EndJob { code, message } => self.end_job(code, message),
            }
        }
        has_heard
    }

    fn begin_membership(&mut self, roots_host: String) {
        self.links.is_linked = true;
        self.search.note_welcome(roots_host);
        self.tell_news();
        for (&call, request) in &self.links.requests {
            self.links.tree.send_up(Up::Ask { call, request: request.clone() });
        }
    }

    /// The answer to an [`Action::FetchRankData`].
    pub fn rank_data_fetched(&mut self, fetch: u64, data: Option<Vec<u8>>) {
        self.tell_hub(Up::RankData { fetch, data: Ok(Response::Value(data)) });
    }

    pub(super) fn tell_hub(&mut self, message: Up) {
        if self.links.is_linked {
            self.links.tree.send_up(message);
        }
    }

    pub(super) fn ask_hub(&mut self, call: CallId, request: HubRequest) {
        if self.links.is_linked {
            self.tell_news();
            self.links.tree.send_up(Up::Ask { call, request: request.clone() });
        }
        self.links.requests.insert(call, request);
    }

    pub(super) fn forget_hub_request(&mut self, call: CallId) {
        self.links.requests.remove(&call);
    }

    fn hub_replied(&mut self, call: CallId, result: Result<HubReply>) {
        self.forget_hub_request(call);
        if self.surveys.is_open(call) {
            return self.survey_came(call, result);
        }
        let result = result.and_then(|reply| match reply {
            HubReply::Response(response) => Ok(response),
            _ => Err(Response::unexpected()),
        });
        match self.barrier_with_request(call) {
            Some(index) => self.end_barrier_by_links(index, result),
            None => self.call_answered(call, result),
        }
    }

    pub(super) fn update_links(&mut self) {
        if self.has_other_nodes() && self.job.size > FAN_OUT + 1 {
            // The root may make it a parent.
            self.open_port();
        }
        self.offer_card();
        if self.links.is_linked && self.links.job.barriers == BarrierCarrier::Changing {
            self.last_launchers_barrier.get_or_insert(self.barriers_given_to_launcher);
        }
        self.update_news();
        let now = self.now;
        let mut failed: Vec<_> =
            self.links.doomed.extract_if(.., |(deadline, ..)| *deadline <= now).collect();
        if let Some(error) = self.link_failure().filter(|_| !self.links.is_linked) {
            failed.extend(self.links.requests.keys().map(|&call| (now, call, error.clone())));
        }
        for (_, call, error) in failed {
            self.hub_replied(call, Err(error));
        }
        if let Some(hub) = self.links.tree.hub_mut() {
            hub.update();
        }
    }

    fn offer_card(&mut self) {
        if self.links.has_offered_card || !self.links.is_root() || !self.job.linking.has_name_service {
            return;
        }
        let card = self.links.card().filter(|_| self.has_other_nodes());
        if let (Some(card), Some(rank)) = (card.map(Card::to_text), self.rank_with_session()) {
            self.links.has_offered_card = true;
            self.send_on_errand(
                rank,
                Errand::OfferCard,
                WrapperRequest::OfferCard { audience: Audience::OwnJob, card },
            );
        }
    }

    fn update_news(&mut self) {
        if !self.links.is_linked {
            self.links.news_due = None;
            return;
        }
        let (news, told) = (self.node_news(), &self.links.told_news);
        if news == *told {
            self.links.news_due = None;
            return;
        }
        let is_whole_at_last = news.ranks != told.ranks && self.has_met_whole_node();
        let has_more_than_ranks_changed =
            NodeNews { ranks: told.ranks.clone(), ended: told.ended.clone(), ..news } != *told;
        let due = *self.links.news_due.get_or_insert(self.now + NEWS_DELAY);
        if is_whole_at_last || has_more_than_ranks_changed || due <= self.now {
            self.tell_news();
        }
    }

    pub(super) fn tell_news(&mut self) {
        // The hub must not find a cause of its own in the news.
        self.tell_end_of_job();
        let news = self.node_news();
        self.links.news_due = None;
        if news != self.links.told_news {
            self.links.told_news = news.clone();
            self.tell_hub(Up::News(news));
        }
    }
}
