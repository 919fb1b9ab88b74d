//! A private folder in a place that all users can write, such as /dev/shm.
//!
//! It is checked once, by its descriptor, and then reached only through that descriptor. So nobody can
//! put another folder in its place.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{AtFlags, Dir, Mode, OFlags, StatVfs};

use super::entries::Entries;
use crate::launcher;
use crate::sys::{process, standard_streams};

/// A place with less room than this is passed over, if there is a better one.
const ROOM_WANTED: u64 = 1 << 20;
const ABANDONED_AFTER: Duration = Duration::from_secs(6 * 3600);

pub struct Folder {
    path: PathBuf,
    /// With a shared lock, which tells [`remove_abandoned`] that the folder is in use.
    descriptor: File,
    is_new: bool,
}

/// Where the ranks of a node look for their folder, best first.
pub fn places() -> Vec<PathBuf> {
    let mut places = if process::is_privileged() { Vec::new() } else { launcher::job_folders(launcher::OWN) };
    places.extend(["/dev/shm".into(), "/tmp".into()]);
    // Last, since it may differ between ranks or be on a network. A relative one depends on the current folder.
    match launcher::variable("TMPDIR") {
        Some(place) if place.starts_with('/') && !process::is_privileged() => places.push(place.into()),
        _ => {}
    }
    places
}

/// How the names of this user's folders begin.
pub fn prefix() -> String {
    format!("pmishim-node-{}-", process::user_id())
}

pub fn free_bytes(space: &StatVfs) -> u64 {
    // A tmpfs without a limit says that it has no blocks at all.
    if space.f_blocks == 0 { u64::MAX } else { space.f_bavail.saturating_mul(space.f_frsize) }
}

impl Folder {
    /// Opens the folder `name` in the first of `places` that has it. If none has, makes it in the first
    /// that has room, and where no other user has taken the name.
    pub fn find_or_create(places: &[PathBuf], name: &str) -> io::Result<Self> {
        for place in places {
            if let Ok(folder) = Self::open(place.join(name)) {
                return Ok(folder);
            }
        }
        let mut problems = Vec::new();
        for room in [ROOM_WANTED, 1] {
            problems.clear();
            for place in places {
                match Self::create(place, name, room) {
                    Ok(folder) => return Ok(folder),
                    Err(error) => problems.push(format!("{}: {error}", place.display())),
                }
            }
        }
        Err(io::Error::other(problems.join("; ")))
    }

    pub fn open(path: PathBuf) -> io::Result<Self> {
        let descriptor = open_private(&path)?;
        _ = descriptor.try_lock_shared();
        Ok(Self { path, descriptor, is_new: false })
    }

