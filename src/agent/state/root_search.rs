//! How an agent finds the root, and gets its place in the tree. Nothing of a start waits for this.
//!
//! It needs the root's card, from the launcher's name service or else from the job's first exchange. Until it has
//! one it tries the first host, with the user's key.

use std::time::Duration;

use super::{Action, Agent, Errand};
use crate::agent::tree::LinkId;
use crate::link::first_host::KEY_ADVICE;
use crate::link::message::{Goodbye, MemberId, Message, Refusal};
use crate::link::{Card, DialFailure};
use crate::model::error::{Error, Result};
use crate::protocol::agent::{Response, WrapperRequest};

const SHORTEST_NAP: Duration = Duration::from_millis(2);
const LONGEST_NAP: Duration = Duration::from_secs(5);
/// After this the search rests, unless something needs the link, or there has been one.
const SEARCH_TIME: Duration = Duration::from_secs(120);
/// A wire server takes no request from a rank that is in its barrier. So the first barrier leaves this much time
/// to look up a card that the root has yet to publish. It cannot be passed before the root has come anyway.
const TIME_TO_LOOK_UP: Duration = Duration::from_secs(1);
/// How long a failure must last to count. It may be a stranger's answer, or a race with the root.
const TIME_TO_BE_SURE: Duration = Duration::from_secs(2);

/// Whom the event loop is to dial.
#[derive(Debug, PartialEq)]
pub enum Target {
    Card(Card),
    FirstHost(String),
}

#[derive(Default)]
pub struct RootSearch {
    step: Step,
    since: Duration,
    /// Counts the dials, so that one that has been overtaken is known.
    attempt: u64,
    card: Option<Card>,
    exchange: Exchange,
    /// If so, a dial that fails is no matter of being early.
    is_root_up: bool,
    has_lost_link: bool,
    roots_host: Option<String>,
    parents_host: Option<String>,
    /// Why the last attempt has failed.
    cause: Option<String>,
    /// From then on all that needs the link fails.
    fails_at: Option<Duration>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Step {
    #[default]
    Resting,
    Napping {
        until: Duration,
    },
    LookingUp,
    DialingRoot,
    AskingForPlace(LinkId),
    DialingParent(MemberId),
    /// Or joined.
    Joining,
    Over,
}

/// The reading of the card from the first exchange.
#[derive(Default, PartialEq)]
enum Exchange {
    #[default]
    Pending,
    Asked,
    Done,
}

impl RootSearch {
    pub fn next_deadline(&self, now: Duration) -> Option<Duration> {
        let nap = if let Step::Napping { until } = self.step { Some(until) } else { None };
        let hold =
            Some(self.since + TIME_TO_LOOK_UP).filter(|_| self.step == Step::LookingUp || nap.is_some());
        [hold, self.fails_at].into_iter().flatten().filter(|&deadline| deadline > now).chain(nap).min()
    }

    fn nap(&mut self, now: Duration) {
        self.step = Step::Napping { until: now + ((now - self.since) / 8).clamp(SHORTEST_NAP, LONGEST_NAP) };
    }

    fn note_failure(&mut self, now: Duration, cause: String, is_lasting: bool) {
        self.cause = Some(cause);
        self.fails_at = if is_lasting { self.fails_at.or(Some(now + TIME_TO_BE_SURE)) } else { None };
        self.nap(now);
    }

    pub fn give_up(&mut self, fails_at: Duration, cause: String) {
        (self.step, self.cause, self.fails_at) = (Step::Over, Some(cause), Some(fails_at));
    }

    pub fn is_over(&self) -> bool {
        self.step == Step::Over
    }

    pub fn note_refusal(&mut self, now: Duration, refusal: Refusal) {
        self.note_failure(now, refusal.why, !refusal.is_passing || self.is_root_up);
    }

    pub fn note_welcome(&mut self, roots_host: String) {
        self.roots_host = Some(roots_host);
        if self.step == Step::Joining {
            (self.cause, self.fails_at) = (None, None);
        }
    }

