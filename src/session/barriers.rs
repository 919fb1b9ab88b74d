//! Barriers of the whole job and of groups.

use super::Session;
use crate::backend::needs_run;
use crate::model::error::{Error, Result};
use crate::model::group::{GroupId, checked_members};
use crate::model::job::Group;
use crate::observe::advice;
use crate::observe::call::Call;
use crate::observe::watchdog::Scope;

impl Session {
    pub fn barrier(&self, call: &Call<'_>) -> Result<()> {
        let mut barrier = self.kvs.next_barrier()?;
        let number = barrier.number;
        if self.backend().is_behind_run() {
            call.enter(Some(number));
            barrier.pass()?;
            return barrier.finish();
        }
        let watch = call.blocking(self.wait(format!("#{number}"), Scope::Barrier(number), advice::BARRIER));
        let mut result = barrier.pass();
        if result.is_ok() {
            // Every rank has arrived, so a stall from here on is not for want of one.
            watch.update(|wait| {
                wait.scope = Scope::Node;
                wait.advice = advice::LAUNCHER_IS_SILENT;
            });
            result = barrier.finish();
        }
        watch.end(result.is_ok());
        result
    }

    /// Afterwards each member can get what the others had put. Barriers that threads are in at the same time
    /// must differ in their group or their tag.
    pub fn group_barrier(&self, call: &Call<'_>, group: Group, tag: &[u8]) -> Result<()> {
        let members = self.members(group)?;
        // The job's own barrier is the fastest, but it cannot tell tags apart.
        let is_whole_job = members.len() == self.job.size as usize;
        if is_whole_job && (tag.is_empty() || members.len() == 1 || !self.has_group_barriers()) {
            return self.barrier(call);
        }
        if members.len() == 1 {
            if self.has_group_barriers() {
                return Ok(());
            }
            // MPICH probes with a group of one, and takes a failure for the answer.
            return Err(Error { loud: false, ..needs_run("a barrier among some ranks") });
        }
        let id = GroupId::new(&members, tag);
        let object = self.kvs.object_for_group(id)?;
        self.meet(call, &members, tag, &object, &mut |rank, object| {
            self.kvs.receive_from_member(rank, object)
        })?;
        self.kvs.note_sent(id, &object);
        Ok(())
    }

    /// The group's ranks, sorted.
    fn members(&self, group: Group) -> Result<Vec<u32>> {
        let ranks = match (group, self.node.ranks()) {
            (Group::World, _) => (0..self.job.size).collect(),
            (Group::Alone, _) => vec![self.job.rank],
            (Group::Node, Some(ranks)) => ranks.to_vec(),
            (Group::Node, None) => {
                return Err(Error::unsupported(
                    "a node's barrier",
                    "the launcher does not say where ranks run",
                ));
            }
            (Group::Ranks(ranks), _) => ranks,
        };
        checked_members(ranks, self.job.rank, self.job.size)
    }
}
