//! All puts of one barrier in a file, which one rank writes and all the node's ranks map and search in place.
//!
//! The file has the ranks' [records](crate::model::record), then the slots of a hash
//! table, then the number of slots. A slot is a record's offset and its rank.

use std::fs::File;
use std::io;

use super::shared_work::Draft;
use crate::model::error::{Error, Result};
use crate::model::record;
use crate::model::text::stable_hash;
use crate::sys::shared_memory::ReadOnlyMap;

/// A smaller table is better copied, since each one that is kept slows every get.
pub const WORTH_KEEPING: usize = 256 << 10;

type Slot = [u8; 8];
const EMPTY: Slot = [0xff; 8];

pub struct Put<'a> {
    pub rank: u32,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

fn hash(key: &[u8]) -> u32 {
    let wide = stable_hash(key);
    let mixed = (wide as u64 ^ (wide >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed >> 32) as u32
}

fn slot(offset: u32, rank: u32) -> Slot {
    (u64::from(offset) << 32 | u64::from(rank)).to_le_bytes()
}

pub struct TableWriter<'a> {
    draft: Draft<'a>,
    length: u32,
    /// Each record's slot, with its key's hash.
    records: Vec<(u32, Slot)>,
}

impl<'a> TableWriter<'a> {
    pub fn new(draft: Draft<'a>) -> Self {
        Self { draft, length: 0, records: Vec::new() }
    }

    pub fn add(&mut self, rank: u32, object: &[u8]) -> Result<()> {
        // Even for an empty object the file grows, which shows the ranks that wait for it that it is getting on.
        let bytes = if object.is_empty() { &[0] } else { object };
        let end = u32::try_from(self.length as usize + bytes.len())
            .map_err(|_| Error::no_memory("the puts of one barrier pass the limit of 4 GiB"))?;
        let mut offset = self.length;
        for record in record::read(object) {
            let (key, value) = record?;
            self.records.try_reserve(1)?;
            self.records.push((hash(key), slot(offset, rank)));
            offset += (record::HEADER_LENGTH + key.len() + value.len()) as u32;
        }
        self.draft.write(bytes);
        self.length = end;
        Ok(())
    }

    /// `None` if it could not be written.
    pub fn finish(mut self) -> Result<Option<File>> {
        let count = self.records.len() * 3 / 2 + 1;
        let mut slots = Vec::new();
        slots.try_reserve_exact(count)?;
        slots.resize(count, EMPTY);
        // Of two puts of one key the winner is placed first, and so is found first.
        self.records.sort_unstable_by_key(|&(_, slot)| std::cmp::Reverse(precedence(slot)));
        for &(hash, slot) in &self.records {
            let mut index = hash as usize % count;
            while slots[index] != EMPTY {
                index = (index + 1) % count;
            }
            slots[index] = slot;
        }
        for chunk in slots.chunks(1024) {
            self.draft.write(chunk.as_flattened());
        }
        self.draft.write(&(count as u64).to_le_bytes());
        Ok(self.draft.finish().map(io::BufReader::into_inner))
    }
}

/// The rank, and then the offset: the higher rank wins, and then its later put.
fn precedence(slot: Slot) -> (u32, u32) {
    let both = u64::from_le_bytes(slot);
    (both as u32, (both >> 32) as u32)
}

pub struct Table {
    bytes: ReadOnlyMap,
    slots_start: usize,
}

impl Table {
    /// `None` if the file cannot be mapped, or is no table.
    pub fn open(file: &File) -> Option<Self> {
        let bytes = ReadOnlyMap::of(file).ok()?;
        let (rest, count) = bytes.split_last_chunk()?;
        let slots_length = usize::try_from(u64::from_le_bytes(*count)).ok()?.checked_mul(size_of::<Slot>())?;
        let slots_start = rest.len().checked_sub(slots_length)?;
        if slots_length == 0 { None } else { Some(Self { bytes, slots_start }) }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    fn slots(&self) -> &[Slot] {
        self.bytes[self.slots_start..self.bytes.len() - size_of::<u64>()].as_chunks().0
    }

    /// `None` for an empty slot.
    fn put_in(&self, slot: Slot) -> Option<Put<'_>> {
        let (rank, offset) = precedence(slot);
        let (key, value) = record::read(self.bytes.get(offset as usize..self.slots_start)?).next()?.ok()?;
        Some(Put { rank, key, value })
    }

    pub fn get(&self, key: &[u8]) -> Option<Put<'_>> {
        let slots = self.slots();
        let start = hash(key) as usize % slots.len();
        for &slot in slots[start..].iter().chain(&slots[..start]) {
            let put = self.put_in(slot)?;
            if put.key == key {
                return Some(put);
            }
        }
        None
    }

    /// Of two puts of one key, the winner comes last.
    pub fn puts(&self) -> impl Iterator<Item = Put<'_>> {
        let mut slots = self.slots().to_vec();
        slots.sort_unstable_by_key(|&slot| precedence(slot));
        slots.into_iter().filter_map(|slot| self.put_in(slot))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::folder::Folder;
    use crate::node::shared_work::{Work, find_or_claim};

    fn table_of(objects: &[(u32, Vec<(String, &str)>)]) -> Table {
        let parent = tempfile::tempdir().unwrap();
        let folder = Folder::find_or_create(&[parent.path().to_owned()], "job").unwrap();
        let Work::Mine(draft) = find_or_claim(&folder, "table") else { panic!("the folder is new") };
        let mut writer = TableWriter::new(draft);
        for (rank, puts) in objects {
            let mut object = Vec::new();
            for (key, value) in puts {
                record::append(&mut object, key.as_bytes(), value.as_bytes()).unwrap();
            }
            writer.add(*rank, &object).unwrap();
        }
        Table::open(&writer.finish().unwrap().unwrap()).unwrap()
    }

    #[test]
    fn the_higher_rank_wins_and_then_the_later_put() {
        let key = || "key".to_owned();
        let table = table_of(&[
            (7, vec![(key(), "first"), (key(), "second")]),
            (8, Vec::new()),
            (2, vec![(key(), "lower rank")]),
        ]);
        let (found, last) = (table.get(b"key").unwrap(), table.puts().last().unwrap());
        assert_eq!([(found.rank, found.value), (last.rank, last.value)], [(7, &b"second"[..]); 2]);
    }

    #[test]
    fn every_key_is_found_and_no_other() {
        for count in [0, 1, 2, 3, 1000] {
            let objects: Vec<_> = (0..count).map(|rank| (rank, vec![(format!("k{rank}"), "v")])).collect();
            let table = table_of(&objects);
            for rank in 0..2 * count + 1 {
                let found = table.get(format!("k{rank}").as_bytes()).map(|put| put.rank);
                assert_eq!(found, if rank < count { Some(rank) } else { None });
            }
            assert_eq!(table.puts().count(), count as usize);
        }
    }
}
