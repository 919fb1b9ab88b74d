//! A barrier among the ranks of one node, in shared memory, at which each can leave a small object for the
//! node's batch. `tests/model_check` tries it in every order.

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::model::error::{Error, Result};
use crate::model::record;
use crate::sys::shared_memory::{self, Word};

/// Set in the count of arrivals once the ranks are known not to share it, as in a container for each.
const ABANDONED: u32 = 1 << 31;
const SLOT_WORDS: usize = 256;
const SLOT_BYTES: usize = 4 * (SLOT_WORDS - 1);

/// The length of a rank's object, and the object if it fits.
type Slot = [Word; SLOT_WORDS];

pub struct NodeBarrier {
    /// Counts on through all barriers.
    arrivals: &'static Word,
    /// The last barrier whose batch has been sent.
    batches_sent: &'static Word,
    /// One for each of `ranks`.
    slots: &'static [Slot],
    ranks: Vec<u32>,
    /// This rank's place in `ranks`.
    index: usize,
}

impl NodeBarrier {
    pub fn open(file: &File, ranks: &[u32], index: usize) -> io::Result<Self> {
        let words = shared_memory::map(file, 2 + ranks.len() * SLOT_WORDS)?;
        let (slots, _) = words[2..].as_chunks();
        Ok(Self { arrivals: &words[0], batches_sent: &words[1], slots, ranks: ranks.to_vec(), index })
    }

    pub fn is_shared(&self) -> bool {
        self.arrivals.load(Ordering::SeqCst) < ABANDONED
    }

    pub fn ranks(&self) -> &[u32] {
        &self.ranks
    }

    /// Leaves `object` for the batch, and says whether it fitted. Arriving publishes it.
    pub fn fill_slot(&self, object: &[u8]) -> bool {
        let [length, words @ ..] = &self.slots[self.index];
        length.store(object.len() as u32, Ordering::Relaxed);
        if object.len() > SLOT_BYTES {
            return false;
        }
        for (word, chunk) in words.iter().zip(object.chunks(4)) {
            let mut bytes = [0; 4];
            bytes[..chunk.len()].copy_from_slice(chunk);
            word.store(u32::from_ne_bytes(bytes), Ordering::Relaxed);
        }
        true
    }

    /// Counts this rank in at barrier `number`. Returns whether it is the very first to arrive at any.
    pub fn arrive(&self, number: u32) -> Result<bool> {
        let all = self.arrivals_after(number);
        if all >= ABANDONED {
            return Err(Error::failed("this node's ranks pass the limit of 2^31 barrier calls"));
        }
        let arrived = self.arrivals.fetch_add(1, Ordering::SeqCst) + 1;
        if arrived == all {
            shared_memory::wake_all(self.arrivals);
        }
        Ok(arrived == 1)
    }

    /// Whether every rank has reached barrier `number`, or the barrier is abandoned, within `limit`.
    pub fn wait_for_all(&self, number: u32, limit: Duration) -> bool {
        wait_until(self.arrivals, self.arrivals_after(number), limit)
    }

    /// Releases all who wait here, now and later, unless all have reached barrier `number` after all. In one
    /// step, so that no rank takes the barrier for passed while another takes it for abandoned.
    pub fn abandon(&self, number: u32) -> bool {
        let all = self.arrivals_after(number);
        let mark = |arrived: u32| if arrived < all { Some(arrived | ABANDONED) } else { None };
        let is_abandoned = self.arrivals.fetch_update(Ordering::SeqCst, Ordering::SeqCst, mark).is_ok();
        shared_memory::wake_all(self.arrivals);
        is_abandoned
    }

    /// A record for each rank that left an object: its rank, and the object unless that was too large.
    /// Whole once all have arrived, and until one of them begins the next barrier.
    pub fn batch(&self) -> Result<Vec<u8>> {
        let mut batch = Vec::new();
        for (rank, [length, words @ ..]) in self.ranks.iter().zip(self.slots) {
            let length = length.load(Ordering::Relaxed) as usize;
            if length == 0 {
                continue;
            }
            let mut object = Vec::new();
            if length <= SLOT_BYTES {
                for word in &words[..length.div_ceil(4)] {
                    object.extend(word.load(Ordering::Relaxed).to_ne_bytes());
                }
                object.truncate(length);
            }
            record::append(&mut batch, &rank.to_le_bytes(), &object)?;
        }
        Ok(batch)
    }

    pub fn announce_batch_sent(&self, number: u32) {
        self.batches_sent.store(number, Ordering::SeqCst);
        shared_memory::wake_all(self.batches_sent);
    }

    /// Whether the batch of barrier `number` has been sent within `limit`.
    pub fn wait_for_batch_sent(&self, number: u32, limit: Duration) -> bool {
        wait_until(self.batches_sent, number, limit)
    }

    fn arrivals_after(&self, number: u32) -> u32 {
        number.saturating_mul(self.ranks.len() as u32)
    }
}

fn wait_until(count: &Word, goal: u32, limit: Duration) -> bool {
    let start = Instant::now();
    loop {
        let seen = count.load(Ordering::SeqCst);
        if seen >= goal {
            return true;
        }
        let Some(time_left) = limit.checked_sub(start.elapsed()) else { return false };
        shared_memory::sleep(count, seen, time_left);
    }
}
