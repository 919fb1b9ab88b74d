//! The library that the command carries, and how it is written out.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pmishim::model::text;
use pmishim::node::folder as node_dir;
use pmishim::sys;

pub const LIBRARY: &[u8] = include_bytes!(env!("BUILT_LIBRARY"));
pub const SONAME: &str = "libpmishim.so.0";
/// The names that programs link or load: Slurm's, Flux's and Cray's end in 0, PMIx's in 1.
pub const LINKS: [&str; 7] = [
    "libpmishim.so",
    "libpmi.so",
    "libpmi.so.0",
    "libpmi.so.1",
    "libpmi2.so",
    "libpmi2.so.0",
    "libpmi2.so.1",
];

pub enum Content {
    File { bytes: Vec<u8>, mode: u32 },
    Link(PathBuf),
}

impl Content {
    /// Replaces `path` in one step: a running job may have the old file mapped, and ranks race to write it.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        let draft = path.with_file_name(format!(
            ".pmishim.{}.{}",
            sys::process::hostname().replace('/', "_"),
            std::process::id()
        ));
        _ = fs::remove_file(&draft);
        let written = match self {
            Self::File { bytes, mode } => fs::write(&draft, bytes)
                .and_then(|()| fs::set_permissions(&draft, fs::Permissions::from_mode(*mode))),
            Self::Link(target) => std::os::unix::fs::symlink(target, &draft),
        };
        written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))
    }
}

/// The library and its other names, by their names in a `lib` folder.
pub fn library_files() -> impl Iterator<Item = (&'static str, Content)> {
    let library = (SONAME, Content::File { bytes: LIBRARY.to_vec(), mode: 0o755 });
    [library].into_iter().chain(LINKS.map(|name| (name, Content::Link(SONAME.into()))))
}

/// A private folder that holds only the library under all its names. Its path is the same on every node,
/// since nested jobs take it along in their environment.
pub fn unpacked() -> Result<PathBuf> {
    let name = format!("pmishim-lib-{}-{}", sys::process::user_id(), text::short_hash(LIBRARY));
    let parents = [std::env::temp_dir(), "/tmp".into(), "/dev/shm".into()]
        .into_iter()
        .chain(std::env::home_dir().map(|home| home.join(".cache")));
    let unpack = |parent: PathBuf| {
        let folder = parent.join(&name);
        _ = DirBuilder::new().mode(0o700).create(&folder);
        let mut missing = library_files().filter(|(name, _)| !folder.join(name).exists());
        let is_ready = node_dir::is_private(&folder)
            && missing.try_for_each(|(name, content)| content.write(&folder.join(name))).is_ok();
        is_ready.then_some(folder.clone())
    };
    let can_be_listed =
        |parent: &PathBuf| parent.is_absolute() && !parent.as_os_str().as_encoded_bytes().contains(&b':');
    let mut usable = parents.filter(|parent| can_be_listed(parent) && sys::process::allows_execution(parent));
    usable.find_map(unpack).context("none of $TMPDIR, /tmp, /dev/shm and ~/.cache can hold a library")
}
