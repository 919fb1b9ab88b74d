//! What the dynamic loader would give a program, by `ldd` and `ldconfig`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow};
use pmishim::backend::search::system_folders;
use pmishim::launcher::folders_in;

use super::capture::capture;

#[derive(Default)]
pub struct Dependencies {
    /// In the order of loading.
    pub found: Vec<Dependency>,
    pub missing: Vec<String>,
    /// Also the symbol versions that a library lacks.
    pub undefined_symbols: Vec<String>,
    /// The loader's words, if it gave up, as it does at a library that is cut short.
    pub error: Option<String>,
}

pub struct Dependency {
    pub name: String,
    pub path: PathBuf,
}

impl Dependencies {
    /// A script and a static program have none.
    pub fn of(file: &Path) -> Result<Self> {
        Self::list(Command::new("ldd"), file)
    }

    pub fn without_preloads(file: &Path) -> Result<Self> {
        let mut ldd = Command::new("ldd");
        ldd.env_remove("LD_PRELOAD");
        Self::list(ldd, file)
    }

    fn list(mut ldd: Command, file: &Path) -> Result<Self> {
        ldd.env("LC_ALL", "C").args(["-r", "--"]).arg(file);
        let listing = capture(&mut ldd).map_err(|why| anyhow!("ldd {why}"))?;
        let mut dependencies = Self::default();
        for line in listing.text.lines() {
            dependencies.add_line(line.trim());
        }
        Ok(dependencies)
    }

    fn add_line(&mut self, line: &str) {
        if let Some((_, symbol)) = line.split_once("undefined symbol: ") {
            self.undefined_symbols.push(symbol.replace('\t', " "));
        } else if line.contains(": version `") {
            self.undefined_symbols.push(line.replace('\t', " "));
        } else if let Some((_, error)) = line.split_once("error while loading shared libraries: ") {
            self.error = Some(error.to_owned());
        } else if let Some(name) = line.strip_suffix(" => not found") {
            self.missing.push(name.to_owned());
        } else if let Some((entry, _address)) = line.rsplit_once(" (0x") {
            // A library that was named by its path is listed by that alone.
            let (name, path) = entry.split_once(" => ").unwrap_or((entry, entry));
            let name = name.rsplit('/').next().unwrap_or(name);
            self.found.push(Dependency { name: name.to_owned(), path: path.into() });
        }
    }

    /// The first library whose name passes `is_sought`.
    pub fn path_of(&self, is_sought: fn(&str) -> bool) -> Option<PathBuf> {
        let library = self.found.iter().find(|library| is_sought(&library.name))?;
        Some(library.path.clone())
    }

    /// Whether libraries are missing, and `pmishim run` would supply them all.
    pub fn lacks_only_pmi(&self) -> bool {
        !self.missing.is_empty() && self.missing.iter().all(|name| is_pmi_library(name))
    }
}

impl Dependency {
    /// Other files of this name, which the loader passed by.
    pub fn shadowed_copies(&self) -> Vec<PathBuf> {
        let mut seen = Vec::new();
        if let Ok(used) = self.path.canonicalize() {
            seen.push(used);
        }
        let mut copies = Vec::new();
        for file in places_for(&self.name) {
            if let Ok(real) = file.canonicalize()
                && !seen.contains(&real)
            {
                seen.push(real);
                copies.push(file);
            }
        }
        copies
    }
}

pub fn is_pmi_library(name: &str) -> bool {
    name.starts_with("libpmi.so") || name.starts_with("libpmi2.so") || name.starts_with("libpmishim.so")
}

pub fn is_libpmix(name: &str) -> bool {
    name.starts_with("libpmix.so")
}

/// The file that `dlopen` would give to a caller that has no search path of its own.
pub fn find_library(name: &str) -> Option<PathBuf> {
    if name.contains('/') {
        return Some(name.into());
    }
    places_for(name).into_iter().find(|file| file.is_file())
}

/// Where a library of this name may be: on `LD_LIBRARY_PATH`, in the loader's cache, or in a system folder.
fn places_for(name: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for folder in folders_in("LD_LIBRARY_PATH") {
        files.push(folder.join(name));
    }
    if let Ok(cache) = capture(Command::new("/sbin/ldconfig").arg("-p")) {
        for line in cache.text.lines() {
            if let Some((_, file)) = line.split_once(" => ")
                && Path::new(file).ends_with(name)
            {
                files.push(file.into());
            }
        }
    }
    for folder in system_folders(&[""]) {
        files.push(folder.join(name));
    }
    files
}
