//! Lists the files that may be a back end's library, best first.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::settings::{self as config, BackendKind};
use crate::sys::{loader, process};

#[derive(Clone, Debug)]
pub struct Candidate {
    /// A bare name leaves the search to the loader.
    pub path: PathBuf,
    pub origin: String,
}

pub struct Search {
    /// SONAMEs and links, most specific first. The last one begins every version's file name.
    pub names: &'static [&'static str],
    /// Whether the launcher is likely to have the right copy loaded.
    pub ask_launcher: bool,
    pub usual_places: fn() -> Vec<PathBuf>,
}

impl Search {
    /// Lazy, because nearly always the first candidate is the one.
    pub fn candidates(&self, kind: BackendKind) -> Box<dyn Iterator<Item = Candidate> + '_> {
        let candidate = |origin: &str| {
            let origin = origin.to_owned();
            move |path| Candidate { path, origin: origin.clone() }
        };
        if let Some(path) = config::get().library(kind) {
            return Box::new([path.clone()].map(candidate(&kind.library_variable())).into_iter());
        }
        let loaded =
            loader::loaded_objects().into_iter().map(|object| object.path).filter(|path| self.matches(path));
        let launchers =
            ancestors().take_while(|_| self.ask_launcher).filter_map(|pid| self.mapped_by(pid)).take(1);
        // Each folder is tried by itself too, since the loader stops at a copy of us under that name.
        let on_path = self.files_in(library_path()).chain(self.names.iter().map(PathBuf::from));
        let usual = std::iter::once_with(self.usual_places).flat_map(|places| self.files_in(places));
        let mut seen = Vec::new();
        let all = (loaded.map(candidate("already loaded")))
            .chain(launchers.map(candidate("the launcher's own copy")))
            .chain(on_path.map(candidate("on the loader's path")))
            .chain(usual.map(candidate("a usual place")));
        Box::new(all.filter(move |candidate| {
            let file = candidate.path.is_absolute().then(|| candidate.path.canonicalize().ok()).flatten();
            let file = file.unwrap_or_else(|| candidate.path.clone());
            let is_new = !seen.contains(&file);
            seen.push(file);
            is_new
        }))
    }

    fn matches(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        self.names.iter().any(|known| name.starts_with(known.as_bytes()))
    }

    fn files_in(&self, folders: Vec<PathBuf>) -> impl Iterator<Item = PathBuf> {
        let files =
            folders.into_iter().flat_map(|folder| self.names.iter().map(move |name| folder.join(name)));
        files.filter(|file| file.exists())
    }

    /// Reads no further than it must, since the kernel takes a millisecond to list a launcher's mappings.
    fn mapped_by(&self, pid: u32) -> Option<PathBuf> {
        let maps = BufReader::new(File::open(format!("/proc/{pid}/maps")).ok()?);
        maps.split(b'\n').map_while(Result::ok).find_map(|line| {
            let file = Path::new(OsStr::from_bytes(&line[line.iter().position(|&byte| byte == b'/')?..]));
            (self.matches(file) && file.exists()).then(|| file.to_owned())
        })
    }
}

/// A set-uid process cannot trust what its ancestors or its environment point to.
fn ancestors() -> impl Iterator<Item = u32> {
    let parent = Some(std::os::unix::process::parent_id()).filter(|_| !process::is_privileged());
    std::iter::successors(parent, |pid| process::status_field(&pid.to_string(), "PPid"))
        .take_while(|&pid| pid > 0)
        .take(16)
}

fn library_path() -> Vec<PathBuf> {
    folders_in("LD_LIBRARY_PATH")
}

/// The folders that a variable lists, unless the process is set-uid.
pub fn folders_in(variable: &str) -> Vec<PathBuf> {
    let list = std::env::var_os(variable).filter(|_| !process::is_privileged()).unwrap_or_default();
    std::env::split_paths(&list).filter(|folder| !folder.as_os_str().is_empty()).collect()
}

/// The system's library folders, each with each of `subfolders`.
pub fn system_folders(subfolders: &[&str]) -> Vec<PathBuf> {
    let architecture = if cfg!(target_arch = "powerpc64") { "powerpc64le" } else { std::env::consts::ARCH };
    let roots =
        [&format!("/usr/lib/{architecture}-linux-gnu"), "/usr/lib64", "/usr/local/lib", "/usr/local/lib64"]
            .map(PathBuf::from);
    roots.iter().flat_map(|root| subfolders.iter().map(|subfolder| root.join(subfolder))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapped_path_need_not_be_utf_8() {
        let folder = tempfile::tempdir().unwrap();
        let library = folder.path().canonicalize().unwrap().join(OsStr::from_bytes(b"libsought.so.\xff"));
        crate::sys::counter::map(&File::create_new(&library).unwrap(), 1).unwrap();
        let search = Search { names: &["libsought.so"], ask_launcher: true, usual_places: Vec::new };
        assert_eq!(search.mapped_by(std::process::id()), Some(library));
    }
}
