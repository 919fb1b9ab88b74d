//! The puts that members give each other at a group's barrier, ahead of the job's next.
//!
//! A rank's puts form one stream of records. A member's object is a position in its stream (8 bytes) and all
//! that follows, so a group that meets again sends only what is new, and barriers that end in another order
//! than they began cannot bring an older value back.

use std::collections::HashMap;

use super::Kvs;
use super::store::Stamp;
use crate::backend::Exchange;
use crate::model::error::{Error, Result};

#[derive(Default)]
pub struct Positions {
    /// Where the puts begin that no completed barrier of the job has carried.
    pub uncarried: u64,
    /// How far the members of each group have this rank's puts.
    sent: HashMap<u128, u64>,
    /// How far this rank has the puts of others, from groups since the job's last barrier.
    received: HashMap<u32, u64>,
}

pub struct GroupObject {
    pub bytes: Vec<u8>,
    group: u128,
    end: u64,
}

impl Kvs {
    /// The puts stay outgoing, since the rest of the job is still to get them.
    pub fn object_for_group(&self, group: u128) -> Result<GroupObject> {
        let state = self.state.read();
        let positions = &state.positions;
        let start = positions.uncarried.max(positions.sent.get(&group).copied().unwrap_or(0));
        let mut bytes = start.to_le_bytes().to_vec();
        let mut end = positions.uncarried;
        for puts in [&state.passing[..], &state.outgoing] {
            let news = puts.get(start.saturating_sub(end) as usize..).unwrap_or_default();
            bytes.try_reserve(news.len())?;
            bytes.extend(news);
            end += puts.len() as u64;
        }
        Ok(GroupObject { bytes, group, end })
    }

    pub fn note_sent(&self, object: &GroupObject) {
        self.state.write().positions.sent.insert(object.group, object.end);
    }

    pub fn receive_from_member(&self, rank: u32, object: &[u8]) -> Result<()> {
        let Some((start, puts)) = object.split_first_chunk() else {
            return Err(Error::failed("exchanged data is damaged: a member's object has no heading"));
        };
        let start = u64::from_le_bytes(*start);
        if rank == self.rank || puts.is_empty() {
            return Ok(());
        }
        let mut state = self.state.write();
        let received = state.positions.received.entry(rank).or_default();
        let news = puts.get(received.saturating_sub(start) as usize..).unwrap_or_default();
        *received = start.saturating_add(puts.len() as u64).max(*received);
        let barrier = state.completed + 1;
        state.merge(Stamp { barrier, rank }, news)
    }

    /// What groups brought has the stamp of the job's `barrier`, but its owners may have put more before that.
    /// So it must not pass for final.
    pub(super) fn complete_groups(&self, barrier: u32) -> Result<()> {
        let received = std::mem::take(&mut self.state.write().positions.received);
        if received.is_empty() {
            return Ok(());
        }
        match self.backend.exchange() {
            Exchange::Delivered => {}
            Exchange::ByRank(objects) => {
                for &rank in received.keys() {
                    self.receive(barrier, rank, &objects.read(barrier, rank)?)?;
                }
            }
            Exchange::ByKey(_) => self.state.write().store.forget_others_puts(barrier, self.rank),
        }
        Ok(())
    }
}
