//! Writes a file or a link so that nobody ever sees a part of it.

use std::borrow::Cow;
use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use tempfile::{Builder, TempPath};

pub const DRAFT_PREFIX: &str = ".pmishim.";

pub enum Content {
    Bytes { bytes: Cow<'static, [u8]>, mode: u32 },
    CopyOf { source: PathBuf, mode: u32 },
    Link(PathBuf),
}

impl Content {
    /// Writes a draft in `folder`, for the caller to rename. Dropping the result removes the draft.
    pub fn write_draft(&self, folder: &Path) -> io::Result<TempPath> {
        match self {
            Self::Bytes { bytes, mode } => draft_file(folder, &bytes[..], *mode),
            Self::CopyOf { source, mode } => draft_file(folder, File::open(source)?, *mode),
            Self::Link(target) => {
                let draft =
                    Builder::new().prefix(DRAFT_PREFIX).make_in(folder, |path| symlink(target, path))?;
                Ok(draft.into_temp_path())
            }
        }
    }
}

fn draft_file(folder: &Path, mut source: impl Read, mode: u32) -> io::Result<TempPath> {
    let mut draft = Builder::new().prefix(DRAFT_PREFIX).make_in(folder, create_private)?;
    let file = draft.as_file_mut();
    io::copy(&mut source, file)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    // A network file system may tell only now that it is full.
    file.sync_all()?;
    Ok(draft.into_temp_path())
}

/// With tempfile's own way to create a file, errors would name the draft, which means nothing to a user.
fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}
