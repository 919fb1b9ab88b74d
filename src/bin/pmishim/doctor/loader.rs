//! What the dynamic loader would give a program, by `ldd` and `ldconfig`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow};

use super::capture::capture;
use super::providers;
use crate::client::Environment;

#[derive(Default)]
pub struct Dependencies {
    pub found: Vec<Dependency>,
    pub missing: Vec<String>,
    /// Also the symbol versions that a library lacks.
    pub undefined_symbols: Vec<String>,
}

pub struct Dependency {
    pub name: String,
    pub path: PathBuf,
}

impl Dependencies {
    pub fn of(program: &Path, environment: &Environment) -> Result<Self> {
        let mut ldd = Command::new("ldd");
        ldd.env("LC_ALL", "C").arg("-r").arg(program);
        for name in ["LD_LIBRARY_PATH", "LD_PRELOAD"] {
            ldd.env(name, environment.variable(name).unwrap_or_default());
        }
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
            return;
        }
        if line.contains(": version `") {
            self.undefined_symbols.push(line.replace('\t', " "));
            return;
        }
        let entry = match line.rsplit_once(" (0x") {
            Some((entry, _address)) => entry,
            None => line,
        };
        match entry.split_once(" => ") {
            Some((name, "not found")) => self.missing.push(name.to_owned()),
            Some((name, path)) => self.found.push(Dependency { name: name.to_owned(), path: path.into() }),
            // A preloaded library is listed by its path alone.
            None => {
                let name = entry.rsplit('/').next().unwrap_or(entry);
                self.found.push(Dependency { name: name.to_owned(), path: entry.into() });
            }
        }
    }
}

impl Dependency {
    /// Other files of this name, which the loader passed by.
    pub fn shadowed_copies(&self) -> Vec<PathBuf> {
        let mut folders = providers::folders_in("LD_LIBRARY_PATH");
        folders.extend(providers::system_library_folders());
        let mut files: Vec<PathBuf> = folders.iter().map(|folder| folder.join(&self.name)).collect();
        files.extend(cached_files(&self.name));

        let mut seen = Vec::new();
        if let Ok(used) = self.path.canonicalize() {
            seen.push(used);
        }
        let mut copies = Vec::new();
        for file in files {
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

/// The files called `name` in the loader's cache.
fn cached_files(name: &str) -> Vec<PathBuf> {
    let Ok(listing) = capture(Command::new("/sbin/ldconfig").arg("-p")) else { return Vec::new() };
    let mut files = Vec::new();
    for line in listing.text.lines() {
        if let Some((_, file)) = line.split_once(" => ")
            && Path::new(file).ends_with(name)
        {
            files.push(PathBuf::from(file));
        }
    }
    files
}
