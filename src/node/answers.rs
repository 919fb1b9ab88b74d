//! What the launcher has answered to the node's gets, so that each key is asked for once and not by every rank.
//!
//! One file has slots, by a hash of barrier and key. A slot holds the offset of an answer in a second file,
//! which is written whole before that, so a rank that dies half-way leaves nothing that is read. This is only a
//! cache: whoever finds no answer in it asks the launcher.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use super::folder::free_bytes;
use crate::model::error::Result;
use crate::model::text::stable_hash;
use crate::sys::{shared_memory, signals};

const SLOTS: usize = 16 * 1024;
/// Answers stay until finalize, in a file system that the program needs too. So they take at most this much,
/// and this share of what is free.
const MOST_BYTES: u64 = 64 << 20;
const SHARE_OF_FREE_SPACE: u64 = 32;

/// In place of an offset.
const EMPTY: u32 = 0;
const BEING_ASKED: u32 = 1;
const FIRST_OFFSET: u32 = 2;
/// How long a rank waits for a neighbour that is asking. That one may have been stopped or killed.
const PATIENCE: Duration = Duration::from_millis(50);
const NAP: Duration = Duration::from_millis(1);
/// Most answers take one read of this size.
const FIRST_READ: usize = 1400;

pub struct NodeAnswers {
    /// Not mapped, so that its space is free once it is closed.
    file: File,
    room: u32,
    /// How many of its bytes have been handed out.
    used: &'static AtomicU32,
    slots: &'static [AtomicU32],
}

impl NodeAnswers {
    pub fn open(slots: &File, file: File) -> io::Result<Self> {
        let room = MOST_BYTES.min(free_bytes(&rustix::fs::fstatvfs(&file)?) / SHARE_OF_FREE_SPACE);
        let words = shared_memory::map(slots, 1 + SLOTS)?;
        Ok(Self { file, room: room as u32, used: &words[0], slots: &words[1..] })
    }

    /// The value of `key` after `barrier`: a neighbour's answer, or else that of `ask_launcher`. Absence is not
    /// shared, since it may be a failure.
    pub fn get(
        &self,
        barrier: u32,
        key: &[u8],
        ask_launcher: impl FnOnce() -> Result<Option<Vec<u8>>>,
    ) -> Result<Option<Vec<u8>>> {
        let question = [&barrier.to_ne_bytes()[..], &(key.len() as u32).to_ne_bytes(), key].concat();
        let slot = &self.slots[(stable_hash(&question) % SLOTS as u128) as usize];
        let mut offset = slot.load(Ordering::Acquire);
        if let Some(value) = self.read(offset, &question) {
            return Ok(Some(value));
        }
        if self.used.load(Ordering::Relaxed) >= self.room {
            return ask_launcher();
        }
        if offset == BEING_ASKED
            || slot.compare_exchange(offset, BEING_ASKED, Ordering::Relaxed, Ordering::Relaxed).is_err()
        {
            // Only once, or ranks would ask for an absent key one after another.
            offset = wait_for_answer(slot);
            if let Some(value) = self.read(offset, &question) {
                return Ok(Some(value));
            }
        }
        let answer = ask_launcher();
        offset = match &answer {
            Ok(Some(value)) => self.write(&question, value).unwrap_or(EMPTY),
            _ => EMPTY,
        };
        slot.store(offset, Ordering::Release);
        answer
    }

    /// An answer is its length, the question and the value. `None` if the one at `offset` is to another question.
    fn read(&self, offset: u32, question: &[u8]) -> Option<Vec<u8>> {
        if offset < FIRST_OFFSET {
            return None;
        }
        let mut start = [0; FIRST_READ];
        let count = self.file.read_at(&mut start, offset.into()).ok()?;
        let (length, start) = start[..count].split_first_chunk()?;
        let length = u32::from_ne_bytes(*length) as usize;
        if let Some(answer) = start.get(..length) {
            return Some(answer.strip_prefix(question)?.to_vec());
        }
        let mut answer = Vec::new();
        answer.try_reserve_exact(length).ok()?;
        answer.resize(length, 0);
        self.file.read_exact_at(&mut answer, u64::from(offset) + 4).ok()?;
        Some(answer.strip_prefix(question)?.to_vec())
    }

    /// Returns its offset, or `None` if there is no room.
    fn write(&self, question: &[u8], value: &[u8]) -> Option<u32> {
        let length = u32::try_from(question.len() + value.len()).ok()?;
        if length > self.room {
            return None;
        }
        // The last one may pass the end, which tells every rank that there is no more room.
        let take_room = |used: u32| if used < self.room { Some(used + 4 + length) } else { None };
        let offset =
            FIRST_OFFSET + self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_room).ok()?;
        let answer = [&length.to_ne_bytes(), question, value].concat();
        signals::without_write_signals(|| self.file.write_all_at(&answer, offset.into())).ok()?;
        Some(offset)
    }
}

/// Sleeps and is not woken, so that it finds many answers at once. Waking it for each would cost as much as asking.
fn wait_for_answer(slot: &AtomicU32) -> u32 {
    let start = Instant::now();
    loop {
        let offset = slot.load(Ordering::Acquire);
        if offset != BEING_ASKED || start.elapsed() > PATIENCE {
            return offset;
        }
        std::thread::sleep(NAP);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_ranks() -> [NodeAnswers; 2] {
        let file = tempfile::tempfile().unwrap();
        let slots = tempfile::tempfile().unwrap();
        [file.try_clone().unwrap(), file].map(|file| NodeAnswers::open(&slots, file).unwrap())
    }

    fn get(rank: &NodeAnswers, barrier: u32, key: &[u8], launchers: Option<&[u8]>) -> Option<Vec<u8>> {
        rank.get(barrier, key, || Ok(launchers.map(Vec::from))).unwrap()
    }

    #[test]
    fn an_answer_holds_for_its_barrier_and_absence_for_nobody_else() {
        let [first, second] = two_ranks();
        for value in [&b""[..], b"short", &[7; FIRST_READ - 13], &[7; FIRST_READ - 12], &[7; 100_000]] {
            let barrier = value.len() as u32;
            assert_eq!(get(&first, barrier, b"k", None), None);
            assert_eq!(get(&second, barrier, b"k", Some(value)).unwrap(), value);
            assert_eq!(get(&first, barrier, b"k", None).unwrap(), value);
        }
    }

    #[test]
    fn keys_that_share_a_slot_get_their_own_values() {
        let [first, second] = two_ranks();
        let keys: Vec<Vec<u8>> = (0..2 * SLOTS).map(|number| number.to_string().into_bytes()).collect();
        for rank in [first, second] {
            for key in &keys {
                assert_eq!(get(&rank, 1, key, Some(key)).as_ref(), Some(key));
            }
        }
    }

    #[test]
    fn answers_stop_being_kept_when_their_room_is_used() {
        let [mut rank, _] = two_ranks();
        rank.room = 10_000;
        for barrier in 0..100 {
            assert_eq!(get(&rank, barrier, b"k", Some(&[7; 900])).unwrap(), [7; 900]);
        }
        assert!((9_000..11_000).contains(&rank.file.metadata().unwrap().len()));
    }

    #[test]
    fn a_rank_that_never_gets_its_answer_does_not_hold_up_another() {
        let [stopped, other] = two_ranks();
        let while_asking = || Ok(get(&other, 1, b"k", Some(b"value")));
        assert_eq!(stopped.get(1, b"k", while_asking).unwrap().unwrap(), b"value");
    }
}
