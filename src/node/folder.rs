//! A private folder that the ranks of one job on one node share.
//!
//! It carries what no launcher offers: node attributes, and work that one rank does for all its
//! neighbours. It is made on first use, and removed by the last rank to finalize.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, BufReader, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::model::error::{Error, Result};
use crate::model::text;
use crate::settings::launcher;
use crate::sys;

const FALLBACK_PARENTS: [&str; 2] = ["/dev/shm", "/tmp"];

pub struct NodeDir {
    path: PathBuf,
    /// The folder itself, with a shared lock that tells [`sweep`] that it is in use.
    opened: OnceLock<io::Result<File>>,
}

impl NodeDir {
    /// `node` tells apart nodes that share a file system.
    pub fn for_job(job: &[u8], node: &str) -> Self {
        let identity = [job, node.as_bytes(), launcher::launch_token().as_bytes()].join(&0);
        // The launcher removes its own folders even when the job is killed.
        let launchers = ["PMIX_SERVER_TMPDIR", "FLUX_JOB_TMPDIR", "PALS_SPOOL_DIR"]
            .into_iter()
            .filter_map(launcher::variable);
        let mut parents =
            launchers.filter(|_| !sys::process::is_privileged()).chain(FALLBACK_PARENTS.map(String::from));
        let parent = parents
            .find(|parent| sys::process::is_writable(parent.as_ref()))
            .unwrap_or_else(|| "/tmp".to_owned());
        Self::at(Path::new(&parent).join(prefix() + &text::short_hash(&identity)))
    }

