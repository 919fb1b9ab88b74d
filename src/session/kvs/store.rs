//! The keys and values that this rank holds.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::hash::{Hash, Hasher};

use crate::model::error::{Error, Result};
use crate::node::table::{Table, WORTH_KEEPING};
use crate::session::limits::STORE_MAX;

/// A get may have to search them all.
const MOST_TABLES: usize = 16;

/// Orders the puts of one key: the later barrier wins, then the higher rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    pub barrier: u32,
    pub rank: u32,
}

/// The stamp, a flag for a key known to be absent, the key's length, the key and the value, in one
/// allocation: separate ones would take more memory than a typical value.
struct Entry(Box<[u8]>);

const STAMP_BARRIER: usize = 0;
const STAMP_RANK: usize = 4;
const HAS_VALUE: usize = 8;
const KEY_LENGTH: usize = 9;
const HEADER: usize = 11;

impl Entry {
    fn new(stamp: Stamp, key: &[u8], value: Option<&[u8]>) -> Result<Self> {
        let key_length =
            u16::try_from(key.len()).map_err(|_| Error::failed("a key is too long to be stored"))?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(HEADER + key.len() + value.map_or(0, <[u8]>::len))?;
        bytes.extend(stamp.barrier.to_ne_bytes());
        bytes.extend(stamp.rank.to_ne_bytes());
        bytes.push(value.is_some().into());
        bytes.extend(key_length.to_ne_bytes());
        bytes.extend(key);
        bytes.extend(value.unwrap_or_default());
        Ok(Self(bytes.into_boxed_slice()))
    }

    fn number_at(&self, at: usize) -> u32 {
        u32::from_ne_bytes([self.0[at], self.0[at + 1], self.0[at + 2], self.0[at + 3]])
    }

    fn stamp(&self) -> Stamp {
        Stamp { barrier: self.number_at(STAMP_BARRIER), rank: self.number_at(STAMP_RANK) }
    }

    fn key_end(&self) -> usize {
        HEADER + usize::from(u16::from_ne_bytes([self.0[KEY_LENGTH], self.0[KEY_LENGTH + 1]]))
    }

    fn key(&self) -> &[u8] {
        &self.0[HEADER..self.key_end()]
    }

    fn value(&self) -> Option<&[u8]> {
        if self.0[HAS_VALUE] == 0 { None } else { Some(&self.0[self.key_end()..]) }
    }
}

impl Borrow<[u8]> for Entry {
    fn borrow(&self) -> &[u8] {
        self.key()
    }
}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Entry {}

#[derive(Default)]
pub struct Store {
    entries: HashSet<Entry, foldhash::fast::RandomState>,
    size: u64,
    /// The node's copies of whole barriers, each with its number, newest first.
    tables: Vec<(u32, Table)>,
}

/// The newest that is known of a key.
pub struct Found<'a> {
    pub stamp: Stamp,
    /// `None` if it is known to be absent.
    pub value: Option<&'a [u8]>,
}

impl Store {
    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<Found<'_>> {
        let mut newest =
            self.entries.get(key).map(|entry| Found { stamp: entry.stamp(), value: entry.value() });
        for &(barrier, ref table) in &self.tables {
            if newest.as_ref().is_some_and(|found| found.stamp.barrier > barrier) {
                break;
            }
            let Some(put) = table.get(key) else { continue };
            let stamp = Stamp { barrier, rank: put.rank };
            if newest.as_ref().is_none_or(|found| found.stamp <= stamp) {
                newest = Some(Found { stamp, value: Some(put.value) });
            }
        }
        newest
    }

    /// Every key that has a value, some perhaps twice.
    pub fn keys(&self) -> Vec<Vec<u8>> {
        let mut keys = Vec::new();
        for entry in &self.entries {
            if entry.value().is_some() {
                keys.push(entry.key().to_vec());
            }
        }
        for (_, table) in &self.tables {
            keys.extend(table.puts().map(|put| put.key.to_vec()));
        }
        keys
    }

    /// Takes in all puts of `barrier`.
    pub fn add_table(&mut self, barrier: u32, table: Table) -> Result<()> {
        if table.size() >= WORTH_KEEPING && self.tables.len() < MOST_TABLES {
            let place = self.tables.partition_point(|&(other, _)| other > barrier);
            self.tables.insert(place, (barrier, table));
            return Ok(());
        }
        for put in table.puts() {
            self.merge(Stamp { barrier, rank: put.rank }, put.key, Some(put.value))?;
        }
        Ok(())
    }

    /// Removes what ranks other than `own_rank` have put for `barrier`.
    pub fn forget_others_puts(&mut self, barrier: u32, own_rank: u32) {
        self.entries.retain(|entry| {
            let stays = entry.stamp().barrier != barrier || entry.stamp().rank == own_rank;
            if !stays {
                self.size -= entry.0.len() as u64;
            }
            stays
        });
    }

    /// Keeps what is there if that is newer.
    pub fn merge(&mut self, stamp: Stamp, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        if self.entries.get(key).is_some_and(|entry| entry.stamp() > stamp) {
            Ok(())
        } else {
            self.set(stamp, key, value)
        }
    }

    pub fn set(&mut self, stamp: Stamp, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let entry = Entry::new(stamp, key, value)?;
        let size = self.size + entry.0.len() as u64;
        if size > STORE_MAX {
            return Err(Error::no_memory("the job's keys and values pass the limit of 4 GiB in one rank"));
        }
        self.entries.try_reserve(1)?;
        self.size = size;
        if let Some(old) = self.entries.replace(entry) {
            self.size -= old.0.len() as u64;
        }
        Ok(())
    }
}
