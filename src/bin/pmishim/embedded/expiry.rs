//! Removes the copies of other builds once they have lain unused for weeks.
//!
//! A folder's modification time is when `run` last used it, to within a day.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::access;
use crate::{file, library};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const LIFETIME: Duration = DAY.saturating_mul(30);
/// A shared /tmp may hold very many.
const MOST_ENTRIES: usize = 10_000;

/// Notes that `folder` is in use, and looks for expired copies beside it when it is new and then once a
/// day. Nothing depends on this, so failures are ignored.
pub fn note_use(place: &Path, folder: &File, is_new: bool) {
    let Ok(marked) = folder.metadata().and_then(|metadata| metadata.modified()) else { return };
    if !is_new && (age(marked) < DAY || folder.set_modified(SystemTime::now()).is_err()) {
        return;
    }
    let Ok(entries) = place.read_dir() else { return };
    let start_of_name = super::start_of_folder_name();
    for entry in entries.take(MOST_ENTRIES).flatten() {
        if let Some(hash) = entry.file_name().to_string_lossy().strip_prefix(&start_of_name)
            && hash.chars().all(|digit| digit.is_ascii_hexdigit())
        {
            _ = remove_if_expired(&entry.path());
        }
    }
}

/// Removes only the files that `run` writes, and then the folder if that leaves it empty.
fn remove_if_expired(path: &Path) -> Result<()> {
    let folder = File::from(access::open_private_folder(path)?);
    if age(folder.metadata()?.modified()?) < LIFETIME {
        return Ok(());
    }
    // This leads to the folder that was checked, whatever is renamed.
    let checked = PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd()));
    // A job that has run for weeks may still start programs that load it.
    if let Ok(library) = checked.join(library::SONAME).metadata()
        && age(library.accessed()?) < LIFETIME
    {
        return Ok(());
    }
    for entry in checked.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name == library::SONAME || library::LINKS.contains(&&*name) || name.starts_with(file::DRAFT_PREFIX)
        {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(fs::remove_dir(path)?)
}

fn age(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_default()
}
