//! Key-value spaces: the job's own, with its name and alias, and those that `PMI_KVS_Create` adds.
//!
//! All live in the one store. No user's key holds a NUL, so these keys cannot clash with theirs. A created
//! space's `ID` is the rank that made it and a number, as in `3.0`.
//!
//! | Key | Value |
//! |---|---|
//! | `KEY \0 ID` | that of `KEY` in the created space |
//! | `\0 space.ID` | `1` while the space exists |
//! | `\0 key.RANK.N.ID` | the `N`th key that `RANK` put there, where the launcher cannot list keys |

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;

use super::{Session, limits};
use crate::model::error::{Error, Result, Status};
use crate::model::text::{quoted, short_hash};
use crate::observe::call::Call;
use crate::sys::c_text::until_nul;

const LONGEST_ID: usize = 23;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Job,
    Created { id: Vec<u8> },
}

/// 15 bytes that stand for the job's name, the same on every rank.
pub fn alias_of(job: &[u8]) -> Vec<u8> {
    format!("kvs{}", short_hash(job)).into_bytes()
}

impl Space {
    /// As in Flux and Slurm, any name means the job's space, unless it is of the form of a created one's.
    #[inline]
    pub fn named(name: &[u8], alias: &[u8]) -> Self {
        match name.strip_prefix(alias) {
            Some([b'.', id @ ..]) => Self::Created { id: id.to_vec() },
            _ => Self::Job,
        }
    }

    pub(super) fn is_job(&self) -> bool {
        *self == Self::Job
    }

    #[inline]
    pub fn stored_key<'a>(&self, key: &'a [u8]) -> Cow<'a, [u8]> {
        match self {
            Self::Job => Cow::Borrowed(key),
            Self::Created { id } => Cow::Owned([key, b"\0", id].concat()),
        }
    }
}

/// The part of a stored key that the user gave.
pub(super) fn users_key(stored_key: &[u8]) -> &[u8] {
    until_nul(stored_key)
}

fn existence_key(id: &[u8]) -> Vec<u8> {
    [b"\0space.", id].concat()
}

fn listing_key(id: &[u8], rank: u32, index: u32) -> Vec<u8> {
    [format!("\0key.{rank}.{index}.").as_bytes(), id].concat()
}

pub struct Spaces {
    alias: Vec<u8>,
    created: AtomicU32,
    /// How many keys this rank has listed in each space.
    listed: Mutex<HashMap<Space, u32>>,
    /// The keys that each iteration has yet to give, last first.
    cursors: Mutex<HashMap<Space, Vec<Vec<u8>>>>,
}

impl Spaces {
    pub fn new(job: &[u8]) -> Self {
        Self {
            alias: alias_of(job),
            created: AtomicU32::new(0),
            listed: Mutex::default(),
            cursors: Mutex::default(),
        }
    }
}

impl Session {
    /// The room that any space's name needs, with its NUL.
    pub fn name_max(&self) -> usize {
        limits::NAME_MAX.max(self.job.name.len() + 1)
    }

    /// The job's name if it fits `room` with its NUL, and else its alias. Flux 0.12 to 0.15 pass 64
    /// bytes, whatever the advertised maximum (flux-core#2684).
    pub fn kvsname(&self, room: usize) -> &[u8] {
        if self.job.name.len() < room.max(self.alias().len()) { &self.job.name } else { self.alias() }
    }

    pub fn alias(&self) -> &[u8] {
        &self.spaces.alias
    }

    /// The space of this `name`, if it exists.
    #[inline]
    pub fn space(&self, call: &Call<'_>, name: &[u8]) -> Result<Space> {
        let Space::Created { id } = Space::named(name, self.alias()) else { return Ok(Space::Job) };
        if id.len() <= LONGEST_ID
            && self.get_stored(call, &existence_key(&id), None)?.as_deref() == Some(b"1")
        {
            return Ok(Space::Created { id });
        }
        Err(Error::quiet(
            Status::InvalidKvs,
            format!(
                "the space {} has been destroyed, or was not created before the last barrier",
                quoted(name)
            ),
        ))
    }

    /// Returns the new space's name, which must fit `room` with its NUL. Other ranks can use it after the
    /// next barrier.
    pub fn create_space(&self, room: usize) -> Result<Vec<u8>> {
        let id = format!("{}.{}", self.job.rank, self.spaces.created.fetch_add(1, Ordering::Relaxed));
        let name = [self.alias(), b".", id.as_bytes()].concat();
        if name.len() >= room {
            return Err(Error::short_buffer(room, name.len() + 1));
        }
        self.put_stored(&existence_key(id.as_bytes()), b"1")?;
        Ok(name)
    }

    /// The job's own space stays, as under Slurm.
    pub fn destroy_space(&self, space: &Space) -> Result<()> {
        match space {
            Space::Job => Ok(()),
            Space::Created { id } => self.put_stored(&existence_key(id), b"0"),
        }
    }

    /// Listing costs a second put for each key, which the job's own space is spared.
    pub(super) fn note_key(&self, space: &Space, key: &[u8]) -> Result<()> {
        let Space::Created { id } = space else { return Ok(()) };
        if self.lists_every_key() {
            return Ok(());
        }
        let mut listed = self.spaces.listed.lock();
        let count = listed.entry(space.clone()).or_default();
        self.put_stored(&listing_key(id, self.job.rank, *count), key)?;
        *count += 1;
        Ok(())
    }

    fn noted_keys(&self, call: &Call<'_>, id: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut keys = Vec::new();
        for rank in 0..self.job.size {
            for index in 0.. {
                let Some(key) = self.get_stored(call, &listing_key(id, rank, index), None)? else { break };
                keys.push(key.to_vec());
            }
        }
        Ok(keys)
    }

    /// Last first. The empty key is left out, since it marks the end of an iteration.
    fn keys_in(&self, call: &Call<'_>, space: &Space) -> Result<Vec<Vec<u8>>> {
        let mut keys = Vec::new();
        match space {
            Space::Created { id } if !self.lists_every_key() => keys = self.noted_keys(call, id)?,
            _ => {
                for stored in self.stored_keys(call)? {
                    let key = users_key(&stored);
                    if *space.stored_key(key) == stored {
                        keys.push(key.to_vec());
                    }
                }
            }
        }
        keys.retain(|key| !key.is_empty());
        keys.sort_unstable();
        keys.dedup();
        keys.reverse();
        Ok(keys)
    }

    /// Gives `deliver` the first or the next key and value, or two empty texts at the end. An error from
    /// `deliver` leaves the position as it was.
    pub fn iterate(
        &self,
        call: &Call<'_>,
        space: &Space,
        restart: bool,
        deliver: impl FnOnce(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut cursors = self.spaces.cursors.lock();
        if restart || !cursors.contains_key(space) {
            cursors.insert(space.clone(), self.keys_in(call, space)?);
        }
        let remaining = cursors.entry(space.clone()).or_default();
        let Some(key) = remaining.last() else { return deliver(b"", b"") };
        let value = self.get_stored(call, &space.stored_key(key), None)?;
        deliver(key, value.as_deref().unwrap_or_default())?;
        remaining.pop();
        Ok(())
    }
}
