//! Named entries in a private folder, each of which appears whole or not at all.
//!
//! It takes no lock and maps no file, so it also works on NFS.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;

use rustix::fs::{AtFlags, Dir, Mode, OFlags};
use rustix::io::Errno;

use crate::model::text::short_hash;
use crate::sys::{process, signals, standard_streams};

/// The open folder. An entry's name is a plain file name that does not begin with a dot.
pub struct Entries<'a>(pub &'a File);

impl Entries<'_> {
    /// Replaces the entry if it exists.
    pub fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let draft = self.write_draft(name, content)?;
        let renamed = rustix::fs::renameat(self.0, &draft, self.0, name);
        if renamed.is_err() {
            _ = self.remove(&draft);
        }
        Ok(renamed?)
    }

    /// Returns false if the entry exists. Of several processes that try at once, exactly one succeeds.
    pub fn create(&self, name: &str, content: &[u8]) -> io::Result<bool> {
        let draft = self.write_draft(name, content)?;
        let outcome = match rustix::fs::linkat(self.0, &draft, self.0, name, AtFlags::empty()) {
            Ok(()) => Ok(true),
            // NFS reports this also when it has repeated a request that succeeded: see link(2).
            Err(Errno::EXIST) => self.has_second_name(&draft),
            Err(error) => Err(error.into()),
        };
        _ = self.remove(&draft);
        outcome
    }

    pub fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let mut content = Vec::new();
        match self.open(name, OFlags::RDONLY).and_then(|mut file| file.read_to_end(&mut content)) {
            Ok(_) => Ok(Some(content)),
            Err(error) if is_gone(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn has(&self, name: &str) -> io::Result<bool> {
        // Unlike stat, open makes an NFS client ask its server.
        match self.open(name, OFlags::RDONLY) {
            Ok(_) => Ok(true),
            Err(error) if is_gone(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Returns whether it was there.
    pub fn remove(&self, name: &str) -> io::Result<bool> {
        match rustix::fs::unlinkat(self.0, name, AtFlags::empty()) {
            Ok(()) => Ok(true),
            Err(Errno::NOENT | Errno::STALE) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// The names, sorted.
    pub fn list(&self) -> io::Result<Vec<String>> {
        let _streams = standard_streams::reserve();
        let mut names = Vec::new();
        for entry in Dir::read_from(self.0)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if !name.starts_with('.') {
                names.push(name);
            }
        }
        names.sort_unstable();
        Ok(names)
    }

    /// Returns the draft's name, which no other thread on any host uses meanwhile.
    fn write_draft(&self, name: &str, content: &[u8]) -> io::Result<String> {
        let thread = rustix::thread::gettid().as_raw_nonzero();
        let now = std::time::SystemTime::now();
        let writer = format!("{} {thread} {now:?} {name}", process::hostname());
        let draft = format!(".draft-{}", short_hash(writer.as_bytes()));
        let mut file = self.open(&draft, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        // NFS reports a full disk only when the data is sent, and close's status is lost.
        let written =
            signals::without_write_signals(|| file.write_all(content).and_then(|()| file.sync_data()));
        drop(file);
        if let Err(error) = written {
            _ = self.remove(&draft);
            return Err(error);
        }
        Ok(draft)
    }

    fn has_second_name(&self, name: &str) -> io::Result<bool> {
        Ok(self.open(name, OFlags::RDONLY)?.metadata()?.nlink() == 2)
    }

    fn open(&self, name: &str, flags: OFlags) -> io::Result<File> {
        let _streams = standard_streams::reserve();
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        Ok(rustix::fs::openat(self.0, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }
}

/// On NFS, what another host has removed may be stale rather than absent.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle)
}
