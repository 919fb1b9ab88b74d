//! Barriers of the whole job and of groups.

use super::meeting::{group_id, nowhere_to_meet};
use super::{LAUNCHER_IS_SILENT, Session};
use crate::model::error::{Error, Result, Status};
use crate::model::job::Group;
use crate::observe::call::Call;
use crate::observe::watchdog::Scope;

impl Session {
    pub fn barrier(&self, call: &Call<'_>) -> Result<()> {
        const ADVICE: &str = "Some ranks have not reached it: they are slow to start, have exited, or \
            their node is down. PMISHIM_TRACE_DIR and `pmishim report` name them";
        let mut barrier = self.kvs.next_barrier()?;
        let number = barrier.number;
        if let Err(error) = self.offer_puts(call, number) {
            log::warn!("connected jobs cannot get this rank's keys: {error}");
        }
        if self.backend().reports_stalls() {
            call.enter(Some(number));
            barrier.pass()?;
            return barrier.finish();
        }
        let watch = call.blocking(self.wait(format!("#{number}"), Scope::Barrier(number), ADVICE));
        let mut result = barrier.pass();
        if result.is_ok() {
            // Every rank has arrived, so a stall from here on is not for want of one.
            watch.update(|wait| {
                wait.scope = Scope::Node;
                wait.advice = LAUNCHER_IS_SILENT;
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
        if is_whole_job && (tag.is_empty() || members.len() == 1 || !self.has_group_barriers(call)) {
            return self.barrier(call);
        }
        if members.len() == 1 {
            if self.has_group_barriers(call) {
                return Ok(());
            }
            // MPICH probes with a group of one, and takes a failure for the answer.
            return Err(Error { loud: false, ..nowhere_to_meet("a barrier among some ranks") });
        }
        let object = self.kvs.object_for_group(group_id(&members, tag))?;
        self.meet(call, &members, tag, &object.bytes, &mut |rank, object| {
            self.kvs.receive_from_member(rank, object)
        })?;
        self.kvs.note_sent(&object);
        Ok(())
    }

    /// The group's ranks, sorted.
    pub fn members(&self, group: Group) -> Result<Vec<u32>> {
        let mut ranks = match (group, self.node.ranks()) {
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
        ranks.sort_unstable();
        ranks.dedup();
        if !ranks.contains(&self.job.rank) || ranks.iter().any(|&rank| rank >= self.job.size) {
            return Err(Error::quiet(
                Status::InvalidArg,
                "a group must hold the caller, and only ranks of the job",
            ));
        }
        Ok(ranks)
    }
}
