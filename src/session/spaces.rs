//! Key-value spaces: the job's own, with its name and alias, and those that `PMI_KVS_Create` adds.
//!
//! All live in the one store. No user's key holds a NUL, so these keys cannot clash with theirs:
//!
//! | Key | Value |
//! |---|---|
//! | `KEY \0 SPACE` | that of `KEY` in the created space |
//! | `\0 SPACE` | `1` while the space exists |
//! | `\0 SPACE \0 RANK.N` | the `N`th key that `RANK` put there, where the launcher cannot list keys |

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;

use super::Session;
use crate::backend::Exchange;
use crate::model::error::{Error, Result, Status};
use crate::model::text::{quoted, short_hash};
use crate::observe::call::Call;

/// The job's space, or a created one by the `RANK.N` of its creation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Space(Option<Vec<u8>>);

impl Space {
    pub const JOB: Self = Self(None);

    pub(super) fn is_job(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub(super) fn qualify<'a>(&self, key: &'a [u8]) -> Cow<'a, [u8]> {
        self.0.as_ref().map_or(Cow::Borrowed(key), |space| [key, b"\0", space].concat().into())
    }

    fn listing_key(&self, rank: u32, index: u32) -> Vec<u8> {
        [&self.qualify(b"")[..], format!("\0{rank}.{index}").as_bytes()].concat()
    }
}

pub struct Spaces {
    /// 15 bytes that stand for the job's name, the same on every rank.
    alias: Vec<u8>,
    created: AtomicU32,
    listed: Mutex<HashMap<Space, u32>>,
    /// The keys that each iteration has yet to give, last first.
    cursors: Mutex<HashMap<Space, Vec<Vec<u8>>>>,
}

impl Spaces {
    pub fn new(job: &[u8]) -> Self {
        let alias = format!("kvs{}", short_hash(job)).into_bytes();
        Self { alias, created: AtomicU32::new(0), listed: Mutex::default(), cursors: Mutex::default() }
    }
}

impl Session {
    /// The room that any space's name needs, with its NUL.
    pub fn name_max(&self) -> usize {
        (self.job.name.len() + 1).max(256)
    }

    /// The job's name if it fits `room` with its NUL, and else its alias. Flux 0.12 to 0.15 pass 64
    /// bytes, whatever the advertised maximum (flux-core#2684).
    pub fn kvsname(&self, room: usize) -> &[u8] {
        if self.job.name.len() < room || self.job.name.len() < self.spaces.alias.len() {
            &self.job.name
        } else {
            &self.spaces.alias
        }
    }

    pub fn alias(&self) -> &[u8] {
        &self.spaces.alias
    }

    #[inline]
    pub fn space(&self, call: &Call<'_>, name: &[u8]) -> Result<Space> {
        if name == self.job.name || name == self.spaces.alias {
            return Ok(Space::JOB);
        }
        let unknown = || {
            Error::quiet(
                Status::InvalidKvs,
                format!("there is no kvsname {}; the job's is {}", quoted(name), quoted(&self.job.name)),
            )
        };
        let created = name
            .strip_prefix(&self.spaces.alias[..])
            .and_then(|rest| rest.strip_prefix(b"."))
            .filter(|id| id.len() < 24);
        let space = Space(Some(created.ok_or_else(unknown)?.to_vec()));
        self.look_up(call, &space.qualify(b""), None, |exists| {
            exists.filter(|exists| exists == b"1").map(drop).ok_or_else(unknown)
        })?;
        Ok(space)
    }

    /// Gives `name` the new space's name. Other ranks can use it after the next barrier.
    pub fn create_space(&self, name: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        let id =
            format!("{}.{}", self.job.rank, self.spaces.created.fetch_add(1, Ordering::Relaxed)).into_bytes();
        name(&[&self.spaces.alias[..], b".", &id].concat())?;
        self.kvs.put(&Space(Some(id)).qualify(b""), b"1")
    }

    pub fn destroy_space(&self, space: &Space) -> Result<()> {
        if space.is_job() {
            return Err(Error::quiet(Status::InvalidArg, "the job's own space cannot be destroyed"));
        }
        self.kvs.put(&space.qualify(b""), b"0")
    }

    /// Listing costs a second put for each key, which the job's own space is spared.
    fn keeps_listing(&self, space: &Space) -> bool {
        !space.is_job() && matches!(self.backend().exchange(), Exchange::ByKey(_))
    }

    pub(super) fn note_key(&self, space: &Space, key: &[u8]) -> Result<()> {
        if !self.keeps_listing(space) {
            return Ok(());
        }
        let mut listed = self.spaces.listed.lock();
        let count = listed.entry(space.clone()).or_default();
        self.kvs.put(&space.listing_key(self.job.rank, *count), key).inspect(|()| *count += 1)
    }

    fn keys_in(&self, call: &Call<'_>, space: &Space) -> Result<Vec<Vec<u8>>> {
        if self.keeps_listing(space) {
            let listed = |rank, index| {
                self.look_up(call, &space.listing_key(rank, index), None, |key| Ok(key.map(<[u8]>::to_vec)))
            };
            return (0..self.job.size)
                .flat_map(|rank| (0..).map_while(move |index| listed(rank, index).transpose()))
                .collect();
        }
        let keys = self.ask(call, "for every key".into(), |backend| self.kvs.keys(backend))?;
        let keys = keys.ok_or_else(|| {
            Error::unsupported("iterating over the job's keys", "this launcher cannot list them")
        })?;
        let suffix = space.qualify(b"");
        let unqualified = keys.iter().filter_map(|key| key.strip_suffix(&suffix[..]));
        Ok(unqualified.filter(|key| !key.is_empty() && !key.contains(&0)).map(<[u8]>::to_vec).collect())
    }

    /// Gives `answer` the first or the next key and value, or two empty texts at the end. An error from
    /// `answer` leaves the position as it was.
    pub fn iterate(
        &self,
        call: &Call<'_>,
        space: &Space,
        restart: bool,
        answer: impl FnOnce(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut cursors = self.spaces.cursors.lock();
        if restart || !cursors.contains_key(space) {
            let mut keys = self.keys_in(call, space)?;
            keys.sort_unstable_by(|first, second| second.cmp(first));
            keys.dedup();
            cursors.insert(space.clone(), keys);
        }
        let remaining = cursors.entry(space.clone()).or_default();
        let Some(key) = remaining.last() else { return answer(b"", b"") };
        self.look_up(call, &space.qualify(key), None, |value| answer(key, value.unwrap_or_default()))?;
        remaining.pop();
        Ok(())
    }
}
