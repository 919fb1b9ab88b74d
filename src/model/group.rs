//! A group of ranks, and the puts that its members give each other ahead of the job's next barrier.
//!
//! A rank's puts form one stream of [records](super::record). A member's object is a position in its stream
//! (8 bytes) and all that follows. So a group that meets again sends only what is new, and barriers that end in
//! another order than they began cannot bring an older value back.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::error::{Error, Result, Status};
use super::record;
use super::text::stable_hash;

/// A thousand times what an MPI library puts.
const PUTS_LIMIT: usize = 128 << 20;

/// Stands for a group together with a tag, alike on every node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GroupId(u128);

impl GroupId {
    /// `members` are sorted.
    pub fn new(members: &[u32], tag: &[u8]) -> Self {
        let mut bytes = (members.len() as u32).to_le_bytes().to_vec();
        for member in members {
            bytes.extend(member.to_le_bytes());
        }
        bytes.extend(tag);
        Self(stable_hash(&bytes))
    }

    pub fn to_bytes(self) -> [u8; 16] {
        self.0.to_le_bytes()
    }
}

/// `ranks` in order and each once, if they are a group that `caller` can meet in a job of `size`.
pub fn checked_members(mut ranks: Vec<u32>, caller: u32, size: u32) -> Result<Vec<u32>> {
    ranks.sort_unstable();
    ranks.dedup();
    if !ranks.contains(&caller) || ranks.iter().any(|&rank| rank >= size) {
        return Err(Error::quiet(
            Status::InvalidArg,
            "a group must hold the caller, and only ranks of the job",
        ));
    }
    Ok(ranks)
}

/// The end of one rank's stream: the puts that no completed barrier of the job has carried.
#[derive(Default)]
pub struct PutStream {
    uncarried: Vec<u8>,
    /// Where in the stream they begin.
    start: u64,
    /// How much of them is in a barrier of the job that is under way.
    passing: usize,
    /// How far the members of each group have the stream.
    sent: HashMap<GroupId, u64>,
}

impl PutStream {
    pub fn append(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        if self.outgoing().len() + key.len() + value.len() > PUTS_LIMIT {
            return Err(Error::no_memory(
                "this rank's puts since the last barrier pass the limit of 128 MiB",
            ));
        }
        record::append(&mut self.uncarried, key, value)
    }

    /// Takes back what has been appended since [`outgoing`](Self::outgoing) had this length.
    pub fn truncate(&mut self, length: usize) {
        self.uncarried.truncate(self.passing + length);
    }

    pub fn uncarried(&self) -> &[u8] {
        &self.uncarried
    }

    /// What the job's next barrier will carry.
    pub fn outgoing(&self) -> &[u8] {
        &self.uncarried[self.passing..]
    }

    /// Returns what it carries.
    pub fn begin_barrier(&mut self) -> &[u8] {
        let first = std::mem::replace(&mut self.passing, self.uncarried.len());
        &self.uncarried[first..]
    }

    /// `length` is that of what it carried.
    pub fn end_barrier(&mut self, length: usize) {
        self.uncarried = self.uncarried.split_off(length);
        self.passing -= length;
        self.start += length as u64;
        self.sent.retain(|_, end| *end > self.start);
    }

    /// The puts stay uncarried, since the rest of the job is still to get them.
    pub fn object_for_group(&self, group: GroupId) -> Result<Vec<u8>> {
        let start = self.sent.get(&group).copied().unwrap_or(self.start);
        let news = &self.uncarried[(start - self.start) as usize..];
        let mut object = start.to_le_bytes().to_vec();
        object.try_reserve(news.len())?;
        object.extend(news);
        Ok(object)
    }

    /// The other members of `group` have got `object`.
    pub fn note_sent(&mut self, group: GroupId, object: &[u8]) {
        let Ok((start, puts)) = split_object(object) else { return };
        let end = start.saturating_add(puts.len() as u64);
        if end > self.start && end - self.start <= self.uncarried.len() as u64 {
            self.sent.insert(group, end);
        }
    }
}

/// How far a rank has the streams of others, from groups since the job's last barrier.
#[derive(Default)]
pub struct ReceivedPuts(HashMap<u32, u64>);

impl ReceivedPuts {
    /// The records in the `object` of `member` that have not been seen.
    pub fn news<'a>(&mut self, member: u32, object: &'a [u8]) -> Result<&'a [u8]> {
        let (start, puts) = split_object(object)?;
        if puts.is_empty() {
            return Ok(puts);
        }
        let received = self.0.entry(member).or_default();
        let news = puts.get(received.saturating_sub(start) as usize..).unwrap_or_default();
        *received = start.saturating_add(puts.len() as u64).max(*received);
        Ok(news)
    }

    /// Those that have sent any.
    pub fn members(&self) -> Vec<u32> {
        self.0.keys().copied().collect()
    }
}

fn split_object(object: &[u8]) -> Result<(u64, &[u8])> {
    match object.split_first_chunk() {
        Some((start, puts)) => Ok((u64::from_le_bytes(*start), puts)),
        None => Err(Error::failed("exchanged data is damaged: a member's object has no heading")),
    }
}
