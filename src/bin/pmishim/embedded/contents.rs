//! Compares the files in a folder with the library that the command carries, and repairs them.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::process::Resource;

use super::access;
use crate::file::Content;
use crate::library;

/// Whether the library and all the links to it are there, unaltered.
pub fn is_intact(folder: &Path) -> bool {
    for (name, _) in library::files() {
        if !is_right(folder, name) {
            return false;
        }
    }
    true
}

/// Whether the loader would find nothing in `folder` but our library.
pub fn has_nothing_else(folder: &Path) -> bool {
    let Ok(entries) = folder.read_dir() else { return false };
    for entry in entries {
        let Ok(entry) = entry else { return false };
        let name = entry.file_name();
        let is_link = library::LINKS.iter().any(|link| name == *link);
        if !is_link && name != library::SONAME && name != "pkgconfig" && name != "pmishim" {
            return false;
        }
    }
    true
}

/// Writes whatever is absent, cut or altered.
pub fn repair(folder: &Path) -> Result<()> {
    if is_intact(folder) {
        return Ok(());
    }
    check_file_size_limit()?;
    let _lock = lock_if_possible(folder)?;
    for (name, content) in library::files() {
        if !is_right(folder, name) {
            write(folder, name, &content)?;
        }
    }
    Ok(())
}

/// Leaves alone a right file that another node has written meanwhile. On NFS, replacing it would give
/// SIGBUS to the programs that have it mapped there.
fn write(folder: &Path, name: &str, content: &Content) -> io::Result<()> {
    let path = folder.join(name);
    let draft = content.write_draft(folder)?;
    if let Err(refused) = draft.persist_noclobber(&path)
        && !is_right(folder, name)
    {
        refused.path.persist(&path)?;
    }
    Ok(())
}

/// Writing past the limit would kill this process with SIGXFSZ.
fn check_file_size_limit() -> Result<()> {
    if let Some(limit) = rustix::process::getrlimit(Resource::Fsize).current
        && limit < library::BYTES.len() as u64
    {
        bail!("the library is larger than `ulimit -f` allows");
    }
    Ok(())
}

/// Lets one of a node's ranks write for all. The lock only saves work, so a rank goes on without it if
/// the file system has no locks, or if the holder is stopped.
fn lock_if_possible(folder: &Path) -> io::Result<File> {
    const PATIENCE: Duration = Duration::from_secs(3);
    let lock = File::open(folder)?;
    let start = Instant::now();
    while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(lock)
}

fn is_right(folder: &Path, name: &str) -> bool {
    let path = folder.join(name);
    if name == library::SONAME {
        is_the_library(&path).unwrap_or(false)
    } else {
        fs::read_link(path).is_ok_and(|target| target == Path::new(library::SONAME))
    }
}

fn is_the_library(path: &Path) -> io::Result<bool> {
    const PIECE: usize = 64 << 10;
    let metadata = path.symlink_metadata()?;
    if !metadata.is_file() || metadata.len() != library::BYTES.len() as u64 {
        return Ok(false);
    }
    if access::others_can_write(&metadata) {
        return Ok(false);
    }
    let mut file = File::open(path)?;
    let mut buffer = vec![0; PIECE];
    for expected in library::BYTES.chunks(PIECE) {
        let found = &mut buffer[..expected.len()];
        file.read_exact(found)?;
        if found != expected {
            return Ok(false);
        }
    }
    Ok(true)
}
