//! Hands every rank's object to every rank through Cray's library.
//!
//! Cray's store is never asked for a user's key: it forbids some characters, has room for few entries,
//! and prints errors for an absent key (pmodels/mpich#6687).

use crate::backend::Sink;
use crate::model::error::{Error, Result};
use crate::model::job::Job;
use crate::model::text::{self, percent_decode, percent_encode};
use crate::sys::vendor::{Collectives, Pmi2};

/// Characters that Cray's values cannot hold.
pub const FORBIDDEN: &[u8] = b";=/\\";
const RANK_BYTES: usize = size_of::<u32>();
const PART_LENGTH: usize = 1000;

fn damaged_allgather() -> Error {
    Error::failed("Cray's allgather returned data that no rank sent")
}

/// Cray's output is not in rank order, so each contribution begins with its rank.
pub fn by_allgather(cray: &Collectives, job: &Job, object: &[u8], delivered: Sink<'_>) -> Result<()> {
    let mine = [&job.rank.to_le_bytes(), object].concat();
    let lengths = gather_lengths(cray, job, mine.len())?;
    let total: u64 = lengths.iter().map(|&length| length as u64).sum();
    if total == RANK_BYTES as u64 * u64::from(job.size) {
        return Ok(());
    }
    if total > i32::MAX as u64 {
        return Err(Error::no_memory(format!(
            "the ranks put {total} bytes before one barrier, and Cray PMI's limit is 2 GiB"
        )));
    }
    let all = cray.allgatherv(&mine, &lengths)?;
    let mut rest = &all[..];
    while let Some(rank) = rest.first_chunk() {
        let rank = u32::from_le_bytes(*rank);
        let length = *lengths.get(rank as usize).ok_or_else(damaged_allgather)?;
        let (contribution, after) = rest.split_at_checked(length as usize).ok_or_else(damaged_allgather)?;
        delivered(rank, &contribution[RANK_BYTES..])?;
        rest = after;
    }
    Ok(())
}

/// The length of each rank's contribution.
fn gather_lengths(cray: &Collectives, job: &Job, own_length: usize) -> Result<Vec<i32>> {
    let announcement = u64::from(job.rank) << 32 | own_length as u64;
    let mut lengths = vec![0; job.size as usize];
    for announced in cray.allgather(announcement.to_le_bytes())? {
        let announced = u64::from_le_bytes(announced);
        let rank = (announced >> 32) as usize;
        *lengths.get_mut(rank).ok_or_else(damaged_allgather)? = announced as i32;
    }
    if lengths.iter().any(|&length| length < RANK_BYTES as i32) {
        return Err(damaged_allgather());
    }
    Ok(lengths)
}

/// For a library without allgather. Each rank puts its encoded object in parts, of which the first begins
/// with their count.
pub struct Puts {
    /// `PMI_MAX_KVS_ENTRIES`, which counts the entries of the whole job.
    pub capacity: u64,
    pub used: u64,
}

fn part_key(barrier: u32, rank: u32, part: usize) -> Vec<u8> {
    format!("pmishim.{barrier}.{rank}.{part}").into_bytes()
}

impl Puts {
    pub fn send(&self, pmi: &Pmi2, job: &Job, barrier: u32, object: &[u8]) -> Result<()> {
        let encoded = percent_encode(object, |byte| byte.is_ascii_graphic() && !FORBIDDEN.contains(&byte));
        let count = encoded.len().div_ceil(PART_LENGTH).max(1);
        // Past its capacity Cray's library kills one rank, and the rest hang. Every rank may put as much.
        if self.used + u64::from(job.size) * count as u64 > self.capacity {
            return Err(Error::no_memory(format!(
                "Cray's store is too full for {count} entries from each rank: the job has used {} of {}. \
                 Raise PMI_MAX_KVS_ENTRIES",
                self.used, self.capacity
            )));
        }
        let mut parts = encoded.chunks(PART_LENGTH);
        let first = [format!("{count}.").as_bytes(), parts.next().unwrap_or_default()].concat();
        pmi.put(&part_key(barrier, job.rank, 0), &first)?;
        for (index, part) in parts.enumerate() {
            pmi.put(&part_key(barrier, job.rank, index + 1), part)?;
        }
        Ok(())
    }

    /// The object that `rank` sent before the fence.
    pub fn receive(&mut self, pmi: &Pmi2, job: &Job, barrier: u32, rank: u32) -> Result<Vec<u8>> {
        let damaged = || Error::failed(format!("Cray's store returned damaged data for rank {rank}"));
        let first = pmi.get(&job.name, rank as i32, &part_key(barrier, rank, 0))?;
        let dot = first.iter().position(|&byte| byte == b'.').ok_or_else(damaged)?;
        let count: usize = text::number(&first[..dot]).ok_or_else(damaged)?;
        let mut encoded = first[dot + 1..].to_vec();
        for part in 1..count {
            encoded.extend(pmi.get(&job.name, rank as i32, &part_key(barrier, rank, part))?);
        }
        self.used += count as u64;
        percent_decode(&encoded).ok_or_else(damaged)
    }
}
