//! Whether code may be loaded from a place.

use std::fs::{File, Metadata};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{Mode, OFlags, StatVfsMountFlags};

const ROOT: u32 = 0;
const WRITE_BY_GROUP_OR_OTHERS: u32 = 0o022;
const ANY_BY_GROUP_OR_OTHERS: u32 = 0o077;

/// `folder` with its links resolved, if only this user and root can change where that path leads.
pub fn trusted_path(folder: &Path) -> Result<PathBuf> {
    let path = folder.canonicalize()?;
    // The loader splits LD_LIBRARY_PATH at the first two, and expands names such as $LIB.
    if path.to_string_lossy().contains([':', ';', '$']) {
        bail!("its path cannot stand in LD_LIBRARY_PATH");
    }
    for ancestor in path.ancestors() {
        if others_can_write(&ancestor.symlink_metadata()?) {
            bail!("other users can write to {}", ancestor.display());
        }
    }
    Ok(path)
}

/// A sticky bit is no excuse: on another node, anyone may be the first to take a name in /tmp.
pub fn others_can_write(metadata: &Metadata) -> bool {
    let owner = metadata.uid();
    let has_trusted_owner = owner == ROOT || owner == rustix::process::geteuid().as_raw();
    !has_trusted_owner || metadata.mode() & WRITE_BY_GROUP_OR_OTHERS != 0
}

/// Opens a folder, not a link to one, that only this user can enter.
pub fn open_private_folder(path: &Path) -> Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let opened = rustix::fs::open(path, flags, Mode::empty());
    let folder = File::from(opened.with_context(|| format!("cannot open {}", path.display()))?);
    let metadata = folder.metadata()?;
    let is_ours = metadata.uid() == rustix::process::geteuid().as_raw();
    if !is_ours || metadata.mode() & ANY_BY_GROUP_OR_OTHERS != 0 {
        bail!("{} is not a private folder of this user", path.display());
    }
    Ok(folder.into())
}

pub fn check_execution(folder: &Path) -> Result<()> {
    if rustix::fs::statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        bail!("it is mounted noexec");
    }
    Ok(())
}
