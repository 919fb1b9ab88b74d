//! Barriers of the job and of groups.
//!
//! If all members are this agent's, it passes the barrier by itself. The job's barriers are otherwise the
//! launcher's until all ranks are known to be behind linked agents, which may be before the first. Each rank enters the
//! launcher's at once. It cannot wait for the node's other ranks first: they may have no `pmishim run`.

use std::collections::BTreeMap;

use super::links::Port;
use super::{Action, Agent, CallId, Caller, Wait};
use crate::link::message::{BarrierCarrier, HubRequest, Question, Subject};
use crate::model::error::{Error, Result};
use crate::model::group::{GroupId, checked_members};
use crate::model::ranks::RankSet;
use crate::model::record;
use crate::model::text::quoted;
use crate::observe::advice;
use crate::protocol::agent::{CARD_KEY, Order, Puts, Response, StallKind, WrapperRequest, has_died};

pub struct Barrier {
    among: Among,
    /// `None` while that is open.
    carrier: Option<Carrier>,
    /// Whether the store has the puts of a barrier of the job.
    is_complete: bool,
    entries: BTreeMap<u32, Entry>,
}

#[derive(Clone, Copy, PartialEq)]
enum Carrier {
    Agent,
    /// Each member's wrapper, with its session.
    Launcher,
    /// With the request to the hub, once the node's members have all entered.
    Links(Option<CallId>),
}

#[derive(PartialEq)]
enum Among {
    Job { number: u32 },
    Group { id: GroupId, members: Vec<u32>, tag: Vec<u8> },
}

/// One rank's part in a barrier.
struct Entry {
    call: CallId,
    purpose: Purpose,
    object: Vec<u8>,
    is_with_launcher: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    JobsPuts,
    /// The same, with [`Request::Exchange`](crate::protocol::agent::Request::Exchange)'s response.
    Exchange {
        size_limit: u32,
    },
    GroupsPuts,
    Allgather,
}

impl Barrier {
    fn is_member(&self, rank: u32) -> bool {
        match &self.among {
            Among::Job { .. } => true,
            Among::Group { members, .. } => members.binary_search(&rank).is_ok(),
        }
    }

    fn size(&self, job_size: u32) -> usize {
        match &self.among {
            Among::Job { .. } => job_size as usize,
            Among::Group { members, .. } => members.len(),
        }
    }

    pub fn calls(&self) -> Vec<CallId> {
        self.entries.values().map(|entry| entry.call).collect()
    }

    /// Those of `ranks` that it waits for.
    pub fn absent(&self, ranks: impl Iterator<Item = u32>) -> Vec<u32> {
        ranks.filter(|&rank| self.is_member(rank) && !self.entries.contains_key(&rank)).collect()
    }

    fn number(&self) -> Option<u32> {
        if let Among::Job { number } = self.among { Some(number) } else { None }
    }

    pub fn subject(&self) -> (Subject, StallKind, Question) {
        match self.among {
            Among::Job { number } => {
                let kind =
                    StallKind::Barrier { number, is_launchers: self.carrier == Some(Carrier::Launcher) };
                (Subject::JobBarrier(number), kind, Question::LateForBarrier(number))
            }
            Among::Group { id, ref members, .. } => {
                let members: RankSet = members.iter().copied().collect();
                (
                    Subject::Group(id),
                    StallKind::Group(members.clone()),
                    Question::LateForGroup { id, members },
                )
            }
        }
    }
}

impl Agent {
    pub(super) fn enter_job_barrier(
        &mut self,
        caller: &Caller<'_>,
        purpose: Purpose,
    ) -> Result<Option<Response>> {
        self.check_room(caller.rank)?;
        self.end_start_up();
        let rank = self.ranks.get_mut(&caller.rank).expect("the caller is known");
        rank.barriers_reached += 1;
        let number = rank.barriers_reached;
        self.add_call(caller, format!("#{number}"), advice::BARRIER, Wait::Barrier);
        self.actions.push_back(Action::Blocked { call: caller.call, barrier: Some(number) });
        let object = self.store.begin_barrier(caller.rank);
        self.enter(
            caller.rank,
            Among::Job { number },
            Entry { call: caller.call, purpose, object, is_with_launcher: false },
        );
        Ok(None)
    }

