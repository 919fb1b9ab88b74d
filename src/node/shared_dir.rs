//! `PMISHIM_SHARED_DIR`: a folder that all nodes see, where a user's jobs find each other's names.
//!
//! A name is the entry `DIR/pmishim-UID/user/ENTRY`, which holds a record of its job and its port. The newest wins, so
//! that a name that a killed job left does not keep its successor out.
//!
//! Every operation opens these folders anew. That makes an NFS client check them with its server, and so
//! drop what it has cached about their entries ("close-to-open" in nfs(5)).

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::Mode;
use rustix::io::Errno;

use super::entries::Entries;
use super::folder::open_private;
use crate::launcher;
use crate::model::error::{Error, Result};
use crate::model::job::Job;
use crate::model::record;
use crate::model::text::{printable, short_hash};
use crate::sys::process;

/// How long an entry may stay unchanged before it counts as left behind.
const ABANDONED_AFTER: Duration = Duration::from_secs(30 * 24 * 3600);

/// Nothing is touched before the first use.
pub struct SharedDir {
    users_folder: PathBuf,
    /// The same on every node, and different for each job.
    job: String,
    /// The entries that this process has made.
    published: Mutex<BTreeSet<String>>,
}

impl SharedDir {
    /// `root` is the setting's value.
    pub fn new(root: &Path, job: &Job) -> Self {
        let mut identity = launcher::job_identity(launcher::OWN, &job.name);
        if job.size == 1 {
            identity.extend(process::hostname().as_bytes());
        }
        Self {
            users_folder: root.join(format!("pmishim-{}", process::user_id())),
            job: format!("job-{}", short_hash(&identity)),
            published: Mutex::default(),
        }
    }

    /// Fails if the setting names no folder that this user can use.
    pub fn check(&self) -> Result<()> {
        self.with_entries(|_| Ok(()))
    }

    pub fn publish(&self, entry: &str, port: &[u8]) -> Result<()> {
        self.published.lock().insert(entry.to_owned());
        let mut content = Vec::new();
        record::append(&mut content, self.job.as_bytes(), port)?;
        self.with_entries(|entries| entries.write(entry, &content))
    }

    pub fn lookup(&self, entry: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.read(entry)?.map(|(_, port)| port))
    }

    /// Returns whether it was this job's. Another's stays.
    pub fn unpublish(&self, entry: &str) -> Result<bool> {
        self.published.lock().remove(entry);
        match self.read(entry)? {
            Some((job, _)) if job == self.job.as_bytes() => {
                self.with_entries(|entries| entries.remove(entry))
            }
            _ => Ok(false),
        }
    }

    /// For finalize. A process that has published anything also clears up after killed jobs.
    pub fn leave(&self) {
        let published = std::mem::take(&mut *self.published.lock());
        if published.is_empty() {
            return;
        }
        for entry in published {
            _ = self.unpublish(&entry);
        }
        for entry in self.with_entries(|entries| entries.list()).unwrap_or_default() {
            let modified = self.path().join(&entry).symlink_metadata().and_then(|status| status.modified());
            if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)) {
                _ = self.with_entries(|entries| entries.remove(&entry));
            }
        }
    }

    fn path(&self) -> PathBuf {
        self.users_folder.join("user")
    }

    /// Its job and its port.
    fn read(&self, entry: &str) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        let content = self.with_entries(|entries| entries.read(entry))?.unwrap_or_default();
        let first = record::read(&content).next().transpose()?;
        Ok(first.map(|(job, port)| (job.to_vec(), port.to_vec())))
    }

    /// A reader makes the folders too, or an NFS client would remember that they are absent. The root is never made:
    /// a mistyped one would give each node a folder of its own.
    fn with_entries<T>(&self, operation: impl FnOnce(Entries<'_>) -> io::Result<T>) -> Result<T> {
        let open = |path: &Path| match rustix::fs::mkdir(path, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => open_private(path),
            Err(error) => Err(error.into()),
        };
        let outcome = open(&self.users_folder).and_then(|_| operation(Entries(&open(&self.path())?)));
        outcome.map_err(|error| {
            let path = printable(&self.users_folder.to_string_lossy());
            Error::failed(format!("cannot use {path}, in PMISHIM_SHARED_DIR: {error}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::PermissionsExt;
    use std::time::SystemTime;

    use super::*;

    fn join(root: &Path, job: &str) -> SharedDir {
        SharedDir::new(root, &Job::new(job.into(), 0, 2).unwrap())
    }

    #[test]
    fn the_newest_name_wins_and_only_its_job_removes_it() {
        let root = tempfile::tempdir().unwrap();
        let [older, newer, neighbour] = ["a", "b", "b"].map(|job| join(root.path(), job));
        older.publish("name", b"old").unwrap();
        newer.publish("name", b"new").unwrap();
        older.leave();
        assert_eq!(older.lookup("name").unwrap().unwrap(), b"new");
        assert!(neighbour.unpublish("name").unwrap());
        assert_eq!(older.lookup("name").unwrap(), None);
    }

    #[test]
    fn a_root_that_is_absent_and_a_folder_that_others_can_enter_are_refused() {
        let root = tempfile::tempdir().unwrap();
        let error = join(&root.path().join("absent"), "a").check().unwrap_err();
        assert!(error.message.contains("PMISHIM_SHARED_DIR: No such file"), "{error}");
        let shared = join(root.path(), "a");
        std::fs::create_dir(&shared.users_folder).unwrap();
        std::fs::set_permissions(&shared.users_folder, PermissionsExt::from_mode(0o755)).unwrap();
        let error = shared.publish("name", b"").unwrap_err();
        assert!(error.message.contains("not this user's alone"), "{error}");
    }

    #[test]
    fn what_killed_jobs_left_long_ago_is_removed() {
        let root = tempfile::tempdir().unwrap();
        let [killed, running, later] = ["a", "b", "c"].map(|job| join(root.path(), job));
        killed.publish("old", b"").unwrap();
        File::open(killed.path().join("old")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        running.publish("new", b"").unwrap();
        later.publish("own", b"").unwrap();
        later.leave();
        assert_eq!(later.with_entries(|entries| entries.list()).unwrap(), ["new"]);
    }
}
