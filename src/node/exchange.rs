//! The objects of a job that has only this node, in one file that grows with each barrier.
//!
//! A rank writes its object and says where it is, and only then arrives at the [barrier](super::barrier). So
//! one that dies half-way never arrives, and nothing that it wrote is read.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use crate::sys::shared_memory::{self, Word};
use crate::sys::signals;

/// In place of a length.
const ELSEWHERE: u32 = u32::MAX;

/// An object's offset and length, for even and for odd barriers. No rank can be two barriers ahead of another.
type Places = [[Word; 2]; 2];

pub struct NodeExchange {
    objects: File,
    /// How much of the file has been handed out.
    end: &'static Word,
    /// One for each rank.
    places: &'static [Places],
    /// For each barrier that has been passed, the objects that are not empty.
    passed: Mutex<BTreeMap<u32, Vec<Object>>>,
}

#[derive(Clone, Copy)]
pub struct Object {
    pub rank: u32,
    offset: u32,
    length: u32,
}

impl Object {
    /// `None` if the rank could not write it.
    pub fn length(&self) -> Option<usize> {
        if self.length == ELSEWHERE { None } else { Some(self.length as usize) }
    }
}

impl NodeExchange {
    pub fn open(places: &File, objects: File, size: u32) -> io::Result<Self> {
        let words = shared_memory::map(places, 1 + 4 * size as usize)?;
        let (pairs, _) = words[1..].as_chunks();
        Ok(Self { objects, end: &words[0], places: pairs.as_chunks().0, passed: Mutex::default() })
    }

    /// Returns false if there is no room. The caller must then send the object in another way.
    pub fn leave_object(&self, barrier: u32, rank: u32, object: &[u8]) -> bool {
        let written_at = self.append(object);
        let [offset, length] = &self.places[rank as usize][barrier as usize % 2];
        offset.store(written_at.unwrap_or(0), Ordering::Relaxed);
        length.store(if written_at.is_some() { object.len() as u32 } else { ELSEWHERE }, Ordering::Relaxed);
        written_at.is_some()
    }

    fn append(&self, object: &[u8]) -> Option<u32> {
        if object.is_empty() {
            return Some(0);
        }
        let length = u32::try_from(object.len()).ok()?;
        let take_room = |end: u32| end.checked_add(length).filter(|&end| end < ELSEWHERE);
        let offset = self.end.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_room).ok()?;
        signals::without_write_signals(|| self.objects.write_all_at(object, offset.into())).ok()?;
        Some(offset)
    }

    /// To be called once all have arrived at `barrier`. Returns whether all its objects are here.
    pub fn note_passed(&self, barrier: u32) -> bool {
        let mut objects = Vec::new();
        for (rank, places) in self.places.iter().enumerate() {
            let [offset, length] =
                places[barrier as usize % 2].each_ref().map(|word| word.load(Ordering::Relaxed));
            if length > 0 {
                objects.push(Object { rank: rank as u32, offset, length });
            }
        }
        let are_all_here = objects.iter().all(|object| object.length != ELSEWHERE);
        self.passed.lock().insert(barrier, objects);
        are_all_here
    }

    /// `None` if `barrier` was not passed here.
    pub fn objects_of(&self, barrier: u32) -> Option<Vec<Object>> {
        self.passed.lock().get(&barrier).cloned()
    }

    /// `None` if the rank could not write it.
    pub fn read(&self, object: &Object) -> io::Result<Option<Vec<u8>>> {
        let Some(length) = object.length() else { return Ok(None) };
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(length)?;
        bytes.resize(length, 0);
        self.objects.read_exact_at(&mut bytes, object.offset.into())?;
        Ok(Some(bytes))
    }
}
