//! The barriers that links carry, and when one can never be passed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::members::Presence;
use super::{Asker, Hub, TIME_TO_LINK};
use crate::link::message::{self, BarrierCarrier, Down, HubReply, MemberId};
use crate::model::error::{Error, Result};
use crate::model::group::GroupId;
use crate::model::ranks::RankSet;
use crate::protocol::agent::{Response, has_died};

/// Leaves room for what a message holds beside the data.
const DATA_LIMIT: usize = message::LIMIT - (16 << 20);

/// What barriers of the job and of groups have alike.
struct Waiting {
    title: String,
    since: Duration,
    askers: Vec<Asker>,
    size: usize,
}

pub struct JobBarrier {
    waiting: Waiting,
    number: u32,
    /// Each node's, after its first rank.
    puts: Vec<(Option<u32>, Vec<u8>)>,
    ranks_entered: u64,
}

pub struct GroupBarrier {
    waiting: Waiting,
    id: GroupId,
    members: RankSet,
    /// By rank.
    objects: BTreeMap<u32, Vec<u8>>,
}

impl Hub {
    fn begin_waiting(&mut self, title: String) -> Waiting {
        self.check_soon();
        Waiting { title, since: self.now, askers: Vec::new(), size: 0 }
    }

    pub(super) fn enter_job_barrier(&mut self, asker: Asker, number: u32, title: String, puts: Vec<u8>) {
        if let BarrierCarrier::LinksAfter(last) = self.news.barriers
            && number != self.last_job_barrier.max(last).saturating_add(1)
        {
            let host = &self.members.get(asker.member).host;
            self.fail_job_barriers(Error::failed(format!(
                "the node {host} has missed a barrier, as its link was lost"
            )));
        }
        if let Some(error) = self.job_barriers_failure.clone() {
            return self.reply(asker, Err(error));
        }
        let mut barrier = match self.job_barrier.take() {
            Some(barrier) => barrier,
            None => {
                JobBarrier { waiting: self.begin_waiting(title), number, puts: Vec::new(), ranks_entered: 0 }
            }
        };
        let ranks = &self.members.get(asker.member).news.ranks;
        barrier.ranks_entered += ranks.count();
        barrier.waiting.askers.push(asker);
        barrier.waiting.size += puts.len();
        barrier.puts.push((ranks.iter().next(), puts));
        self.job_barrier = Some(barrier);
        self.pass_job_barrier_if_complete();
    }

    pub(super) fn pass_job_barrier_if_complete(&mut self) {
        let Some(barrier) = &self.job_barrier else { return };
        let mut ranks_accounted_for = barrier.ranks_entered;
        if !self.news.dead.is_empty() {
            for (id, member) in self.members.with_absent_ranks() {
                if member.news.dead == member.news.ranks
                    && barrier.waiting.askers.iter().all(|asker| asker.member != id)
                {
                    ranks_accounted_for += member.news.dead.count();
                }
            }
        }
        if ranks_accounted_for < u64::from(self.job_size) {
            return;
        }
        if barrier.waiting.size > DATA_LIMIT {
            return self.fail_job_barriers(too_much_data());
        }
        let Some(JobBarrier { number, mut puts, .. }) = self.job_barrier.take() else { return };
        self.last_job_barrier = number;
        // Of two puts of one key, the same wins in every run.
        puts.sort_unstable_by_key(|&(first_rank, _)| first_rank);
        let puts: Vec<Vec<u8>> = puts.into_iter().map(|(_, puts)| puts).collect();
        self.outbox.push_back((None, Down::JobBarrier { number, puts: puts.concat() }));
    }

    fn fail_job_barriers(&mut self, error: Error) {
        let error = self.job_barriers_failure.get_or_insert(error).clone();
        if let Some(barrier) = self.job_barrier.take() {
            self.reply_to_all(barrier.waiting.askers, Err(error));
        }
    }

