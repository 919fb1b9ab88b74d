//! The folders that hold records: their names, and how they are made, found and removed.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Record, format};
use crate::launcher;
use crate::model::text::short_hash;
use crate::node::folder::{self, Folder};
use crate::sys::socket::Peer;
use crate::sys::{process, task};

/// A record's file is called this and a number. It changes if the format does.
const RECORD_PREFIX: &str = "record1.";

fn prefix() -> String {
    format!("pmishim-status-{}-", process::user_id())
}

/// The same for the ranks of this launch on this node, and known before init.
fn own_name(host: &str) -> String {
    let mut identity = format!("{host}\n{:?}\n{}", launcher::launch_name(), launcher::launch_token());
    // No variable tells one job of Hydra's from another, but each has its own daemon.
    if let Some(Ok(wire)) = launcher::wire_socket(false)
        && let Peer::Pair { creator } = wire.socket.peer()
    {
        identity += &format!("\ndaemon {creator}");
    }
    if launcher::rank_token().is_none() {
        identity += &format!("\nalone {}", std::process::id());
    }
    prefix() + &short_hash(identity.as_bytes())
}

/// This launch's folder, and a new file for a record in it.
pub fn create_record(host: &str) -> io::Result<(Folder, String, std::fs::File)> {
    const ATTEMPTS: u32 = 50;
    let folder_name = own_name(host);
    let places = folder::places();
    let mut attempt = 1;
    loop {
        // Ranks in containers of their own may all have one pid.
        let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let name = format!("{RECORD_PREFIX}{:020}.{}", now.as_nanos(), std::process::id());
        let folder = Folder::find_or_create(&places, &folder_name)?;
        match folder.hold().and_then(|()| folder.create_file(&name)) {
            Ok(file) => {
                if folder.is_new() {
                    remove_unused_beside(&folder);
                }
                return Ok((folder, name, file));
            }
            // Another process is removing the folder, or has just done so.
            Err(error) if is_passing(&error) && attempt < ATTEMPTS => attempt += 1,
            Err(error) => {
                folder.remove_if_unused();
                return Err(error);
            }
        }
        drop(folder);
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::WouldBlock)
}

/// Removes what killed jobs have left.
fn remove_unused_beside(own: &Folder) {
    let Some(place) = own.path().parent() else { return };
    for path in folders_in(place) {
        if path != own.path()
            && let Ok(folder) = Folder::open(path)
        {
            folder.remove_if_unused();
        }
    }
}

fn folders_in(place: &Path) -> Vec<PathBuf> {
    let Ok(entries) = place.read_dir() else { return Vec::new() };
    let prefix = prefix();
    let mut paths = Vec::new();
    for entry in entries.flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
            paths.push(entry.path());
        }
    }
    paths
}

/// The records in `folder`, oldest first.
pub fn read_records(folder: &Folder) -> Vec<Record> {
    let mut names = folder.file_names();
    names.sort_unstable();
    let mut records = Vec::new();
    for name in names {
        if name.starts_with(RECORD_PREFIX)
            && let Ok(file) = folder.read_file(&name)
            && let Some(record) = format::read(&file)
        {
            records.push(record);
        }
    }
    records
}

/// Each of this user's folders that can be reached from here, once.
pub fn find_all() -> Vec<PathBuf> {
    let mut candidates = Vec::new();
    for place in folder::places() {
        candidates.extend(folders_in(&place));
    }
    for pid in task::all_processes() {
        candidates.extend(folders_held_by(pid));
    }
    let mut inodes = Vec::new();
    let mut paths = Vec::new();
    for path in candidates {
        let Ok(status) = path.symlink_metadata() else { continue };
        if !inodes.contains(&(status.dev(), status.ino())) {
            inodes.push((status.dev(), status.ino()));
            paths.push(path);
        }
    }
    paths
}

/// A rank keeps its folder open. That finds one in a launcher's temporary folder, or in a job's own /dev/shm.
fn folders_held_by(pid: u32) -> Vec<PathBuf> {
    let process = PathBuf::from(format!("/proc/{pid}"));
    if !process.metadata().is_ok_and(|status| status.uid() == process::user_id()) {
        return Vec::new();
    }
    let Ok(descriptors) = process.join("fd").read_dir() else { return Vec::new() };
    let prefix = prefix();
    let mut paths = Vec::new();
    for descriptor in descriptors.flatten() {
        if let Ok(target) = descriptor.path().read_link()
            && target.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
            && let Ok(inside_root) = target.strip_prefix("/")
        {
            paths.push(process.join("root").join(inside_root));
        }
    }
    paths
}