    /// A card that is new makes up for all failures so far.
    fn take_card(&mut self, now: Duration, card: Card) {
        if self.card.as_ref() == Some(&card) {
            return;
        }
        (self.roots_host, self.card, self.fails_at) = (Some(card.host.clone()), Some(card), None);
        if !matches!(self.step, Step::AskingForPlace(_) | Step::DialingParent(_) | Step::Joining) {
            (self.step, self.since) = (Step::Napping { until: now }, now);
        }
    }
}

impl Agent {
    pub(super) fn update_search(&mut self) {
        let is_due = match self.search.step {
            Step::Resting => true,
            Step::Napping { until } => until <= self.now,
            _ => false,
        };
        if !is_due || !self.has_other_nodes() || self.links.is_root() {
            return;
        }
        self.search.step = Step::Resting;
        let is_needed = self.links.has_requests() || self.awaits_placement() || self.is_ending;
        if !is_needed && !self.search.has_lost_link && self.now > self.search.since + SEARCH_TIME {
            return;
        }
        let linking = &self.job.linking;
        if let Some(card) = self.search.card.clone() {
            self.dial(Step::DialingRoot, Target::Card(card));
        } else if let Some(rank) = self.rank_with_session().filter(|_| linking.has_name_service) {
            self.search.step = Step::LookingUp;
            self.look_for_card(rank, false);
        } else if let Some(host) = linking.first_host.clone() {
            self.dial(Step::DialingRoot, Target::FirstHost(host));
        }
    }

    fn dial(&mut self, step: Step, target: Target) {
        self.search.step = step;
        self.search.attempt += 1;
        self.actions.push_back(Action::Dial { attempt: self.search.attempt, target });
    }

    fn look_for_card(&mut self, rank: u32, is_in_exchange: bool) {
        self.send_on_errand(
            rank,
            Errand::FindCard { is_in_exchange },
            WrapperRequest::FindCard { is_in_exchange },
        );
    }

    pub(super) fn is_looking_up_root(&self) -> bool {
        let is_searching = matches!(self.search.step, Step::Resting | Step::LookingUp | Step::Napping { .. });
        let has_time = self.now < self.search.since + TIME_TO_LOOK_UP;
        self.has_other_nodes()
            && self.job.linking.has_name_service
            && is_searching
            && has_time
            && self.search.card.is_none()
    }

    /// `rank` has just passed the launcher's first barrier.
    pub(super) fn read_card_from_exchange(&mut self, rank: u32) {
        if self.search.exchange != Exchange::Pending {
            return;
        }
        self.search.exchange = Exchange::Done;
        if self.has_other_nodes() && !self.links.is_linked && !self.links.is_root() {
            self.search.exchange = Exchange::Asked;
            self.look_for_card(rank, true);
        }
    }

    pub(super) fn card_sought(&mut self, is_in_exchange: bool, result: Result<Response>) {
        let card = result
            .and_then(Response::value)
            .and_then(|text| text.map(|text| Card::from_text(&text)).transpose());
        let search = &mut self.search;
        if is_in_exchange {
            (search.exchange, search.is_root_up) = (Exchange::Done, true);
        }
        match card {
            _ if self.links.is_linked || self.links.is_root() => {}
            Ok(Some(card)) if is_in_exchange || search.card.is_none() => search.take_card(self.now, card),
            Ok(None) if is_in_exchange => {
                let cause = "the job's first rank has no `pmishim run`, or its agent could open no port";
                search.give_up(self.now, cause.to_owned());
            }
            Err(error) if is_in_exchange => search.give_up(self.now, error.to_string()),
            _ if search.step == Step::LookingUp => search.nap(self.now),
            _ => {}
        }
    }

    /// The answer to an [`Action::Dial`].
    pub fn dialed(&mut self, attempt: u64, result: Result<LinkId, DialFailure>) {
        let (search, now) = (&mut self.search, self.now);
        let step = if attempt == search.attempt { search.step } else { Step::Over };
        match (step, result) {
            (Step::DialingRoot, Ok(link)) => {
                search.step = Step::AskingForPlace(link);
                self.links.tree.send(vec![link], Message::AskForPlace(self.id));
            }
            (Step::DialingParent(member), Ok(link)) => self.join_through(link, member),
            (Step::DialingRoot | Step::DialingParent(_), Err(failure)) => match failure {
                DialFailure::Unreachable(why) => {
                    let advice =
                        "Its `pmishim run` has not started or has ended, or a firewall is in the way";
                    search.note_failure(now, format!("{why}. {advice}"), search.is_root_up);
                }
                DialFailure::OtherKey => {
                    search.note_failure(now, format!("it has another key. {KEY_ADVICE}"), true)
                }
                DialFailure::Final(why) => search.give_up(now, why),
            },
            (_, Ok(link)) => self.links.tree.close(link),
            (_, Err(_)) => {}
        }
    }

