//! This process's variables and folder, as a command's wrappers would change them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

/// What `execvp` searches if `PATH` is not set.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

#[derive(Clone, Debug, Default)]
pub struct Environment {
    is_cleared: bool,
    /// `None` for a variable that was unset.
    changes: BTreeMap<OsString, Option<OsString>>,
    /// Empty for the current one.
    folder: PathBuf,
}

/// A command that another one runs.
pub struct Invocation {
    pub command: Vec<OsString>,
    pub environment: Environment,
}

impl Environment {
    /// `None` also for an empty value.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let value = self.value_of(name)?;
        if value.is_empty() { None } else { Some(value) }
    }

    pub fn has(&self, name: &str) -> bool {
        self.variable(name).is_some()
    }

    pub fn is_changed(&self) -> bool {
        self.is_cleared || !self.changes.is_empty()
    }

    fn value_of(&self, name: &str) -> Option<OsString> {
        match self.changes.get(OsStr::new(name)) {
            Some(changed) => changed.clone(),
            None if self.is_cleared => None,
            None => std::env::var_os(name),
        }
    }

    /// Takes `NAME=value`, and tells whether `word` has that form.
    pub fn assign(&mut self, word: &OsStr) -> bool {
        let bytes = word.as_bytes();
        let Some(equals) = bytes.iter().position(|&byte| byte == b'=') else { return false };
        let name = OsStr::from_bytes(&bytes[..equals]);
        let value = OsStr::from_bytes(&bytes[equals + 1..]);
        self.changes.insert(name.to_owned(), Some(value.to_owned()));
        true
    }

    pub fn unset(&mut self, name: &OsStr) {
        self.changes.insert(name.to_owned(), None);
    }

    pub fn clear(&mut self) {
        self.is_cleared = true;
        self.changes.clear();
    }

    pub fn change_folder(&mut self, folder: &OsStr) {
        self.folder.push(folder);
    }

    /// The path by which this process reaches what the command calls `path`.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.join(path)
    }

    /// The file that `execvp` would run.
    pub fn find_program(&self, name: &OsStr) -> Option<PathBuf> {
        if name.as_bytes().contains(&b'/') {
            let file = self.path(name);
            return if is_executable_file(&file) { Some(file) } else { None };
        }
        let folders = self.value_of("PATH").unwrap_or(DEFAULT_PATH.into());
        for folder in std::env::split_paths(&folders) {
            let file = self.path(folder.join(name));
            if is_executable_file(&file) {
                return Some(file);
            }
        }
        None
    }
}

fn is_executable_file(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}