    pub(super) fn enter_group_barrier(
        &mut self,
        asker: Asker,
        id: GroupId,
        title: String,
        members: RankSet,
        objects: Vec<(u32, Vec<u8>)>,
    ) {
        if !members.is_below(self.job_size) || objects.iter().any(|&(rank, _)| !members.contains(rank)) {
            return self.reply(
                asker,
                Err(Error::failed("a group must hold its callers, and only ranks of the job")),
            );
        }
        let awaits_node = |barrier: &GroupBarrier| {
            barrier.id == id && objects.iter().all(|(rank, _)| !barrier.objects.contains_key(rank))
        };
        let index = self.group_barriers.iter().position(awaits_node).unwrap_or(self.group_barriers.len());
        if index == self.group_barriers.len() {
            let waiting = self.begin_waiting(title);
            self.group_barriers.push(GroupBarrier { waiting, id, members, objects: BTreeMap::new() });
        }
        let barrier = &mut self.group_barriers[index];
        barrier.waiting.askers.push(asker);
        barrier.waiting.size += objects.iter().map(|(_, object)| object.len()).sum::<usize>();
        barrier.objects.extend(objects);
        if (barrier.objects.len() as u64) < barrier.members.count() {
            return;
        }
        let GroupBarrier { waiting, objects, .. } = self.group_barriers.remove(index);
        let reply = HubReply::Response(Response::Values(objects.into_values().collect()));
        self.reply_to_all(
            waiting.askers,
            if waiting.size > DATA_LIMIT { Err(too_much_data()) } else { Ok(reply) },
        );
    }

    /// The member will never hear how they have ended, so they fail for all.
    pub(super) fn drop_entries_of(&mut self, member: MemberId) {
        let host = &self.members.get(member).host;
        let error = Error::failed(format!("the link to the node {host} is lost"));
        let has_entered = |waiting: &Waiting| waiting.askers.iter().any(|asker| asker.member == member);
        for barrier in
            Vec::from_iter(self.group_barriers.extract_if(.., |barrier| has_entered(&barrier.waiting)))
        {
            self.reply_to_all(barrier.waiting.askers, Err(error.clone()));
        }
        if self.job_barrier.as_ref().is_some_and(|barrier| has_entered(&barrier.waiting)) {
            self.fail_job_barriers(error);
        }
    }

    pub(super) fn check_barriers(&mut self) {
        if let Some(barrier) = self.job_barrier.take() {
            // An entry holds all the ranks of its node, and one whose rank has ended is still in the barrier.
            let mut entered: Vec<MemberId> =
                barrier.waiting.askers.iter().map(|asker| asker.member).collect();
            entered.sort_unstable();
            let is_awaited = |hub: &Self, rank| {
                !hub.news.dead.contains(rank)
                    && hub.members.owner(rank).is_none_or(|owner| entered.binary_search(&owner).is_err())
            };
            let outcome = self.check_absent_ranks(&barrier.waiting, &is_awaited);
            self.job_barrier = Some(barrier);
            if let Err(error) = outcome {
                self.fail_job_barriers(error);
            }
        }
        for barrier in std::mem::take(&mut self.group_barriers) {
            let is_awaited =
                |_: &Self, rank| barrier.members.contains(rank) && !barrier.objects.contains_key(&rank);
            match self
                .check_links(&barrier)
                .and_then(|()| self.check_absent_ranks(&barrier.waiting, &is_awaited))
            {
                Ok(()) => self.group_barriers.push(barrier),
                Err(error) => self.reply_to_all(barrier.waiting.askers, Err(error)),
            }
        }
    }

    fn check_links(&mut self, barrier: &GroupBarrier) -> Result<()> {
        let Some(since) = self.all_started_at.filter(|_| !self.news.have_all_come) else { return Ok(()) };
        match barrier.members.iter().find(|&rank| self.members.owner(rank).is_none()) {
            Some(rank) if self.has_come(since + TIME_TO_LINK) => Err(self.no_link(rank)),
            _ => Ok(()),
        }
    }

    /// A rank that has ended ends the job. One that is lost or dead only fails the barrier.
    fn check_absent_ranks(
        &mut self,
        waiting: &Waiting,
        is_awaited: &dyn Fn(&Self, u32) -> bool,
    ) -> Result<()> {
        if let Some(rank) = self.news.dead.iter().find(|&rank| is_awaited(self, rank)) {
            return Err(has_died(rank));
        }
        let mut deserter = None;
        let mut lost = None;
        for (_, member) in self.members.with_absent_ranks() {
            let mut ended = member.news.ended.iter().filter(|ended| !ended.is_awaited_again());
            deserter = deserter.or(ended.find(|ended| is_awaited(self, ended.rank)).copied());
            if let (None, Presence::Lost(since)) = (lost, member.presence) {
                lost =
                    member.news.ranks.iter().find(|&rank| is_awaited(self, rank)).map(|rank| (rank, since));
            }
        }
        if let Some(ended) = deserter {
            self.end_job(
                ended.ending.shell_status().max(1),
                ended.ending.without_entering(ended.rank, &waiting.title),
            );
        } else if let Some((rank, since)) = lost
            && self.has_come(since.max(waiting.since) + TIME_TO_LINK)
        {
            return Err(self.no_link(rank));
        }
        Ok(())
    }
}

fn too_much_data() -> Error {
    Error::no_memory("what all ranks have put for one barrier passes the limit of 1 GiB")
}
