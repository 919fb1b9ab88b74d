//! A record's file: some words that its keeper changes in memory, and then facts that it appends.
//!
//! The facts are [records](crate::model::record) of a name and a text. A later one replaces an earlier one.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use super::{Ending, Record, Stage};
use crate::model::ranks::RankSet;
use crate::model::status::BlockingCall;
use crate::model::{record, text};
use crate::sys::process_id::ProcessId;

/// The places of the words.
pub const STAGE: usize = 0;
pub const BARRIERS_REACHED: usize = 1;
pub const BARRIERS_PASSED: usize = 2;
pub const ENDING: usize = 3;
/// Odd while the call is being changed.
const CALL_CHANGES: usize = 4;
/// Two words: microseconds since 1970, or 0 outside a call.
const CALL_SINCE: usize = 5;
const CALL_LENGTH: usize = 7;
/// The function, a tab and the detail.
const CALL_TEXT: usize = 8;
pub const WORDS: usize = 64;
pub const FACTS_OFFSET: usize = 4 * WORDS;

const CALL_BYTES: usize = 4 * (WORDS - CALL_TEXT);
const EXITED: u32 = 1 << 8;
const KILLED: u32 = 1 << 9;
const STAGES: [Stage; 5] =
    [Stage::Silent, Stage::InInit, Stage::InitFailed, Stage::Initialized, Stage::Finalized];
const FILE_LIMIT: u64 = 1 << 20;
const MOST_NEIGHBOURS: usize = 1 << 16;

pub fn ending_word(ending: Ending) -> u32 {
    match ending {
        Ending::Exited(code) => EXITED | (code as u32 & 0xff),
        Ending::Killed(signal) => KILLED | (signal as u32 & 0xff),
    }
}

pub fn process_text(id: ProcessId) -> String {
    format!("{} {} {}", id.pid, id.start_time, id.namespace)
}

/// With `since` as `None`, the rank is in no call.
pub fn store_call(words: &[AtomicU32], function: &str, detail: &str, since: Option<SystemTime>) {
    let mut bytes = [0; CALL_BYTES];
    let mut length = 0;
    for part in [function, "\t", detail] {
        let fitting = part.len().min(CALL_BYTES - length);
        bytes[length..length + fitting].copy_from_slice(&part.as_bytes()[..fitting]);
        length += fitting;
        if fitting < part.len() {
            bytes[CALL_BYTES - 3..].copy_from_slice(b"...");
        }
    }
    let microseconds = since.map_or(0, microseconds_since_1970);

    words[CALL_CHANGES].fetch_add(1, Ordering::SeqCst);
    words[CALL_SINCE].store(microseconds as u32, Ordering::Relaxed);
    words[CALL_SINCE + 1].store((microseconds >> 32) as u32, Ordering::Relaxed);
    words[CALL_LENGTH].store(length as u32, Ordering::Relaxed);
    let (chunks, _) = bytes[..length.next_multiple_of(4)].as_chunks();
    for (word, &chunk) in words[CALL_TEXT..].iter().zip(chunks) {
        word.store(u32::from_ne_bytes(chunk), Ordering::Relaxed);
    }
    words[CALL_CHANGES].fetch_add(1, Ordering::SeqCst);
}

fn microseconds_since_1970(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}

/// `None` if the file is no record, or not yet.
pub fn read(file: &File) -> Option<Record> {
    let length = file.metadata().ok()?.len().min(FILE_LIMIT) as usize;
    let mut facts = vec![0; length.checked_sub(FACTS_OFFSET)?];
    file.read_exact_at(&mut facts, FACTS_OFFSET as u64).ok()?;
    let mut found = Record::default();
    for (name, value) in record::read(&facts).flatten() {
        apply_fact(&mut found, name, value);
    }
    if found.process.pid == 0 {
        return None;
    }

    let words = read_words(file)?;
    found.stage = *STAGES.get(words[STAGE] as usize)?;
    found.barriers_reached = words[BARRIERS_REACHED];
    found.barriers_passed = words[BARRIERS_PASSED];
    found.ending = ending_of(words[ENDING]);
    // The keeper may have been stopped in the middle of a change.
    if words[CALL_CHANGES] % 2 == 0 && read_words(file)?[CALL_CHANGES] == words[CALL_CHANGES] {
        found.call = call_of(&words);
    }
    found.is_locked = file.try_lock_shared().is_err();
    Some(found)
}

