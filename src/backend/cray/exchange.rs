//! Hands every rank's object to every rank through Cray's library.
//!
//! Cray's store is never asked for a user's key: it forbids some characters, has room for few entries,
//! and prints errors for an absent key (pmodels/mpich#6687).

use crate::backend::keyed::Store;
use crate::backend::vendor::pmi2::Library;
use crate::backend::{Job, Sink};
use crate::model::error::{Error, Result};
use crate::model::text::{self, percent_decode, percent_encode};

/// Cray's output is not in rank order, so each contribution begins with its rank.
pub fn by_allgather(library: &Library, job: &Job, object: &[u8], delivered: Sink<'_>) -> Result<()> {
    let vendor = library.vendor();
    let damaged = || Error::failed("Cray's allgather returned data that no rank sent");
    let mine = [&job.rank.to_le_bytes(), object].concat();
    let mut lengths = vec![0; job.size as usize];
    for announced in
        vendor.cray_allgather((u64::from(job.rank) << 32 | mine.len() as u64).to_le_bytes(), job.size)?
    {
        let announced = u64::from_le_bytes(announced);
        *lengths.get_mut((announced >> 32) as usize).ok_or_else(damaged)? = announced as i32;
    }
    if lengths.iter().any(|&length| length < 4) || lengths[job.rank as usize] as usize != mine.len() {
        return Err(damaged());
    }
    match lengths.iter().map(|&length| length as u64).sum::<u64>() {
        total if total == 4 * u64::from(job.size) => return Ok(()),
        total if total > i32::MAX as u64 => {
            return Err(Error::no_memory(format!(
                "the ranks put {total} bytes before one barrier, and Cray PMI's limit is 2 GiB"
            )));
        }
        _ => {}
    }
    let all = vendor.cray_allgatherv(&mine, &lengths)?;
    let mut rest = &all[..];
    while let Some(rank) = rest.first_chunk().copied().map(u32::from_le_bytes) {
        let length = lengths.get(rank as usize).ok_or_else(damaged)?;
        let (contribution, after) = rest.split_at_checked(*length as usize).ok_or_else(damaged)?;
        delivered(rank, &contribution[4..])?;
        rest = after;
    }
    Ok(())
}

/// Each rank puts its encoded object in parts, of which the first begins with their count.
pub struct Puts {
    /// `PMI_MAX_KVS_ENTRIES`, which counts the entries of the whole job.
    pub capacity: u64,
    pub used: u64,
}

impl Puts {
    pub fn exchange(
        &mut self,
        library: &Library,
        job: &Job,
        number: u32,
        object: &[u8],
        delivered: Sink<'_>,
    ) -> Result<()> {
        const PART: usize = 1000;
        let key = |rank: u32, part: usize| format!("pmishim.{number}.{rank}.{part}").into_bytes();
        let encoded = percent_encode(object, |byte| byte.is_ascii_graphic() && library.carries(byte));
        let count = encoded.len().div_ceil(PART).max(1);
        // Past its capacity Cray's library kills one rank, and the rest hang. Every rank may put as much.
        if self.used + u64::from(job.size) * count as u64 > self.capacity {
            return Err(Error::no_memory(format!(
                "Cray's store is too full for {count} entries from each rank: the job has used {} of {}. \
                 Raise PMI_MAX_KVS_ENTRIES",
                self.used, self.capacity
            )));
        }
        for part in 0..count {
            let heading = if part == 0 { format!("{count}.") } else { String::new() };
            let text = &encoded[part * PART..encoded.len().min((part + 1) * PART)];
            library.put(&key(job.rank, part), &[heading.as_bytes(), text].concat())?;
        }
        // A fence need not be a barrier, but none can end before it has every rank's first part.
        library.vendor().plain(c"PMI2_KVS_Fence")?;
        let vendor = *library.vendor();
        if vendor.has(c"PMI_Barrier") {
            library.vendor().plain(c"PMI_Barrier")?;
        }
        for rank in 0..job.size {
            let damaged = || Error::failed(format!("Cray's store returned damaged data for rank {rank}"));
            let first = library.get_from(rank as i32, &key(rank, 0))?;
            let (count, text) =
                first.split_at(first.iter().position(|&byte| byte == b'.').ok_or_else(damaged)?);
            let (count, mut encoded) =
                (text::number::<usize>(count).ok_or_else(damaged)?, text[1..].to_vec());
            for part in 1..count {
                encoded.extend(library.get_from(rank as i32, &key(rank, part))?);
            }
            self.used += count as u64;
            delivered(rank, &percent_decode(&encoded).ok_or_else(damaged)?)?;
        }
        Ok(())
    }
}