    pub(super) fn take_place(&mut self, link: LinkId, member: MemberId, parent: Option<Card>) {
        if self.search.step != Step::AskingForPlace(link) {
            return;
        }
        self.search.parents_host = parent.as_ref().map(|card| card.host.clone());
        let Some(card) = parent else { return self.join_through(link, member) };
        self.links.tree.close(link);
        self.dial(Step::DialingParent(member), Target::Card(card));
    }

    fn join_through(&mut self, link: LinkId, member: MemberId) {
        self.search.step = Step::Joining;
        self.links.tree.attach(link, member);
        self.join_hub();
    }

    /// The root hangs up while it has no place to give.
    pub(super) fn search_link_ended(&mut self, link: LinkId, why: &str) {
        if self.search.step == Step::AskingForPlace(link) {
            self.search.note_failure(self.now, why.to_owned(), false);
        }
    }

    /// The link to the parent has ended. Returns the error for what was under way on it.
    pub(super) fn search_again(&mut self, goodbye: Goodbye, was_linked: bool, why: &str) -> Error {
        let time_to_blame_link = self.time_to_blame_link();
        let search = &mut self.search;
        let parent = search.parents_host.as_ref().or(search.roots_host.as_ref());
        let error = Error::failed(format!(
            "the link to the node {} is lost: {why}",
            parent.map_or("above", String::as_str)
        ));
        match goodbye {
            Goodbye::RootAfterPmi => search.give_up(time_to_blame_link, why.to_owned()),
            _ if !was_linked => search.note_failure(self.now, why.to_owned(), false),
            Goodbye::RootWithoutPmi(_) => {
                (search.since, search.card, search.has_lost_link) = (self.now, None, false);
                search.note_failure(self.now, why.to_owned(), search.exchange == Exchange::Done);
            }
            Goodbye::Branch => {
                (search.since, search.is_root_up, search.has_lost_link) = (self.now, true, true);
                search.note_failure(self.now, why.to_owned(), false);
            }
        }
        error
    }

    /// This agent has become the root.
    pub(super) fn stop_search(&mut self) {
        if let Step::AskingForPlace(link) = self.search.step {
            self.links.tree.close(link);
        }
        (self.search.step, self.search.cause, self.search.fails_at) = (Step::Over, None, None);
    }

    pub(super) fn can_search(&self) -> bool {
        let linking = &self.job.linking;
        let has_source =
            linking.has_name_service || linking.first_host.is_some() || self.search.card.is_some();
        self.has_other_nodes() && (has_source || self.search.exchange == Exchange::Asked)
    }

    /// Why there is no link, as far as is known.
    pub(super) fn link_problem(&self) -> String {
        if let (true, Some(cause)) = (self.links.is_root(), &self.search.cause) {
            return cause.clone();
        }
        let host = self.search.roots_host.as_ref().or(self.job.linking.first_host.as_ref());
        let host = host.map(|host| format!(", {host}")).unwrap_or_default();
        let cause = match &self.search.cause {
            Some(cause) => cause,
            None if self.can_search() => "its `pmishim run` has not started",
            None => "this launcher lets agents meet only in the job's first barrier",
        };
        format!("{} has no link to the job's first node{host}: {cause}", self.host)
    }

    /// Set once it is no use to wait for a link.
    pub(super) fn link_failure(&self) -> Option<Error> {
        let is_about_to_link = matches!(self.search.step, Step::AskingForPlace(_) | Step::Joining)
            || self.search.exchange == Exchange::Asked;
        let has_failed = self.search.fails_at.is_some_and(|time| time <= self.now) && !is_about_to_link;
        let has_no_way = self.has_other_nodes() && !self.links.is_root() && !self.can_search();
        if has_failed || has_no_way { Some(Error::failed(self.link_problem())) } else { None }
    }
}
