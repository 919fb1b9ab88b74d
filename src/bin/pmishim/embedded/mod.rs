//! Finds or makes a folder from which the program of `run` can load the library.
//!
//! The folder's path goes into the program's environment, and from there to other nodes. So it must lead
//! to nothing that another user can write, there as well as here.

mod access;
mod contents;
mod expiry;

use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::io::FdFlags;
use rustix::process::Resource;

use crate::{library, prefix};

/// A folder that holds a true copy of the library under all its names, and no other library.
///
/// The path may be `/proc/self/fd/N`. That descriptor stays open, and the program must inherit it.
pub fn unpacked() -> Result<PathBuf> {
    if let Some(folder) = installed_folder() {
        return Ok(folder);
    }
    let name = folder_name();
    let mut refusals = Vec::new();
    for place in users_places() {
        match unpack_by_path(&place, &name) {
            Ok(folder) => return Ok(folder),
            Err(error) => refusals.push(format!("{}: {error:#}", place.display())),
        }
    }
    for place in shared_places() {
        match unpack_by_descriptor(&place, &name) {
            Ok(folder) => return Ok(folder),
            Err(error) => refusals.push(format!("{}: {error:#}", place.display())),
        }
    }
    bail!("no folder can hold it ({}). Set XDG_CACHE_HOME or TMPDIR to one that can", refusals.join("; "))
}

/// The `lib` folder beside the command. One with other libraries will not do: at the front of
/// `LD_LIBRARY_PATH` they would shadow the program's own.
fn installed_folder() -> Option<PathBuf> {
    let folder = prefix::of_this_command()?.join("lib");
    let folder = access::trusted_path(&folder).ok()?;
    access::check_execution(&folder).ok()?;
    if contents::has_nothing_else(&folder) && contents::is_intact(&folder) { Some(folder) } else { None }
}

/// Differs between builds, so that each keeps its own copy.
fn folder_name() -> String {
    start_of_folder_name() + library::HASH
}

fn start_of_folder_name() -> String {
    format!("pmishim-lib-{}-", rustix::process::geteuid().as_raw())
}

fn users_places() -> Vec<PathBuf> {
    let mut places = Vec::new();
    if let Some(cache) = absolute_path_in("XDG_CACHE_HOME") {
        places.push(cache);
    } else if let Some(home) = std::env::home_dir() {
        places.push(home.join(".cache"));
    }
    if let Some(runtime) = absolute_path_in("XDG_RUNTIME_DIR") {
        places.push(runtime);
    }
    places
}

fn shared_places() -> Vec<PathBuf> {
    let mut places = vec![PathBuf::from("/tmp"), PathBuf::from("/dev/shm")];
    if let Some(temporary) = absolute_path_in("TMPDIR")
        && !places.contains(&temporary)
    {
        places.insert(0, temporary);
    }
    places
}

fn absolute_path_in(variable: &str) -> Option<PathBuf> {
    let path = PathBuf::from(std::env::var_os(variable)?);
    if path.is_absolute() { Some(path) } else { None }
}

/// For a place whose whole path is safe from other users.
fn unpack_by_path(place: &Path, name: &str) -> Result<PathBuf> {
    if !place.exists()
        && let Some(parent) = place.parent()
    {
        access::trusted_path(parent)?;
        create_private_folder(place)?;
    }
    let place = access::trusted_path(place)?;
    access::check_execution(&place)?;
    let folder = place.join(name);
    open_our_folder(&place, &folder)?;
    contents::repair(&folder)?;
    Ok(folder)
}

/// For a place such as /tmp. The path that this gives leads nowhere on another node, and here it keeps
/// leading to the folder that was checked, whatever is renamed.
fn unpack_by_descriptor(place: &Path, name: &str) -> Result<PathBuf> {
    access::check_execution(place)?;
    let descriptor = move_to_high_number(open_our_folder(place, &place.join(name))?)?;
    let path = PathBuf::from(format!("/proc/self/fd/{}", descriptor.as_raw_fd()));
    contents::repair(&path)?;
    rustix::io::fcntl_setfd(&descriptor, FdFlags::empty())?;
    let _stays_open = descriptor.into_raw_fd();
    Ok(path)
}

fn open_our_folder(place: &Path, folder: &Path) -> Result<OwnedFd> {
    let is_new = create_private_folder(folder)?;
    let opened = File::from(access::open_private_folder(folder)?);
    expiry::note_use(place, &opened, is_new);
    Ok(opened.into())
}

/// A process that has the variables but not the descriptor should have nothing else under its number.
fn move_to_high_number(descriptor: OwnedFd) -> Result<OwnedFd> {
    const USUAL_LIMIT: u64 = 1024;
    let limit = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(USUAL_LIMIT);
    let lowest = limit.min(USUAL_LIMIT) * 7 / 8;
    rustix::io::fcntl_dupfd_cloexec(descriptor, lowest as i32).context("no descriptor is free")
}

/// Tells whether it is new.
fn create_private_folder(path: &Path) -> io::Result<bool> {
    match DirBuilder::new().mode(0o700).create(path) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error),
    }
}
