//! Which of the node's ranks are in a session, and in which one. The last to leave removes the folder.
//!
//! A rank may run several PMI programs one after another, and one rank may begin its second while another is
//! still in its first. So each rank counts its inits and finalizes in a word of the file `members`: the word
//! is odd during a session. The folder goes only when all ranks have left the same session.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use super::file_lock::FileLock;
use super::folder::Folder;
use crate::sys::{shared_memory, signals};

pub const FILE: &str = "members";
const WORD: usize = size_of::<u32>();

pub struct Membership {
    file: File,
    /// This rank's place among the node's `count` ranks.
    index: usize,
    count: usize,
    /// How many sessions this rank had before.
    pub earlier_sessions: u32,
}

impl Membership {
    pub fn join(places: &[PathBuf], name: &str, index: usize, count: usize) -> io::Result<(Folder, Self)> {
        const ATTEMPTS: u32 = 100;
        let mut attempt = 1;
        loop {
            match Self::try_to_join(places, name, index, count) {
                // The last rank of an earlier session has just removed the folder.
                Err(error) if error.kind() == io::ErrorKind::NotFound && attempt < ATTEMPTS => attempt += 1,
                outcome => return outcome,
            }
        }
    }

    fn try_to_join(places: &[PathBuf], name: &str, index: usize, count: usize) -> io::Result<(Folder, Self)> {
        let folder = Folder::find_or_create(places, name)?;
        let mut membership = Self { file: folder.create_file(FILE)?, index, count, earlier_sessions: 0 };
        let lock = FileLock::take(&membership.file)?;
        if membership.is_removed() {
            return Err(io::ErrorKind::NotFound.into());
        }
        shared_memory::allocate(&membership.file, count * WORD)?;
        // A program that exited without finalize has left its word odd.
        let earlier_sessions = membership.read_words()?[index].div_ceil(2);
        membership.write_word(2 * earlier_sessions + 1)?;
        drop(lock);
        membership.earlier_sessions = earlier_sessions;
        Ok((folder, membership))
    }

    /// After a barrier, a rank that has not joined never will: it does not use pmishim.
    pub fn leave(&self, folder: &Folder, has_passed_a_barrier: bool) -> io::Result<()> {
        let _lock = FileLock::take(&self.file)?;
        let own_word = 2 * self.earlier_sessions + 2;
        self.write_word(own_word)?;
        let is_done = |&word: &u32| word == own_word || (word == 0 && has_passed_a_barrier);
        if !self.is_removed() && self.read_words()?.iter().all(is_done) {
            folder.remove(FILE);
        }
        Ok(())
    }

    /// Whether each of the node's ranks has ever joined.
    pub fn have_joined(&self) -> Vec<bool> {
        self.read_words().unwrap_or_default().iter().map(|&word| word != 0).collect()
    }

    pub fn have_all_finalized(&self) -> bool {
        let finalized = 2 * self.earlier_sessions + 2;
        self.is_removed() || self.read_words().is_ok_and(|words| words.iter().all(|&word| word >= finalized))
    }

    fn is_removed(&self) -> bool {
        !self.file.metadata().is_ok_and(|status| status.nlink() > 0)
    }

    fn read_words(&self) -> io::Result<Vec<u32>> {
        let mut words = vec![[0; WORD]; self.count];
        self.file.read_exact_at(words.as_flattened_mut(), 0)?;
        Ok(words.into_iter().map(u32::from_ne_bytes).collect())
    }

    fn write_word(&self, word: u32) -> io::Result<()> {
        let offset = (self.index * WORD) as u64;
        signals::without_write_signals(|| self.file.write_all_at(&word.to_ne_bytes(), offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_folder_stays_until_all_ranks_have_left_the_same_session() {
        let parent = tempfile::tempdir().unwrap();
        let join = |index| Membership::join(&[parent.path().to_owned()], "job", index, 2).unwrap();
        let leave = |(folder, member): (Folder, Membership)| member.leave(&folder, false).unwrap();
        leave(join(0));
        let ahead = join(0);
        let behind = join(1);
        assert_eq!((ahead.1.earlier_sessions, behind.1.earlier_sessions), (1, 0));
        assert!(!behind.1.have_all_finalized());
        behind.1.leave(&behind.0, false).unwrap();
        assert!(behind.1.have_all_finalized() && !ahead.1.have_all_finalized());
        leave(ahead);
        let last = join(1);
        assert_eq!(last.1.earlier_sessions, 1);
        leave(last);
        assert!(!parent.path().join("job").exists());
    }
}
