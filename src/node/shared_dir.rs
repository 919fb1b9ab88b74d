//! `PMISHIM_SHARED_DIR`: a folder that all nodes see, with a place for each job and one for all of a user's.
//!
//! ```text
//! DIR/pmishim-UID/user/ENTRY
//! DIR/pmishim-UID/job-HASH/ENTRY
//! ```
//!
//! Every operation opens these folders anew. That makes an NFS client check them with its server, and so
//! drop what it has cached about their entries ("close-to-open" in nfs(5)).

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::backoff::Backoff;
use super::entries::{Entries, is_gone};
use super::folder::open_private;
use crate::launcher;
use crate::model::error::{Error, Result};
use crate::model::job::Job;
use crate::model::text::{printable, short_hash};
use crate::sys::{process, standard_streams};

pub const VARIABLE: &str = "PMISHIM_SHARED_DIR";
const USER_PLACE: &str = "user";
const JOB_PREFIX: &str = "job-";
const DAY: Duration = Duration::from_secs(24 * 3600);
/// How long a job's place, and an entry in the user's, may stay unchanged before it counts as left behind.
const JOB_ABANDONED_AFTER: Duration = DAY.saturating_mul(7);
const ENTRY_ABANDONED_AFTER: Duration = DAY.saturating_mul(30);

/// The two places of a running job. Nothing is touched before the first use.
pub struct SharedDir {
    pub job: Place,
    pub user: Place,
    /// One rank of a job is enough to clear up after killed ones.
    removes_abandoned: bool,
}

impl SharedDir {
    /// `root` is the setting's value.
    pub fn new(root: &Path, job: &Job) -> Self {
        let job_place = format!("{JOB_PREFIX}{}", short_hash(&identity(job)));
        Self {
            job: Place::new(root, job_place),
            user: Place::new(root, USER_PLACE.to_owned()),
            removes_abandoned: job.rank == 0,
        }
    }

    /// Removes the job's place if it is empty. Each process removes its own entries before.
    pub fn leave(&self) {
        if self.job.has_written() {
            _ = std::fs::remove_dir(self.job.path());
        }
        if self.removes_abandoned && (self.job.has_written() || self.user.has_written()) {
            self.remove_abandoned();
        }
    }

    fn remove_abandoned(&self) {
        for place in job_places(&self.job.root).unwrap_or_default() {
            if is_older(&place.path(), JOB_ABANDONED_AFTER) {
                _ = std::fs::remove_dir_all(place.path());
            }
        }
        for name in self.user.list().unwrap_or_default() {
            if is_older(&self.user.path().join(&name), ENTRY_ABANDONED_AFTER) {
                _ = self.user.remove(&name);
            }
        }
    }
}

/// The places of all of this user's jobs, those of killed ones included.
pub fn job_places(root: &Path) -> Result<Vec<Place>> {
    let names = match open_private(&users_folder(root)).and_then(|folder| Entries(&folder).list()) {
        Ok(names) => names,
        Err(error) if is_gone(&error) => Vec::new(),
        Err(error) => return Err(failure(root, &error)),
    };
    let mut places = Vec::new();
    for name in names {
        if name.starts_with(JOB_PREFIX) {
            places.push(Place::new(root, name));
        }
    }
    Ok(places)
}

/// For waiting on an entry. Each look is a request to a file server that others need too.
pub fn backoff() -> Backoff {
    Backoff::with_longest_nap(Duration::from_millis(250))
}

/// A folder of [`Entries`], which is made by the first write.
pub struct Place {
    root: PathBuf,
    name: String,
    has_users_folder: AtomicBool,
    has_written: AtomicBool,
}

impl Place {
    fn new(root: &Path, name: String) -> Self {
        Self { root: root.to_owned(), name, has_users_folder: false.into(), has_written: false.into() }
    }