    pub(super) fn enter_group_barrier(
        &mut self,
        caller: &Caller<'_>,
        members: Vec<u32>,
        tag: Vec<u8>,
        purpose: Purpose,
        mut object: Vec<u8>,
    ) -> Result<Option<Response>> {
        self.check_room(caller.rank)?;
        let members = checked_members(members, caller.rank, self.job.size)?;
        let id = GroupId::new(&members, &tag);
        if purpose == Purpose::GroupsPuts {
            // The library does the same, and its ranks may be among the members.
            if members.len() == self.job.size as usize && (tag.is_empty() || members.len() == 1) {
                return self.enter_job_barrier(caller, Purpose::JobsPuts);
            }
            object = self.store.object_for_group(caller.rank, id)?;
        }
        let needs_links =
            !self.job.has_group_barriers && members.iter().any(|member| !self.ranks.contains_key(member));
        if needs_links && self.lacks_mapping() && !self.has_met_whole_node() {
            const WHY: &str =
                "the launcher does not say where ranks run, so one of the whole job must come first";
            return Err(Error::unsupported("a barrier among some ranks", WHY));
        }
        self.add_call(caller, format!("with tag {}", quoted(&tag)), advice::GROUP, Wait::Barrier);
        self.actions.push_back(Action::Blocked { call: caller.call, barrier: None });
        self.enter(
            caller.rank,
            Among::Group { id, members, tag },
            Entry { call: caller.call, purpose, object, is_with_launcher: false },
        );
        Ok(None)
    }

    fn enter(&mut self, rank: u32, among: Among, entry: Entry) {
        let awaits_rank = |barrier: &Barrier| barrier.among == among && !barrier.entries.contains_key(&rank);
        let index = self.barriers.iter().position(awaits_rank).unwrap_or(self.barriers.len());
        if index == self.barriers.len() {
            self.barriers.push(Barrier {
                among,
                carrier: None,
                is_complete: false,
                entries: BTreeMap::new(),
            });
        }
        let call = entry.call;
        self.barriers[index].entries.insert(rank, entry);
        self.update_barriers();
        if self.calls.contains_key(&call) {
            self.show_progress(rank);
            self.end_job_if_deserted();
        }
    }

    /// Takes each barrier as far as it can go.
    pub(super) fn update_barriers(&mut self) {
        let mut index = 0;
        while let Some(barrier) = self.barriers.get(index) {
            let count = self.barriers.len();
            let carrier = barrier.carrier.or_else(|| self.choose_carrier(index));
            self.barriers[index].carrier = carrier;
            match carrier {
                Some(Carrier::Agent) => self.pass_if_all_are_here(index),
                Some(Carrier::Launcher) => self.give_to_launcher(index),
                Some(Carrier::Links(None)) => self.give_to_hub(index),
                Some(Carrier::Links(Some(_))) => {}
                None => {
                    if let Some(error) = self.link_failure().filter(|_| self.last_launchers_barrier.is_some())
                    {
                        self.end_barrier_by_links(index, Err(error));
                    }
                }
            }
            index += usize::from(self.barriers.len() == count);
        }
    }

    /// The members of a barrier must all choose alike, on every node and with or without `pmishim run`.
    fn choose_carrier(&self, index: usize) -> Option<Carrier> {
        let number = match &self.barriers[index].among {
            Among::Job { number } => *number,
            Among::Group { members, .. } if members.iter().all(|member| self.ranks.contains_key(member)) => {
                return Some(Carrier::Agent);
            }
            Among::Group { members, .. } => {
                let is_on_node =
                    members.iter().all(|member| self.job.local_ranks.binary_search(member).is_ok());
                return Some(if is_on_node || self.job.has_group_barriers {
                    Carrier::Launcher
                } else {
                    Carrier::Links(None)
                });
            }
        };
        if self.barriers[..index].iter().any(|earlier| earlier.carrier.is_none()) {
            return None;
        }
        if !self.has_outsiders() {
            return Some(Carrier::Agent);
        }
        // The first exchange carries the root's card.
        let awaits_card =
            self.is_looking_up_root() || (self.links.is_root() && matches!(self.links.port, Port::Opening));
        match (self.links.job.barriers, self.last_launchers_barrier) {
            (BarrierCarrier::LinksAfter(last), _) if number > last => Some(Carrier::Links(None)),
            _ if number == 1 && awaits_card => None,
            _ if self.links.is_linked && self.links.job.expects_change => None,
            (BarrierCarrier::Changing, last) if last.is_none_or(|last| number > last) => None,
            _ => Some(Carrier::Launcher),
        }
    }

