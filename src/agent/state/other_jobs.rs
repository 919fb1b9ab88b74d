//! Other jobs. Their ranks find this agent's card under a published name, and come as guests on links of their own.

use super::links::Port;
use super::{Agent, CallId, Caller, Errand, Wait};
use crate::agent::tree::LinkId;
use crate::link::message::{Message, Visit};
use crate::model::error::{Error, Result};
use crate::observe::advice;
use crate::protocol::agent::{Audience, Order, Response, WrapperRequest};

#[derive(Default)]
pub struct Guests {
    /// Oldest first. One that has come too late for a meeting stays for the next of that name.
    waiting: Vec<Guest>,
    has_offered_keys: bool,
}

struct Guest {
    link: LinkId,
    meeting: String,
    place: u32,
    object: Vec<u8>,
}

/// A meeting in which a rank of this node has place 0.
#[derive(PartialEq)]
pub struct Meeting {
    name: String,
    count: u32,
    /// By place. Until all have come, only this rank's.
    objects: Vec<Vec<u8>>,
    step: Step,
}

#[derive(PartialEq)]
enum Step {
    OpeningPort,
    OfferingCard,
    Gathering,
    WithdrawingCard,
}

impl Agent {
    pub(super) fn meet_jobs(
        &mut self,
        caller: &Caller<'_>,
        name: String,
        place: u32,
        count: u32,
        object: Vec<u8>,
    ) -> Result<Option<Response>> {
        if place > 0 {
            return self.ask_wrapper(
                caller,
                Wait::Answer,
                WrapperRequest::VisitMeeting { name, place, object },
            );
        }
        let meeting = Meeting { name, count, objects: vec![object], step: Step::OpeningPort };
        if count <= 1 {
            return Ok(Some(Response::Values(meeting.objects)));
        }
        self.block(caller, "for another job".to_owned(), advice::OTHER_JOB, Wait::Meeting(meeting))?;
        self.show_progress(caller.rank);
        Ok(None)
    }

    pub(super) fn receive_guest(&mut self, link: LinkId, visit: Visit) {
        match visit {
            Visit::Meet { name, place, object } => {
                self.guests.waiting.push(Guest { link, meeting: name, place, object })
            }
            Visit::Get { key } => match (self.store.get_for_job(&key), self.rank_with_session()) {
                (None, Some(rank)) => self.send_on_errand(
                    rank,
                    Errand::GuestsGet(link),
                    WrapperRequest::Get { key, owner: None },
                ),
                (value, _) => self.reply_to_guest(link, Ok(Response::Value(value.flatten()))),
            },
        }
    }

    pub(super) fn reply_to_guest(&mut self, link: LinkId, result: Result<Response>) {
        self.links.tree.send(vec![link], Message::VisitEnded(result));
        self.links.tree.close(link);
    }

    pub(super) fn guest_left(&mut self, link: LinkId) {
        self.guests.waiting.retain(|guest| guest.link != link);
    }

    /// `None` until the port is open.
    fn own_card(&mut self) -> Option<Result<Vec<u8>>> {
        self.open_port();
        let Port::Open(card) = &self.links.port else { return None };
        Some(card.as_ref().map(|card| card.to_text()).map_err(Error::clone))
    }

    pub(super) fn update_other_jobs(&mut self) {
        // Its parent may read its keys, although it never connects itself.
        if self.job.has_id_from_parent
            && self.links.is_root()
            && !self.guests.has_offered_keys
            && let (Some(Ok(card)), Some(rank)) = (self.own_card(), self.rank_with_session())
        {
            self.guests.has_offered_keys = true;
            let request = WrapperRequest::OfferCard { audience: Audience::ConnectedJobs, card };
            self.send_on_errand(rank, Errand::OfferCard, request);
        }
        for call in self.find_calls(|call| matches!(call.wait, Wait::Meeting(_) | Wait::Connect { .. })) {
            match self.own_card() {
                Some(Ok(card)) => self.advance_with_card(call, card),
                Some(Err(error)) => self.respond(call, Err(error)),
                None => {}
            }
        }
    }

    fn advance_with_card(&mut self, call: CallId, card: Vec<u8>) {
        let waiting = self.calls.get_mut(&call).expect("the call is waiting");
        let rank = waiting.rank;
        match &mut waiting.wait {
            Wait::Connect { job } => {
                let request = WrapperRequest::Connect { job: std::mem::take(job), card };
                waiting.wait = Wait::Answer;
                self.order(rank, Order::Ask { call, request });
            }
            Wait::Meeting(meeting) if meeting.step == Step::OpeningPort => {
                meeting.step = Step::OfferingCard;
                let request =
                    WrapperRequest::OfferCard { audience: Audience::Meeting(meeting.name.clone()), card };
                self.order(rank, Order::Ask { call, request });
            }
            Wait::Meeting(meeting) if meeting.step == Step::Gathering => {
                let Some(guests) = self.guests.take_if_all_have_come(meeting) else { return };
                meeting.step = Step::WithdrawingCard;
                meeting.objects.extend(guests.iter().map(|guest| guest.object.clone()));
                let (objects, audience) = (meeting.objects.clone(), Audience::Meeting(meeting.name.clone()));
                self.order(rank, Order::Ask { call, request: WrapperRequest::WithdrawCard(audience) });
                for guest in guests {
                    self.reply_to_guest(guest.link, Ok(Response::Values(objects.clone())));
                }
            }
            _ => {}
        }
    }

    pub(super) fn meeting_step_ended(&mut self, call: CallId, result: Result<Response>) {
        let Some(Wait::Meeting(meeting)) = self.calls.get_mut(&call).map(|call| &mut call.wait) else {
            return;
        };
        match result {
            _ if meeting.step == Step::WithdrawingCard => {
                let objects = std::mem::take(&mut meeting.objects);
                self.respond(call, Ok(Response::Values(objects)));
            }
            Ok(_) => meeting.step = Step::Gathering,
            Err(error) => self.respond(call, Err(error)),
        }
    }
}

impl Guests {
    /// The first to have come for each place, in the order of the places.
    fn take_if_all_have_come(&mut self, meeting: &Meeting) -> Option<Vec<Guest>> {
        let mut links = Vec::new();
        for place in 1..meeting.count {
            links.push(
                self.waiting.iter().find(|guest| guest.meeting == meeting.name && guest.place == place)?.link,
            );
        }
        let mut guests: Vec<Guest> =
            self.waiting.extract_if(.., |guest| links.contains(&guest.link)).collect();
        guests.sort_by_key(|guest| guest.place);
        Some(guests)
    }
}