fn read_words(file: &File) -> Option<[u32; WORDS]> {
    let mut words = [[0; 4]; WORDS];
    file.read_exact_at(words.as_flattened_mut(), 0).ok()?;
    Some(words.map(u32::from_ne_bytes))
}

fn apply_fact(found: &mut Record, name: &[u8], value: &[u8]) {
    let as_text = String::from_utf8_lossy(value).into_owned();
    match name {
        b"rank" => found.rank = text::number(value).unwrap_or(0),
        b"size" => found.size = text::number(value),
        b"host" => found.host = as_text,
        b"launch" => found.launch = Some(as_text),
        b"job" => found.job = Some(value.to_vec()),
        b"backend" => found.backend = Some(as_text),
        b"neighbours" => {
            let ranks: RankSet = as_text.parse().unwrap_or_default();
            found.neighbours = ranks.iter().take(MOST_NEIGHBOURS).collect();
        }
        b"session" => found.session = text::number(value).unwrap_or(0),
        b"process" => found.process = process_of(&as_text).unwrap_or_default(),
        b"wrapper" => found.is_wrapper = true,
        b"agent" => found.agent = Some(as_text),
        b"program" => found.program = process_of(&as_text),
        b"command" => found.command = as_text,
        _ => {}
    }
}

fn process_of(text: &str) -> Option<ProcessId> {
    let mut numbers = text.split(' ');
    Some(ProcessId {
        pid: numbers.next()?.parse().ok()?,
        start_time: numbers.next()?.parse().ok()?,
        namespace: numbers.next()?.parse().ok()?,
    })
}

fn ending_of(word: u32) -> Option<Ending> {
    let number = (word & 0xff) as i32;
    match word & !0xff {
        EXITED => Some(Ending::Exited(number)),
        KILLED => Some(Ending::Killed(number)),
        _ => None,
    }
}

fn call_of(words: &[u32; WORDS]) -> Option<BlockingCall> {
    let since = u64::from(words[CALL_SINCE]) | u64::from(words[CALL_SINCE + 1]) << 32;
    if since == 0 {
        return None;
    }
    let mut bytes = Vec::new();
    for word in &words[CALL_TEXT..] {
        bytes.extend(word.to_ne_bytes());
    }
    bytes.truncate(words[CALL_LENGTH] as usize);
    let text = String::from_utf8_lossy(&bytes);
    let (function, detail) = text.split_once('\t')?;
    let age = Duration::from_micros(microseconds_since_1970(SystemTime::now()).saturating_sub(since));
    Some(BlockingCall { function: function.to_owned(), detail: detail.to_owned(), age })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_reads_back_and_a_long_one_shows_that_it_is_cut() {
        let words = [const { AtomicU32::new(0) }; WORDS];
        let stored = || call_of(&words.each_ref().map(|word| word.load(Ordering::Relaxed)));
        store_call(&words, "PMI_KVS_Get", &"k".repeat(300), Some(SystemTime::now()));
        assert!(stored().unwrap().detail.ends_with("kkk..."));
        store_call(&words, "PMI_Barrier", "#2", Some(SystemTime::now() - Duration::from_secs(60)));
        let call = stored().unwrap();
        assert_eq!((&call.function[..], &call.detail[..]), ("PMI_Barrier", "#2"));
        assert!(call.age >= Duration::from_secs(60));
        store_call(&words, "", "", None);
        assert_eq!(stored(), None);
    }
}