    fn give_to_launcher(&mut self, index: usize) {
        let barrier = &mut self.barriers[index];
        for (&rank, entry) in barrier.entries.iter_mut().filter(|(_, entry)| !entry.is_with_launcher) {
            entry.is_with_launcher = true;
            let mut object = entry.object.clone();
            let request = match &barrier.among {
                &Among::Job { number } => {
                    let is_first = number == 1 && self.barriers_given_to_launcher == 0;
                    if let Some(card) = self.links.card().filter(|_| is_first && self.links.is_root()) {
                        _ = record::append(&mut object, CARD_KEY, &card.to_text());
                    }
                    self.barriers_given_to_launcher = self.barriers_given_to_launcher.max(number);
                    WrapperRequest::Barrier { puts: object }
                }
                Among::Group { members, tag, .. } => {
                    WrapperRequest::Allgather { members: members.clone(), tag: tag.clone(), object }
                }
            };
            self.actions.push_back(Action::Order { rank, order: Order::Ask { call: entry.call, request } });
        }
    }

    fn give_to_hub(&mut self, index: usize) {
        let barrier = &self.barriers[index];
        let members_here = self.job.local_ranks.iter().filter(|&&rank| barrier.is_member(rank)).count();
        let awaited = members_here - self.excused_from(barrier);
        // The store takes the job's barriers in order.
        let follows_another = self.barriers[..index].iter().any(|earlier| earlier.number().is_some());
        if barrier.entries.len() < awaited || (barrier.number().is_some() && follows_another) {
            return;
        }
        let title = barrier.calls().iter().find_map(|call| self.calls.get(call)).map(|call| call.title());
        let (title, entries) = (title.unwrap_or_default(), barrier.entries.iter());
        let request = match barrier.among {
            Among::Job { number } => {
                let puts: Vec<&[u8]> = entries.map(|(_, entry)| &entry.object[..]).collect();
                HubRequest::JobBarrier { number, title, puts: puts.concat() }
            }
            Among::Group { id, ref members, .. } => {
                let objects = entries.map(|(&rank, entry)| (rank, entry.object.clone())).collect();
                HubRequest::GroupBarrier { id, title, members: members.iter().copied().collect(), objects }
            }
        };
        let call = self.new_call();
        self.barriers[index].carrier = Some(Carrier::Links(Some(call)));
        self.ask_hub(call, request);
    }

    pub(super) fn barrier_with_request(&self, call: CallId) -> Option<usize> {
        self.barriers.iter().position(|barrier| barrier.carrier == Some(Carrier::Links(Some(call))))
    }

    pub(super) fn pass_job_barrier_by_links(&mut self, number: u32, puts: Vec<u8>) {
        let Some(index) = self.barriers.iter().position(|barrier| barrier.number() == Some(number)) else {
            return;
        };
        if let Some(Carrier::Links(Some(request))) = self.barriers[index].carrier {
            self.forget_hub_request(request);
            self.pass_all(index, &[puts]);
        }
    }

    pub(super) fn end_barrier_by_links(&mut self, index: usize, result: Result<Response>) {
        match result.and_then(Response::values) {
            Ok(objects) => self.pass_all(index, &objects),
            Err(error) => self.fail_barrier(index, error),
        }
    }

    fn fail_barrier(&mut self, index: usize, error: Error) {
        for call in self.barriers.remove(index).calls() {
            self.respond(call, Err(error.clone()));
        }
    }

    pub(super) fn is_in_launchers_barrier(&self, rank: u32) -> bool {
        let mut entries = self.barriers.iter().filter_map(|barrier| barrier.entries.get(&rank));
        entries.any(|entry| entry.is_with_launcher && self.calls.contains_key(&entry.call))
    }

    pub(super) fn is_in_group_barrier(&self, rank: u32, group: GroupId) -> bool {
        let is_groups = |barrier: &&Barrier| matches!(barrier.among, Among::Group { id, .. } if id == group);
        self.barriers.iter().filter(is_groups).any(|barrier| barrier.entries.contains_key(&rank))
    }

    /// The index of the barrier in which `call` waits.
    pub(super) fn barrier_of(&self, call: CallId) -> Option<usize> {
        let rank = self.calls.get(&call)?.rank;
        self.barriers
            .iter()
            .position(|barrier| barrier.entries.get(&rank).is_some_and(|entry| entry.call == call))
    }

    /// Whether the job has ranks that this agent has not met.
    pub(super) fn has_outsiders(&self) -> bool {
        self.ranks.len() < self.job.size as usize
    }

