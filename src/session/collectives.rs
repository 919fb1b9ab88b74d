//! Slurm's ring and Cray's allgather and broadcast, each of which is a put, a barrier and some gets.

use super::{Session, limits};
use crate::model::error::{Error, Result};
use crate::observe::call::Call;

/// No user's key begins with a NUL. With the `round`, a fast rank's next call does not replace this value.
pub fn ring_key(rank: u32, round: u32) -> Vec<u8> {
    format!("\0ring.{rank}.{round}").into_bytes()
}

pub fn missing_contribution(rank: u32) -> Error {
    Error::failed(format!("rank {rank} was in another collective call"))
}

impl Session {
    /// The values of the ranks before and after this one.
    pub fn ring(&self, call: &Call<'_>, value: &[u8]) -> Result<(Vec<u8>, Vec<u8>)> {
        limits::check_value(value, self.value_max)?;
        let round = self.contribute(call, Some(value))?;
        let size = self.job.size;
        let left = self.contribution(call, (self.job.rank + size - 1) % size, round)?;
        let right = self.contribution(call, (self.job.rank + 1) % size, round)?;
        Ok((left, right))
    }

    /// Every rank's bytes, in the order of the ranks. All must give as many.
    pub fn allgather(&self, call: &Call<'_>, mine: &[u8]) -> Result<Vec<u8>> {
        let round = self.contribute(call, Some(mine))?;
        let mut all = Vec::new();
        all.try_reserve_exact(mine.len() * self.job.size as usize)?;
        for rank in 0..self.job.size {
            all.extend(same_length(self.contribution(call, rank, round)?, rank, mine.len())?);
        }
        Ok(all)
    }

    /// Rank 0's bytes. All must give as many.
    pub fn broadcast(&self, call: &Call<'_>, mine: &[u8]) -> Result<Vec<u8>> {
        let round = self.contribute(call, if self.job.rank == 0 { Some(mine) } else { None })?;
        same_length(self.contribution(call, 0, round)?, 0, mine.len())
    }

    /// Returns the round.
    fn contribute(&self, call: &Call<'_>, value: Option<&[u8]>) -> Result<u32> {
        let round = self.kvs.barriers_started();
        if let Some(value) = value {
            self.put_stored(&ring_key(self.job.rank, round), value)?;
        }
        self.barrier(call)?;
        Ok(round)
    }

    fn contribution(&self, call: &Call<'_>, rank: u32, round: u32) -> Result<Vec<u8>> {
        match self.get_stored(call, &ring_key(rank, round), Some(rank))? {
            Some(value) => Ok(value.to_vec()),
            None => Err(missing_contribution(rank)),
        }
    }
}

fn same_length(bytes: Vec<u8>, rank: u32, expected: usize) -> Result<Vec<u8>> {
    if bytes.len() != expected {
        return Err(Error::failed(format!(
            "rank {rank} gave {} bytes, and this rank {expected}",
            bytes.len()
        )));
    }
    Ok(bytes)
}