    /// The same on every node, and different for each job.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn path(&self) -> PathBuf {
        users_folder(&self.root).join(&self.name)
    }

    /// Fails if the setting names no folder that this user can use.
    pub fn check(&self) -> Result<()> {
        self.open_to_read()?;
        Ok(())
    }

    /// Replaces the entry if it exists.
    pub fn write(&self, name: &str, content: &[u8]) -> Result<()> {
        self.change(|entries| entries.write(name, content))
    }

    /// Returns false if the entry exists.
    pub fn create(&self, name: &str, content: &[u8]) -> Result<bool> {
        self.change(|entries| entries.create(name, content))
    }

    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(folder) = self.open_to_read()? else { return Ok(None) };
        Entries(&folder).read(name).map_err(|error| failure(&self.root, &error))
    }

    pub fn has(&self, name: &str) -> Result<bool> {
        let Some(folder) = self.open_to_read()? else { return Ok(false) };
        Entries(&folder).has(name).map_err(|error| failure(&self.root, &error))
    }

    /// The entries' names, sorted.
    pub fn list(&self) -> Result<Vec<String>> {
        let Some(folder) = self.open_to_read()? else { return Ok(Vec::new()) };
        match Entries(&folder).list() {
            Err(error) if is_gone(&error) => Ok(Vec::new()),
            names => names.map_err(|error| failure(&self.root, &error)),
        }
    }

    /// Returns whether it was there.
    pub fn remove(&self, name: &str) -> Result<bool> {
        let Some(folder) = self.open_to_read()? else { return Ok(false) };
        Entries(&folder).remove(name).map_err(|error| failure(&self.root, &error))
    }

    fn has_written(&self) -> bool {
        self.has_written.load(Ordering::Relaxed)
    }

    fn change<T>(&self, operation: impl Fn(Entries<'_>) -> io::Result<T>) -> Result<T> {
        const ATTEMPTS: u32 = 100;
        self.has_written.store(true, Ordering::Relaxed);
        let mut attempt = 1;
        loop {
            let parent = self.open_users_folder()?;
            match self.open_or_make(&parent).and_then(|folder| operation(Entries(&folder))) {
                // A rank that was leaving has just removed the empty place.
                Err(error) if is_gone(&error) && attempt < ATTEMPTS => attempt += 1,
                outcome => return outcome.map_err(|error| failure(&self.root, &error)),
            }
        }
    }

    fn open_or_make(&self, parent: &File) -> io::Result<File> {
        match self.open_in(parent) {
            Err(error) if is_gone(&error) => {}
            outcome => return outcome,
        }
        match rustix::fs::mkdirat(parent, &self.name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => self.open_in(parent),
            Err(error) => Err(error.into()),
        }
    }

    /// `None` if the place has not been made.
    fn open_to_read(&self) -> Result<Option<File>> {
        match self.open_in(&self.open_users_folder()?) {
            Ok(folder) => Ok(Some(folder)),
            Err(error) if is_gone(&error) => Ok(None),
            Err(error) => Err(failure(&self.root, &error)),
        }
    }

    fn open_in(&self, parent: &File) -> io::Result<File> {
        let _streams = standard_streams::reserve();
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(parent, &self.name, flags, Mode::empty())?.into())
    }

    /// A reader makes it too, or an NFS client would remember that it is absent. The root is never made: a
    /// mistyped one would give each node a folder of its own, and the ranks would wait for ever.
    fn open_users_folder(&self) -> Result<File> {
        let path = users_folder(&self.root);
        if !self.has_users_folder.load(Ordering::Relaxed) {
            match rustix::fs::mkdir(&path, Mode::RWXU) {
                Ok(()) | Err(Errno::EXIST) => self.has_users_folder.store(true, Ordering::Relaxed),
                Err(error) => return Err(failure(&self.root, &error.into())),
            }
        }
        open_private(&path).map_err(|error| failure(&self.root, &error))
    }
}

fn users_folder(root: &Path) -> PathBuf {
    root.join(format!("pmishim-{}", process::user_id()))
}

fn failure(root: &Path, error: &io::Error) -> Error {
    let path = printable(&users_folder(root).to_string_lossy());
    Error::failed(format!("cannot use {path}, in {VARIABLE}: {error}"))
}

fn is_older(path: &Path, limit: Duration) -> bool {
    let Ok(modified) = path.symlink_metadata().and_then(|status| status.modified()) else { return false };
    modified.elapsed().is_ok_and(|age| age > limit)
}

/// The job's name, and what tells it from other jobs of that name.
fn identity(job: &Job) -> Vec<u8> {
    let mut identity = launcher::job_identity(launcher::OWN, &job.name);
    if job.size == 1 {
        identity.extend(process::hostname().as_bytes());
    }
    identity
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::time::SystemTime;

    use super::*;

    fn join(root: &Path, job: &str, rank: i64) -> SharedDir {
        SharedDir::new(root, &Job::new(job.into(), rank, 2).unwrap())
    }

    #[test]
    fn ranks_share_the_jobs_place_and_jobs_share_the_users() {
        let root = tempfile::tempdir().unwrap();
        let [first, second, other] =
            [("a", 0), ("a", 1), ("b", 0)].map(|(job, rank)| join(root.path(), job, rank));
        assert!(first.job.create("entry", b"one").unwrap());
        assert!(!second.job.create("entry", b"two").unwrap());
        assert_eq!(second.job.read("entry").unwrap().unwrap(), b"one");
        second.job.write("entry", b"three").unwrap();
        assert_eq!(first.job.read("entry").unwrap().unwrap(), b"three");
        assert_eq!(other.job.read("entry").unwrap(), None);
        first.user.write("name", b"port").unwrap();
        assert_eq!(other.user.list().unwrap(), ["name"]);

        first.leave();
        assert_eq!(job_places(root.path()).unwrap()[0].list().unwrap(), ["entry"]);
        assert!(second.job.remove("entry").unwrap() && !second.job.remove("entry").unwrap());
        second.leave();
        assert!(job_places(root.path()).unwrap().is_empty());
    }

    #[test]
    fn a_root_that_is_absent_and_a_folder_that_others_can_enter_are_refused() {
        let root = tempfile::tempdir().unwrap();
        let error = join(&root.path().join("absent"), "a", 0).job.check().unwrap_err();
        assert!(error.message.contains("PMISHIM_SHARED_DIR: No such file"), "{error}");
        std::fs::create_dir(users_folder(root.path())).unwrap();
        std::fs::set_permissions(users_folder(root.path()), PermissionsExt::from_mode(0o755)).unwrap();
        let error = join(root.path(), "a", 0).job.write("entry", b"").unwrap_err();
        assert!(error.message.contains("not this user's alone"), "{error}");
    }

    #[test]
    fn what_killed_jobs_left_long_ago_is_removed() {
        let root = tempfile::tempdir().unwrap();
        let [killed, running, later] = ["a", "b", "c"].map(|job| join(root.path(), job, 0));
        killed.job.write("entry", b"").unwrap();
        killed.user.write("old", b"").unwrap();
        running.job.write("entry", b"").unwrap();
        for old in [killed.job.path(), killed.user.path().join("old")] {
            File::open(old).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        later.user.write("new", b"").unwrap();
        later.leave();
        assert!(!killed.job.path().exists() && running.job.has("entry").unwrap());
        assert_eq!(later.user.list().unwrap(), ["new"]);
    }
}