    /// How many dead ranks of this node it does without. The launcher's would wait for them.
    fn excused_from(&self, barrier: &Barrier) -> usize {
        if !self.job.keeps_going || barrier.number().is_none() || barrier.carrier == Some(Carrier::Launcher) {
            return 0;
        }
        barrier.absent(self.ranks.keys().copied().filter(|&rank| self.is_dead(rank))).len()
    }

    fn pass_if_all_are_here(&mut self, index: usize) {
        let barrier = &self.barriers[index];
        if barrier.entries.len() + self.excused_from(barrier) == barrier.size(self.job.size) {
            let objects: Vec<Vec<u8>> = barrier.entries.values().map(|entry| entry.object.clone()).collect();
            self.pass_all(index, &objects);
        }
    }

    fn pass_all(&mut self, index: usize, objects: &[Vec<u8>]) {
        for call in self.barriers[index].calls() {
            let result = self.pass(index, call, objects);
            self.respond(call, result);
        }
        self.barriers.remove(index);
    }

    pub(super) fn launchers_barrier_ended(&mut self, call: CallId, result: Result<Response>) {
        let Some(index) = self.barrier_of(call) else { return };
        if result.is_ok() && self.barriers[index].number() == Some(1) {
            self.read_card_from_exchange(self.calls[&call].rank);
        }
        let result = match result {
            Ok(Response::Values(objects)) => self.pass(index, call, &objects),
            Ok(_) => self.pass(index, call, &[]),
            Err(error) => Err(error),
        };
        self.respond(call, result);
        if !self.barriers[index].calls().iter().any(|call| self.calls.contains_key(call)) {
            self.barriers.remove(index);
        }
    }

    /// Lets one member through. `objects` are those of a group's members, or the puts of the whole job unless
    /// the launcher keeps these.
    fn pass(&mut self, index: usize, call: CallId, objects: &[Vec<u8>]) -> Result<Response> {
        let has_outsiders = self.has_outsiders();
        let rank = self.calls[&call].rank;
        let barrier = &mut self.barriers[index];
        let entry = &barrier.entries[&rank];
        match &barrier.among {
            &Among::Job { number } => {
                let mut puts: Vec<&[u8]> = objects.iter().map(Vec::as_slice).collect();
                if entry.is_with_launcher {
                    puts = barrier.entries.values().map(|entry| &entry.object[..]).collect();
                }
                let lacks_puts = entry.is_with_launcher && has_outsiders;
                if !barrier.is_complete {
                    self.store.complete_barrier(number, &puts, lacks_puts)?;
                    barrier.is_complete = true;
                }
                self.store.pass_barrier(rank, entry.object.len());
                self.ranks.get_mut(&rank).expect("a member is known").barriers_passed += 1;
                match entry.purpose {
                    Purpose::Exchange { .. } if lacks_puts => return Ok(Response::Puts(Puts::ByKey)),
                    Purpose::Exchange { size_limit } => {
                        return Ok(Response::Puts(self.store.offer(&puts, size_limit, self.id)));
                    }
                    _ => {}
                }
            }
            Among::Group { .. } if entry.purpose == Purpose::Allgather => {
                return Ok(Response::Values(objects.to_vec()));
            }
            Among::Group { id, members, .. } => self.store.pass_group(rank, *id, members, objects)?,
        }
        Ok(Response::Done)
    }

    /// A barrier can never be passed if a member has ended without entering it. Launchers may not notice, and
    /// PMIx's servers even let the others through.
    pub(super) fn end_job_if_deserted(&mut self) {
        let ended: Vec<u32> =
            self.ranks.values().filter(|rank| !rank.is_running()).map(|rank| rank.info.number).collect();
        for (index, barrier) in self.barriers.iter().enumerate() {
            let deserters = barrier.absent(ended.iter().copied());
            if deserters.len() == self.excused_from(barrier) {
                continue;
            }
            let Some(call) = barrier.calls().iter().find_map(|call| self.calls.get(call)) else { continue };
            let deserter =
                deserters.iter().copied().find(|&rank| !self.is_dead(rank)).unwrap_or(deserters[0]);
            if self.is_dead(deserter) && barrier.carrier != Some(Carrier::Launcher) {
                self.fail_barrier(index, has_died(deserter));
                return self.end_job_if_deserted();
            }
            return self.end_job_for_deserter(deserter, &call.title());
        }
    }
}
