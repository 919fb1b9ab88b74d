//! The puts that members give each other at a group's barrier, ahead of the job's next.

use super::Kvs;
use super::store::Stamp;
use crate::backend::Exchange;
use crate::model::error::Result;
use crate::model::group::GroupId;

impl Kvs {
    pub fn object_for_group(&self, group: GroupId) -> Result<Vec<u8>> {
        self.state.read().puts.object_for_group(group)
    }

    pub fn note_sent(&self, group: GroupId, object: &[u8]) {
        self.state.write().puts.note_sent(group, object);
    }

    pub fn receive_from_member(&self, rank: u32, object: &[u8]) -> Result<()> {
        if rank == self.rank {
            return Ok(());
        }
        let mut state = self.state.write();
        let news = state.received.news(rank, object)?;
        let barrier = state.completed + 1;
        state.merge(Stamp { barrier, rank }, news)
    }

    /// What groups brought has the stamp of the job's `barrier`, but its owners may have put more before that.
    /// So it must not pass for final.
    pub(super) fn complete_groups(&self, barrier: u32) -> Result<()> {
        let received = std::mem::take(&mut self.state.write().received).members();
        if received.is_empty() {
            return Ok(());
        }
        match self.backend.exchange() {
            Exchange::Delivered => {}
            Exchange::ByRank(objects) => {
                for rank in received {
                    self.receive(barrier, rank, &objects.read(barrier, rank)?)?;
                }
            }
            Exchange::ByKey(_) => self.state.write().store.forget_others_puts(barrier, self.rank),
        }
        Ok(())
    }
}
