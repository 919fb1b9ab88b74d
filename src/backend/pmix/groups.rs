//! Barriers among some ranks, as fences.
//!
//! A server tells fences apart only by their ranks, but threads may wait in barriers of one group with
//! different tags, and in any order. So a group fences in rounds, one at a time. In each round every member
//! announces the barriers that it has entered since the last. A barrier is over once all have announced it,
//! and a member starts rounds for as long as one of its barriers is not.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::connection::Connection;
use crate::backend::Sink;
use crate::backend::group::{GroupBarrier, Survey};
use crate::launcher;
use crate::model::error::Result;
use crate::model::job::Job;
use crate::model::record;
use crate::model::text::{self, short_hash};
use crate::node::backoff::Backoff;
use crate::sys::pmix::types::RANK_WILDCARD;

/// How often a waiting thread looks whether another's round has ended its barrier, or a survey is due.
const LOOK_AFTER: Duration = Duration::from_millis(10);

/// Only Open MPI's servers are known to have such fences: Slurm 22.05 mixes them up and hangs, and flux-pmix
/// refuses those that span nodes. In a job that Open MPI 4 has spawned they may end before all have arrived.
pub fn has_fences_of_some_ranks(job: &Job) -> bool {
    match text::number::<u32>(&job.name) {
        // The low half counts the launcher's jobs.
        Some(number) => is_open_mpis(job) && number & 0xffff == 1,
        None => is_open_mpis(job),
    }
}

/// Whether the job's barrier names each rank in its fence, and not the wildcard.
///
/// Open MPI's daemons take a finalized program for a lost one if it closes its socket before they have noted the
/// finalize. From then on their fences of the wildcard end one rank early, and that rank hangs in its last.
pub fn job_barrier_lists_ranks(connection: &Connection) -> bool {
    connection.history.generation() != Some(0) && has_fences_of_some_ranks(&connection.job)
}

pub fn is_open_mpis(job: &Job) -> bool {
    launcher::open_mpi::named_job(launcher::OWN, &job.name)
}

/// By rank.
type Objects = BTreeMap<u32, Vec<u8>>;

pub struct Groups {
    connection: Arc<Connection>,
    /// Whether the server can be asked about every member.
    can_probe: bool,
    by_members: Mutex<HashMap<Vec<u32>, Arc<Group>>>,
}

struct Group {
    /// How many rounds are over, or why one failed. Held for a whole round.
    rounds: Mutex<Result<u64>>,
    /// A record for each barrier that this member is yet to announce: its name, and the member's object.
    unannounced: Mutex<Vec<u8>>,
    /// The members' objects, by the barrier's name.
    announced: Mutex<HashMap<Vec<u8>, Objects>>,
}

impl Group {
    /// The members' objects, if all have announced `barrier`.
    fn take_if_over(&self, barrier: &GroupBarrier<'_>) -> Option<Objects> {
        let mut announced = self.announced.lock();
        if announced.get(barrier.name.as_bytes())?.len() < barrier.members.len() {
            return None;
        }
        announced.remove(barrier.name.as_bytes())
    }

    fn has_announced(&self, name: &str, rank: u32) -> bool {
        self.announced.lock().get(name.as_bytes()).is_some_and(|objects| objects.contains_key(&rank))
    }
}

impl Groups {
    pub fn new(connection: Arc<Connection>, can_probe: bool) -> Self {
        Self { connection, can_probe, by_members: Mutex::default() }
    }

    pub fn pass(&self, barrier: &mut GroupBarrier<'_>, delivered: Sink<'_>) -> Result<()> {
        let group = self.group(barrier.members);
        record::append(&mut group.unannounced.lock(), barrier.name.as_bytes(), barrier.object)?;
        for (rank, object) in self.wait(&group, barrier)? {
            delivered(rank, &object)?;
        }
        Ok(())
    }

    fn group(&self, members: &[u32]) -> Arc<Group> {
        let mut groups = self.by_members.lock();
        let group = groups.entry(members.to_vec()).or_insert_with(|| {
            Arc::new(Group {
                rounds: Mutex::new(Ok(0)),
                unannounced: Mutex::default(),
                announced: Mutex::default(),
            })
        });
        group.clone()
    }

