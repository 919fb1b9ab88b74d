//! A private folder in memory, with any content, for one process to hand to its clients.

use std::io;
use std::path::Path;
use std::time::SystemTime;

use super::folder::{self, Folder};
use crate::model::text::short_hash;

/// If its owner is killed, a later job removes it as it does a node's folder.
pub struct Scratch(Folder);

impl Scratch {
    pub fn create() -> io::Result<Self> {
        let places = ["/dev/shm".into(), "/tmp".into(), std::env::temp_dir()];
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let unique = short_hash(format!("{} {now}", std::process::id()).as_bytes());
        Ok(Self(Folder::find_or_create(&places, &format!("{}scratch-{unique}", folder::prefix()))?))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

/// Removes one of this user's private folders, a node's or a scratch one, with all that is in it.
pub fn remove(path: &Path) {
    // Processes that are being killed may still make files.
    for _ in 0..3 {
        if Folder::open(path.to_owned()).is_err() || std::fs::remove_dir_all(path).is_ok() {
            return;
        }
    }
}