    pub fn at(path: PathBuf) -> Self {
        Self { path, opened: OnceLock::new() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Opens the file `name` for reading and writing, and creates it if need be.
    pub fn open(&self, name: &str) -> io::Result<File> {
        self.opened
            .get_or_init(|| self.create())
            .as_ref()
            .map_err(|error| io::Error::other(error.to_string()))?;
        OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(self.path.join(name))
    }

    fn create(&self) -> io::Result<File> {
        match DirBuilder::new().mode(0o700).create(&self.path) {
            Ok(()) => self.path.parent().into_iter().for_each(sweep),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        if !is_private(&self.path) {
            return Err(io::Error::other("it is not a private folder of this user"));
        }
        File::open(&self.path).inspect(|folder| _ = folder.try_lock_shared())
    }

    /// Opens the file `name`, which the first rank to ask writes with `produce`. `Ok(None)` means that
    /// sharing does not work here, and that the caller must do the work by itself.
    pub fn once(
        &self,
        name: &str,
        produce: impl FnOnce(&mut dyn FnMut(&[u8])) -> Result<()>,
    ) -> Result<Option<BufReader<File>>> {
        let (done, draft_name) = (self.path.join(name), format!("{name}.draft"));
        let Ok(draft) = self.open(&draft_name) else { return Ok(None) };
        if wait_for_turn(&draft, || done.exists()) {
            let (mut writer, mut written) = (BufWriter::new(&draft), draft.set_len(0));
            let produced = produce(&mut |bytes| {
                if written.is_ok() {
                    written = sys::signals::without_write_signals(|| writer.write_all(bytes));
                }
            });
            let written = written.and_then(|()| sys::signals::without_write_signals(|| writer.flush()));
            drop(writer.into_parts());
            produced?;
            if let Err(error) = written.and_then(|()| fs::rename(self.path.join(draft_name), &done)) {
                log::info!("cannot share {} with this node's ranks: {error}", done.display());
            }
        }
        Ok(File::open(done).ok().map(BufReader::new))
    }

    /// Notes that the `index`th of the node's `count` ranks has finalized. The last removes the folder.
    pub fn leave(&self, index: usize, count: usize) {
        let is_last = || -> io::Result<bool> {
            let left = self.open("left")?;
            sys::signals::without_write_signals(|| left.write_all_at(&[1], index as u64))?;
            let mut marks = vec![0; count];
            left.read_exact_at(&mut marks, 0)?;
            Ok(!marks.contains(&0))
        };
        if self.path.exists() && is_last().unwrap_or(false) {
            self.remove();
        }
    }

    pub fn remove(&self) {
        if is_private(&self.path) {
            _ = fs::remove_dir_all(&self.path);
        }
    }

    pub fn failure(&self, error: &io::Error) -> Error {
        Error::failed(format!("cannot use {}, which this node's ranks share: {error}", self.path.display()))
    }
}

/// Returns true with `draft` locked if the work falls to this rank. Returns false when it is done, or
/// when the rank that does it makes no progress, as in a debugger.
fn wait_for_turn(draft: &File, is_done: impl Fn() -> bool) -> bool {
    const PATIENCE: Duration = Duration::from_secs(3);
    let (backoff, mut progress) = (Backoff::new(), (0, Instant::now()));
    while !is_done() && progress.1.elapsed() < PATIENCE {
        match draft.try_lock() {
            Ok(()) => return !is_done(),
            Err(TryLockError::WouldBlock) => backoff.sleep(),
            Err(TryLockError::Error(_)) => break,
        }
        let length = draft.metadata().map_or(0, |metadata| metadata.len());
        if length != progress.0 {
            progress = (length, Instant::now());
        }
    }
    false
}

/// Sleeps between looks at a file, for a fixed share of the time waited so far.
pub struct Backoff(Instant);

impl Backoff {
    #[expect(clippy::new_without_default, reason = "it starts a clock")]
    pub fn new() -> Self {
        Self(Instant::now())
    }

    pub fn sleep(&self) {
        std::thread::sleep(
            (self.0.elapsed() / 4).clamp(Duration::from_micros(300), Duration::from_millis(20)),
        );
    }
}

fn prefix() -> String {
    format!("pmishim-node-{}-", sys::process::user_id())
}

/// Whether `path` is a folder, not a link to one, that only this user can enter.
pub fn is_private(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| {
        found.is_dir() && found.uid() == sys::process::user_id() && found.mode() & 0o077 == 0
    })
}

/// Removes the folders that this user's killed jobs left in `parent`.
fn sweep(parent: &Path) {
    const ABANDONED_AFTER: Duration = Duration::from_secs(6 * 3600);
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix().as_bytes()))
    {
        let age =
            entry.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
        let is_unused = || File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok());
        if age > Some(ABANDONED_AFTER) && is_private(&entry.path()) && is_unused() {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn work_is_done_once_and_the_last_rank_cleans_up() {
        let parent = tempfile::tempdir().unwrap();
        let ranks = [0, 1].map(|_| NodeDir::at(parent.path().join("job")));
        let mut shared = String::new();
        for (rank, text) in ranks.iter().zip(["first", "second"]) {
            let file = rank.once("work", |write| {
                write(text.as_bytes());
                Ok(())
            });
            file.unwrap().unwrap().read_to_string(&mut shared).unwrap();
        }
        assert_eq!(shared, "firstfirst");
        ranks[1].leave(1, 2);
        assert!(ranks[0].path().exists());
        ranks[0].leave(0, 2);
        assert!(!ranks[0].path().exists());
    }

    #[test]
    fn a_planted_link_is_refused() {
        let parent = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(parent.path(), parent.path().join("job")).unwrap();
        assert!(NodeDir::at(parent.path().join("job")).open("file").is_err());
    }

    #[test]
    fn only_old_unused_folders_are_swept() {
        let parent = tempfile::tempdir().unwrap();
        let [abandoned, busy, young] =
            ["a", "b", "c"].map(|name| NodeDir::at(parent.path().join(prefix() + name)));
        [&abandoned, &busy, &young].iter().for_each(|folder| drop(folder.open("file").unwrap()));
        for old in [&abandoned, &busy] {
            File::open(old.path()).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        let paths = [&abandoned, &busy, &young].map(|folder| folder.path().to_owned());
        drop((abandoned, young));
        sweep(parent.path());
        assert_eq!(paths.map(|path| path.exists()), [false, true, true]);
    }
}