    fn create(place: &Path, name: &str, room: u64) -> io::Result<Self> {
        if free_bytes(&rustix::fs::statvfs(place)?) < room {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let path = place.join(name);
        let mut attempts_left = 10;
        loop {
            let is_new = match rustix::fs::mkdir(&path, Mode::RWXU) {
                Ok(()) => true,
                Err(rustix::io::Errno::EXIST) => false,
                Err(error) => return Err(error.into()),
            };
            match Self::open(path.clone()) {
                Ok(folder) if is_new => {
                    remove_abandoned(place);
                    return Ok(Self { is_new, ..folder });
                }
                // Removed meanwhile as unused. Going on to another place would split the node's ranks.
                Err(error) if error.kind() == io::ErrorKind::NotFound && attempts_left > 0 => {
                    attempts_left -= 1
                }
                outcome => return outcome,
            }
        }
    }

    /// Whether this process has just made it.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// Makes sure of the shared lock. Fails while another process is removing the folder.
    pub fn hold(&self) -> io::Result<()> {
        match self.descriptor.try_lock_shared() {
            Err(TryLockError::WouldBlock) => Err(io::ErrorKind::WouldBlock.into()),
            _ => Ok(()),
        }
    }

    /// Gives up this process's hold, and removes the folder if that was the last.
    pub fn remove_if_unused(&self) {
        _ = self.descriptor.unlock();
        // Once it is gone, its path may be that of a new folder.
        let exists = self.descriptor.metadata().is_ok_and(|status| status.nlink() > 0);
        if exists && self.descriptor.try_lock().is_ok() {
            self.remove("");
            _ = self.descriptor.unlock();
        }
    }

    pub fn file_names(&self) -> Vec<String> {
        let _streams = standard_streams::reserve();
        let mut names = Vec::new();
        if let Ok(entries) = Dir::read_from(&self.descriptor) {
            for entry in entries.flatten() {
                names.push(entry.file_name().to_string_lossy().into_owned());
            }
        }
        names
    }

    /// Returns whether it was this call that removed it.
    pub fn remove_file(&self, name: &str) -> bool {
        rustix::fs::unlinkat(&self.descriptor, name, AtFlags::empty()).is_ok()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn entries(&self) -> Entries<'_> {
        Entries(&self.descriptor)
    }

    /// Opens the file `name` for reading and writing, and creates it if need be.
    pub fn create_file(&self, name: &str) -> io::Result<File> {
        self.open_with(name, OFlags::RDWR | OFlags::CREATE)
    }

    /// Fails if the file exists.
    pub fn create_new_file(&self, name: &str) -> io::Result<File> {
        self.open_with(name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)
    }

    pub fn read_file(&self, name: &str) -> io::Result<File> {
        self.open_with(name, OFlags::RDONLY)
    }

    fn open_with(&self, name: &str, flags: OFlags) -> io::Result<File> {
        let _streams = standard_streams::reserve();
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        Ok(rustix::fs::openat(&self.descriptor, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    pub fn has(&self, name: &str) -> bool {
        rustix::fs::statat(&self.descriptor, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.descriptor, from, &self.descriptor, to)?)
    }

    /// Removes its files, the one called `last` at the end, and then itself unless it has got a new file.
    pub fn remove(&self, last: &str) {
        if let Ok(entries) = Dir::read_from(&self.descriptor) {
            for entry in entries.flatten() {
                if entry.file_name().to_bytes() != last.as_bytes() {
                    _ = rustix::fs::unlinkat(&self.descriptor, entry.file_name(), AtFlags::empty());
                }
            }
        }
        _ = rustix::fs::unlinkat(&self.descriptor, last, AtFlags::empty());
        _ = rustix::fs::rmdir(&self.path);
    }
}

/// Opens `path` if it is a folder, not a link to one, that only this user can enter.
pub fn open_private(path: &Path) -> io::Result<File> {
    let _streams = standard_streams::reserve();
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let status = folder.metadata()?;
    if status.uid() != process::user_id() || status.mode() & 0o077 != 0 {
        return Err(io::Error::other("the name is taken by a folder that is not this user's alone"));
    }
    Ok(folder)
}

/// Removes the folders that this user's killed jobs left in `place`.
fn remove_abandoned(place: &Path) {
    let Ok(entries) = place.read_dir() else { return };
    let prefix = prefix();
    for entry in entries.flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) && is_abandoned(&entry.path())
        {
            _ = std::fs::remove_dir_all(entry.path());
        }
    }
}

fn is_abandoned(path: &Path) -> bool {
    let Ok(folder) = open_private(path) else { return false };
    let Ok(modified) = folder.metadata().and_then(|status| status.modified()) else { return false };
    modified.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) && folder.try_lock().is_ok()
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn a_planted_link_is_passed_over_and_every_rank_finds_the_same_folder() {
        let parents = [tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap()];
        let places = [parents[0].path().to_owned(), parents[1].path().to_owned()];
        std::os::unix::fs::symlink(&places[0], places[0].join("job")).unwrap();
        let first = Folder::find_or_create(&places, "job").unwrap();
        assert_eq!(first.path(), places[1].join("job"));
        std::fs::remove_file(places[0].join("job")).unwrap();
        assert_eq!(Folder::find_or_create(&places, "job").unwrap().path(), first.path());
    }

    #[test]
    fn a_folder_that_is_put_in_its_place_gets_no_file() {
        let parent = tempfile::tempdir().unwrap();
        let folder = Folder::find_or_create(&[parent.path().to_owned()], "job").unwrap();
        std::fs::rename(folder.path(), parent.path().join("moved")).unwrap();
        std::fs::create_dir(folder.path()).unwrap();
        folder.create_file("file").unwrap();
        assert!(parent.path().join("moved/file").exists() && !folder.path().join("file").exists());
    }

    #[test]
    fn only_old_unused_folders_are_removed() {
        let parent = tempfile::tempdir().unwrap();
        let [abandoned, busy, young] =
            ["a", "b", "c"].map(|name| Folder::create(parent.path(), &(prefix() + name), 1).unwrap());
        for old in [&abandoned, &busy] {
            File::open(old.path()).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        let paths = [&abandoned, &busy, &young].map(|folder| folder.path().to_owned());
        drop((abandoned, young));
        remove_abandoned(parent.path());
        assert_eq!(paths.map(|path| path.exists()), [false, true, true]);
    }
}
