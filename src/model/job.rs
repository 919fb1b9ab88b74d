//! A job as the launcher describes it, and the programs that a job may spawn.

use serde::{Deserialize, Serialize};

use super::error::{Error, Result};

/// Keys with their values, in order.
pub type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

/// What the launcher says about the job and this rank.
#[derive(Clone, Debug)]
pub struct Job {
    pub name: Vec<u8>,
    pub rank: u32,
    pub size: u32,
    /// -1 if the launcher does not say, as PMI has it.
    pub appnum: i32,
    pub universe_size: u32,
    pub spawned: bool,
}

impl Job {
    /// A job of one program, if `rank` and `size` make sense.
    pub fn new(name: Vec<u8>, rank: i64, size: i64) -> Result<Self> {
        if rank < 0 || rank >= size || size > i32::MAX.into() {
            return Err(Error::failed(format!(
                "the launcher says that this is rank {rank} of {size}, which cannot be"
            )));
        }
        let size = size as u32;
        Ok(Self { name, rank: rank as u32, size, appnum: 0, universe_size: size, spawned: false })
    }

    /// Launchers that do not know the number answer -1.
    pub fn set_appnum(&mut self, appnum: i64) {
        self.appnum = i32::try_from(appnum).unwrap_or(-1).max(-1);
    }

    /// Launchers that do not know the size answer -1 or 0.
    pub fn set_universe_size(&mut self, size: i64) {
        let size = i32::try_from(size).unwrap_or(0).max(0) as u32;
        self.universe_size = size.max(self.size);
    }
}

/// One program of a spawned job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    pub command: Vec<u8>,
    pub arguments: Vec<Vec<u8>>,
    pub processes: u32,
    pub info: Pairs,
}

/// A job to be spawned.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spawn {
    pub programs: Vec<Program>,
    /// Keys that the new job can get before any barrier.
    pub preput: Pairs,
}

/// The ranks that a barrier is among.
pub enum Group {
    World,
    Alone,
    Node,
    Ranks(Vec<u32>),
}
