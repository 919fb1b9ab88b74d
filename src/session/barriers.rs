//! Barriers of the whole job and of groups.

use super::{LAUNCHER_IS_SILENT, Session};
use crate::backend::no_group_barriers;
use crate::model::error::{Error, Result, Status};
use crate::model::job::Group;
use crate::model::text::quoted;
use crate::observe::call::Call;
use crate::observe::watchdog::Scope;

impl Session {
    pub fn barrier(&self, call: &Call<'_>) -> Result<()> {
        const ADVICE: &str = "Some ranks have not reached it: they are slow to start, have exited, or \
            their node is down. PMISHIM_TRACE_DIR and `pmishim report` name them";
        let mut barrier = self.kvs.next_barrier()?;
        let number = barrier.number;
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

    /// Whether a barrier of any subset of the job will work. All ranks get the same answer.
    pub fn has_group_barriers(&self, _: &Call<'_>) -> bool {
        self.backend().has_group_barriers()
    }

    pub fn group_barrier(&self, call: &Call<'_>, group: Group, tag: &[u8]) -> Result<()> {
        const ADVICE: &str = "Some ranks of the group have not reached it";
        let Some(ranks) = self.members(group)? else { return self.barrier(call) };
        if !self.backend().has_group_barriers() {
            // MPICH probes with a group of one, and takes a failure for the answer.
            return Err(Error { loud: ranks.len() > 1, ..no_group_barriers() });
        }
        if ranks.len() == 1 {
            return Ok(());
        }
        let watch = call.blocking(self.wait(format!("with tag {}", quoted(tag)), Scope::Node, ADVICE));
        let result = self.kvs.group_barrier(&ranks, tag);
        watch.end(result.is_ok());
        result
    }

    /// The group's ranks, sorted. `None` if they are the whole job.
    fn members(&self, group: Group) -> Result<Option<Vec<u32>>> {
        let mut ranks = match (group, self.node.ranks()) {
            (Group::World, _) => return Ok(None),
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
        Ok(if ranks.len() == self.job.size as usize { None } else { Some(ranks) })
    }
}
