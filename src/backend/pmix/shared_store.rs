//! The shared-memory store of a PMIx server up to version 4, which has one place for each rank.
//!
//! A task's later program must take the hash store instead. The server serves a job's ranks from the store of
//! the last one to connect, so from then on the node's other ranks must take the hash store too.

use std::fs::File;
use std::path::PathBuf;

use crate::launcher;
use crate::model::text::short_hash;

/// The store's folder, which the server removes. It is locked while this lives.
pub struct SharedStore {
    /// This task's own.
    pub task_file: PathBuf,
    pub has_earlier_program: bool,
    pub is_given_up: bool,
    _lock: File,
}

impl SharedStore {
    /// To be held until the rank has connected. `None` if there is no such store, or it is out of reach.
    pub fn enter() -> Option<Self> {
        let mut folders = launcher::folders_in("PMIX_DSTORE_21_BASE_PATH");
        folders.extend(launcher::folders_in("PMIX_DSTORE_ESH_BASE_PATH"));
        let folder = folders.first()?;
        let job = short_hash(launcher::variable("PMIX_NAMESPACE")?.as_bytes());
        let task_file = folder.join(format!("pmishim-{job}-task-{}", launcher::number("PMIX_RANK")?));
        let given_up_mark = folder.join(format!("pmishim-{job}-given-up"));

        let lock = File::open(folder).ok()?;
        let has_earlier_program = task_file.exists();
        if has_earlier_program && !given_up_mark.exists() {
            // Waits for the ranks that have chosen the shared store and are still connecting.
            _ = lock.lock();
            _ = File::create(&given_up_mark);
        }
        _ = lock.lock_shared();
        let is_given_up = has_earlier_program || given_up_mark.exists();
        Some(Self { task_file, has_earlier_program, is_given_up, _lock: lock })
    }
}
