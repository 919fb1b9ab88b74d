//! Work that the first rank to need it does for its whole node, leaving the result in a file.

use std::fs::{File, Permissions, TryLockError};
use std::io::{self, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use super::backoff::Backoff;
use super::folder::Folder;
use crate::sys::signals;

/// How long a rank waits for one that shows no progress, as in a debugger.
const PATIENCE: Duration = Duration::from_secs(3);
const BUFFER_SIZE: usize = 8192;

pub enum Work<'a> {
    Done(BufReader<File>),
    /// It falls to this rank, while the others wait.
    Mine(Draft<'a>),
    /// Sharing does not work here, so the caller must do the work for itself.
    Unshared,
}

pub struct Draft<'a> {
    folder: &'a Folder,
    name: String,
    /// Locked.
    file: File,
    buffer: Vec<u8>,
    written: io::Result<()>,
}

/// Finds the result called `name`, or waits for it, or takes the work on.
pub fn find_or_claim<'a>(folder: &'a Folder, name: &str) -> Work<'a> {
    let Ok(draft) = folder.create_file(&draft_name(name)) else { return Work::Unshared };
    let backoff = Backoff::start();
    let mut length = 0;
    let mut last_progress = Instant::now();
    while !folder.has(name) && last_progress.elapsed() < PATIENCE {
        match draft.try_lock() {
            Ok(()) if folder.has(name) => break,
            // It has been finished and removed, and other ranks may have it mapped.
            Ok(()) if draft.metadata().is_ok_and(|status| status.permissions().readonly()) => break,
            Ok(()) => {
                // An earlier rank may have died halfway.
                let written = draft.set_len(0);
                return Work::Mine(Draft {
                    folder,
                    name: name.to_owned(),
                    file: draft,
                    buffer: Vec::new(),
                    written,
                });
            }
            Err(TryLockError::WouldBlock) => backoff.sleep(),
            Err(TryLockError::Error(_)) => break,
        }
        let new_length = draft.metadata().map_or(0, |status| status.len());
        if new_length != length {
            length = new_length;
            last_progress = Instant::now();
        }
    }
    match folder.read_file(name) {
        Ok(file) => Work::Done(BufReader::new(file)),
        Err(_) => Work::Unshared,
    }
}

/// No rank may still be looking for it.
pub fn remove(folder: &Folder, name: &str) {
    folder.remove_file(name);
    folder.remove_file(&draft_name(name));
}

fn draft_name(name: &str) -> String {
    format!("{name}.draft")
}

impl Draft<'_> {
    /// A failure shows in [`finish`](Self::finish).
    pub fn write(&mut self, bytes: &[u8]) {
        self.buffer.extend(bytes);
        if self.buffer.len() >= BUFFER_SIZE {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if self.written.is_ok() {
            self.written = signals::without_write_signals(|| self.file.write_all(&self.buffer));
        }
        self.buffer.clear();
    }

    /// Hands the result to the node, and opens it. `None` if it could not be written.
    pub fn finish(mut self) -> Option<BufReader<File>> {
        self.flush();
        let renamed = self
            .written
            .and_then(|()| self.file.set_permissions(Permissions::from_mode(0o400)))
            .and_then(|()| self.folder.rename(&draft_name(&self.name), &self.name));
        if let Err(error) = renamed {
            log::info!("cannot share {} with this node's ranks: {error}", self.name);
            // Leaves the room to others.
            _ = self.file.set_len(0);
            return None;
        }
        self.folder.read_file(&self.name).ok().map(BufReader::new)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn work_is_done_once_and_taken_over_from_a_rank_that_gives_up() {
        let parent = tempfile::tempdir().unwrap();
        let folder = Folder::find_or_create(&[parent.path().to_owned()], "job").unwrap();
        let Work::Mine(mut abandoned) = find_or_claim(&folder, "work") else { panic!("not claimed") };
        abandoned.write(&[0; BUFFER_SIZE]);
        drop(abandoned);
        let Work::Mine(mut draft) = find_or_claim(&folder, "work") else { panic!("not taken over") };
        draft.write(b"result");
        assert!(draft.finish().is_some());
        let Work::Done(mut file) = find_or_claim(&folder, "work") else { panic!("not found") };
        let mut result = String::new();
        file.read_to_string(&mut result).unwrap();
        assert_eq!(result, "result");
    }
}