    fn wait(&self, group: &Group, barrier: &mut GroupBarrier<'_>) -> Result<Objects> {
        // The server keeps the keys of every round, so members that wait under different tags slow down.
        let backoff = Backoff::with_longest_nap(Duration::from_secs(1));
        loop {
            let turn = group.rounds.try_lock_for(LOOK_AFTER);
            if let Some(objects) = group.take_if_over(barrier) {
                return Ok(objects);
            }
            let Some(mut rounds) = turn else { continue };
            let number = rounds.clone()? + 1;
            *rounds = self.round(group, barrier, number).map(|()| number);
            drop(rounds);
            if let Some(objects) = group.take_if_over(barrier) {
                return Ok(objects);
            }
            if let Some(mut missing) = barrier.survey.due_members() {
                missing.retain(|&rank| !group.has_announced(&barrier.name, rank));
                barrier.survey.record(missing);
            }
            backoff.sleep();
        }
    }

    fn round(&self, group: &Group, barrier: &mut GroupBarrier<'_>, number: u64) -> Result<()> {
        let members = barrier.members;
        let key = format!("group{}-{number}", short_hash(format!("{members:?}").as_bytes()));
        let own = std::mem::take(&mut *group.unannounced.lock());
        self.connection.put_and_commit(&key, &own)?;
        if number == 1 && !self.connection.history.is_first_program() {
            self.wait_for_members_on_node(members, &key, &mut barrier.survey)?;
        }
        self.fence(members, &key, &mut barrier.survey)?;
        let mut announcements = vec![(barrier.rank, own)];
        for &rank in members {
            if rank != barrier.rank {
                announcements.push((rank, self.connection.get(rank, &key)?));
            }
        }
        if !self.connection.is_one_node() {
            // Open MPI 5 never answers a get once all ranks of the owner's node have exited.
            self.connection.pmix.start_fence(self.fence_ranks(members), false).wait()?;
        }
        let mut announced = group.announced.lock();
        for (rank, records) in announcements {
            for entered in record::read(&records) {
                let (name, object) = entered?;
                announced.entry(name.to_vec()).or_default().insert(rank, object.to_vec());
            }
        }
        Ok(())
    }

    /// A group of all ranks takes the form that the job's barrier does not, so that the server keeps them apart.
    fn fence_ranks<'a>(&self, members: &'a [u32]) -> &'a [u32] {
        let is_whole_job = members.len() == self.connection.job.size as usize;
        if is_whole_job && job_barrier_lists_ranks(&self.connection) { &[RANK_WILDCARD] } else { members }
    }

    /// A member that has committed `key` has reached the fence.
    fn fence(&self, members: &[u32], key: &str, survey: &mut Survey<'_>) -> Result<()> {
        let fence = self.connection.pmix.start_fence(self.fence_ranks(members), true);
        if !self.can_probe {
            return Ok(fence.wait()?);
        }
        loop {
            if let Some(outcome) = fence.wait_for(LOOK_AFTER) {
                return Ok(outcome?);
            }
            self.survey_if_due(key, survey);
        }
    }

    /// A member may still be in its earlier program, and that one's finalize would drop it from a pending fence.
    fn wait_for_members_on_node(&self, members: &[u32], key: &str, survey: &mut Survey<'_>) -> Result<()> {
        let mut missing = self.connection.node.ranks().unwrap_or_default().to_vec();
        missing.retain(|rank| *rank != self.connection.job.rank && members.contains(rank));
        let backoff = Backoff::with_longest_nap(Duration::from_secs(1));
        loop {
            missing = self.connection.ranks_without(key, &missing);
            if missing.is_empty() {
                return Ok(());
            }
            self.connection.check_server()?;
            self.survey_if_due(key, survey);
            backoff.sleep();
        }
    }

    fn survey_if_due(&self, key: &str, survey: &mut Survey<'_>) {
        if let Some(members) = survey.due_members() {
            survey.record(self.connection.ranks_without(key, &members));
        }
    }
}
