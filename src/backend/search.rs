//! Lists the files that may be a back end's library, best first.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use crate::launcher;
use crate::settings::{self, Settings};
use crate::sys::{loader, process, procfs};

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

#[derive(Clone, Copy)]
enum Source {
    Loaded,
    Launcher,
    LoadersPath,
    UsualPlaces,
}

/// Looks at each source only when the ones before have run out, because nearly always the first candidate
/// is the one.
pub struct Candidates<'a> {
    search: &'a Search,
    sources: VecDeque<Source>,
    found: VecDeque<Candidate>,
    seen: Vec<PathBuf>,
}

impl Search {
    pub fn candidates(&self, settings: &Settings, backend: &str) -> Candidates<'_> {
        let mut candidates =
            Candidates { search: self, sources: VecDeque::new(), found: VecDeque::new(), seen: Vec::new() };
        match settings.library(backend) {
            Some(path) => candidates.add(vec![path.clone()], &settings::library_variable(backend)),
            None => {
                candidates.sources =
                    [Source::Loaded, Source::Launcher, Source::LoadersPath, Source::UsualPlaces].into();
            }
        }
        candidates
    }

    fn matches(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        self.names.iter().any(|known| name.starts_with(known.as_bytes()))
    }

    fn already_loaded(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for object in loader::loaded_objects() {
            if self.matches(&object.path) {
                files.push(object.path);
            }
        }
        files
    }

    fn launchers_copy(&self) -> Vec<PathBuf> {
        // A set-uid process cannot trust what its ancestors point to.
        if !self.ask_launcher || process::is_privileged() {
            return Vec::new();
        }
        for pid in procfs::ancestors() {
            if let Some(file) = self.mapped_by(pid) {
                return vec![file];
            }
        }
        Vec::new()
    }

    fn mapped_by(&self, pid: u32) -> Option<PathBuf> {
        procfs::find_mapped_file(pid, |file| self.matches(file) && file.exists())
    }

    fn on_loaders_path(&self) -> Vec<PathBuf> {
        // Each folder is tried by itself too, since the loader stops at a copy of us under that name.
        let mut files = self.files_in(&launcher::folders_in("LD_LIBRARY_PATH"));
        files.extend(self.names.iter().map(PathBuf::from));
        files
    }

    fn files_in(&self, folders: &[PathBuf]) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for folder in folders {
            for name in self.names {
                if folder.join(name).exists() {
                    files.push(folder.join(name));
                }
            }
        }
        files
    }
}

impl Candidates<'_> {
    fn add(&mut self, paths: Vec<PathBuf>, origin: &str) {
        for path in paths {
            let mut file = path.clone();
            if path.is_absolute() {
                file = path.canonicalize().unwrap_or(file);
            }
            if !self.seen.contains(&file) {
                self.seen.push(file);
                self.found.push_back(Candidate { path, origin: origin.to_owned() });
            }
        }
    }
}

impl Iterator for Candidates<'_> {
    type Item = Candidate;

    fn next(&mut self) -> Option<Candidate> {
        let search = self.search;
        while self.found.is_empty() {
            match self.sources.pop_front()? {
                Source::Loaded => self.add(search.already_loaded(), "already loaded"),
                Source::Launcher => self.add(search.launchers_copy(), "the launcher's own copy"),
                Source::LoadersPath => self.add(search.on_loaders_path(), "on the loader's path"),
                Source::UsualPlaces => self.add(search.files_in(&(search.usual_places)()), "a usual place"),
            }
        }
        self.found.pop_front()
    }
}

/// Debian's folder for libraries, under `/` and `/usr`.
pub fn multiarch_folder() -> String {
    let architecture = if cfg!(target_arch = "powerpc64") { "powerpc64le" } else { std::env::consts::ARCH };
    format!("lib/{architecture}-linux-gnu")
}

/// The system's library folders, each with each of `subfolders`.
pub fn system_folders(subfolders: &[&str]) -> Vec<PathBuf> {
    let multiarch = format!("/usr/{}", multiarch_folder());
    let mut folders = Vec::new();
    for root in [&multiarch, "/usr/lib64", "/usr/local/lib", "/usr/local/lib64"] {
        for subfolder in subfolders {
            folders.push(Path::new(root).join(subfolder));
        }
    }
    folders
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::fs::File;
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn a_mapped_path_need_not_be_utf_8() {
        let folder = tempfile::tempdir().unwrap();
        let library = folder.path().canonicalize().unwrap().join(OsStr::from_bytes(b"libsought.so.\xff"));
        crate::sys::shared_memory::map(&File::create_new(&library).unwrap(), 1).unwrap();
        let search = Search { names: &["libsought.so"], ask_launcher: true, usual_places: Vec::new };
        assert_eq!(search.mapped_by(std::process::id()), Some(library));
    }
}
