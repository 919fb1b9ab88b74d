//! Stands in for `src/sys/shared_memory.rs`: loom's atomics for the mapped words, and a model of the futex.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use loom::sync::atomic::Ordering;
use loom::sync::{Condvar, Mutex};

pub type Word = loom::sync::atomic::AtomicU32;

#[derive(Default)]
struct Futex {
    lock: Mutex<()>,
    sleepers: Condvar,
}

// Loom runs all ranks of a model on one thread of the system.
thread_local! {
    /// By the file's inode.
    static MAPPINGS: RefCell<HashMap<u64, &'static [Word]>> = RefCell::default();
    /// By the word's address.
    static FUTEXES: RefCell<HashMap<*const Word, &'static Futex>> = RefCell::default();
}

/// Each execution begins with this, since loom's objects last for only one.
pub fn reset() {
    MAPPINGS.take();
    FUTEXES.take();
}

pub fn map(file: &File, count: usize) -> io::Result<&'static [Word]> {
    let inode = file.metadata()?.ino();
    Ok(MAPPINGS.with_borrow_mut(|mappings| *mappings.entry(inode).or_insert_with(|| new_words(count))))
}

fn new_words(count: usize) -> &'static [Word] {
    Vec::leak((0..count).map(|_| Word::new(0)).collect())
}

fn futex_of(word: &Word) -> &'static Futex {
    FUTEXES.with_borrow_mut(|futexes| *futexes.entry(word).or_insert_with(|| Box::leak(Box::default())))
}

/// A limit of over a second never runs out, so that a lost wake-up is a deadlock. A shorter one does at once.
pub fn sleep(word: &Word, seen: u32, limit: Duration) {
    if limit < Duration::from_secs(1) {
        return std::thread::sleep(limit);
    }
    let futex = futex_of(word);
    let lock = futex.lock.lock().unwrap();
    if word.load(Ordering::Relaxed) == seen {
        drop(futex.sleepers.wait(lock));
    }
}

pub fn wake_all(word: &Word) {
    let futex = futex_of(word);
    let _lock = futex.lock.lock().unwrap();
    futex.sleepers.notify_all();
}
