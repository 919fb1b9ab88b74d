//! Barriers of the job and of groups.
//!
//! If all members are this agent's, it passes the barrier by itself. Otherwise each member's link enters the
//! launcher's at once. It cannot wait for the node's other ranks first: they may have no `pmishim run`.

use std::collections::BTreeMap;

use super::{Action, Agent, CallId, Caller, Wait};
use crate::model::error::Result;
use crate::model::group::{GroupId, checked_members};
use crate::model::text::quoted;
use crate::observe::advice;
use crate::protocol::agent::{LinkRequest, Order, Response, StallKind};

pub struct Barrier {
    among: Among,
    /// Whether it has gone to the members' links.
    is_launchers: bool,
    /// Whether the store has the puts of a barrier of the job.
    is_complete: bool,
    entries: BTreeMap<u32, Entry>,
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
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    JobsPuts,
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

    pub fn stall_kind(&self) -> StallKind {
        match self.among {
            Among::Job { number } => StallKind::Barrier { number, is_launchers: self.is_launchers },
            Among::Group { .. } => StallKind::Other,
        }
    }

    pub fn is_launchers(&self) -> bool {
        self.is_launchers
    }

    fn link_order(&self, rank: u32) -> Action {
        let entry = &self.entries[&rank];
        let object = entry.object.clone();
        let request = match &self.among {
            Among::Job { .. } => LinkRequest::Barrier { puts: object },
            Among::Group { members, tag, .. } => {
                LinkRequest::Allgather { members: members.clone(), tag: tag.clone(), object }
            }
        };
        Action::Order { rank, order: Order::Link { call: entry.call, request } }
    }
}

impl Agent {
    pub(super) fn enter_job_barrier(&mut self, caller: &Caller<'_>) -> Result<Option<Response>> {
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
            Entry { call: caller.call, purpose: Purpose::JobsPuts, object },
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
                return self.enter_job_barrier(caller);
            }
            object = self.store.object_for_group(caller.rank, id)?;
        }
        self.add_call(caller, format!("with tag {}", quoted(&tag)), advice::GROUP, Wait::Barrier);
        self.actions.push_back(Action::Blocked { call: caller.call, barrier: None });
        self.enter(
            caller.rank,
            Among::Group { id, members, tag },
            Entry { call: caller.call, purpose, object },
        );
        Ok(None)
    }

    fn enter(&mut self, rank: u32, among: Among, entry: Entry) {
        let awaits_rank = |barrier: &Barrier| barrier.among == among && !barrier.entries.contains_key(&rank);
        let index = self.barriers.iter().position(awaits_rank).unwrap_or(self.barriers.len());
        if index == self.barriers.len() {
            let is_launchers = match &among {
                Among::Job { .. } => self.has_outsiders(),
                Among::Group { members, .. } => members.iter().any(|member| !self.ranks.contains_key(member)),
            };
            self.barriers.push(Barrier { among, is_launchers, is_complete: false, entries: BTreeMap::new() });
        }
        let barrier = &mut self.barriers[index];
        barrier.entries.insert(rank, entry);
        if barrier.is_launchers {
            self.actions.push_back(barrier.link_order(rank));
        } else if barrier.entries.len() == barrier.size(self.job.size) {
            return self.pass_locally(index);
        }
        self.show_progress(rank);
        self.end_job_if_deserted();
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

    fn pass_locally(&mut self, index: usize) {
        let barrier = &mut self.barriers[index];
        let is_jobs = matches!(barrier.among, Among::Job { .. });
        // Other jobs may be waiting for these puts, which only the links can offer them.
        if is_jobs && (self.is_connected || self.job.is_spawned) {
            barrier.is_launchers = true;
            let ranks: Vec<u32> = barrier.entries.keys().copied().collect();
            for rank in ranks {
                self.actions.push_back(self.barriers[index].link_order(rank));
                self.show_progress(rank);
            }
            return;
        }
        let mut objects = Vec::new();
        if !is_jobs {
            objects = barrier.entries.values().map(|entry| entry.object.clone()).collect();
        }
        for call in barrier.calls() {
            let result = self.pass(index, call, &objects);
            self.respond(call, result);
        }
        self.barriers.remove(index);
    }

    pub(super) fn launchers_barrier_ended(&mut self, call: CallId, result: Result<Response>) {
        let Some(index) = self.barrier_of(call) else { return };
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

    /// Lets one member through. Those of a group have given `objects`.
    fn pass(&mut self, index: usize, call: CallId, objects: &[Vec<u8>]) -> Result<Response> {
        let has_outsiders = self.has_outsiders();
        let rank = self.calls[&call].rank;
        let barrier = &mut self.barriers[index];
        let entry = &barrier.entries[&rank];
        match &barrier.among {
            &Among::Job { number } => {
                if !barrier.is_complete {
                    let puts: Vec<&[u8]> = barrier.entries.values().map(|entry| &entry.object[..]).collect();
                    self.store.complete_barrier(number, &puts, has_outsiders)?;
                    barrier.is_complete = true;
                }
                self.store.pass_barrier(rank, entry.object.len());
                self.ranks.get_mut(&rank).expect("a member is known").barriers_passed += 1;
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
        for barrier in &self.barriers {
            let Some(&deserter) = barrier.absent(ended.iter().copied()).first() else { continue };
            let Some(call) = barrier.calls().iter().find_map(|call| self.calls.get(call)) else { continue };
            let title = format!("{} {}", call.function, call.detail);
            return self.end_job_for_deserter(deserter, &title);
        }
    }
}
