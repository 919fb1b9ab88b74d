//! The section on a program: what its MPI and PMI libraries resolve to. The program is never run.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::Serialize;

use super::clients::{self, Client, Kind};
use super::loader::Dependencies;
use crate::shell;

const SYMBOLS_SHOWN: usize = 10;

#[derive(Serialize)]
pub struct Program {
    path: PathBuf,
    libraries: Vec<Library>,
    missing_libraries: Vec<String>,
    undefined_symbols: Vec<String>,
    start: Client,
}

#[derive(Serialize)]
struct Library {
    name: String,
    path: PathBuf,
    /// Other files of this name, which the loader passed by.
    shadows: Vec<PathBuf>,
}

impl Program {
    pub fn examine(given: &Path) -> Result<Self> {
        let path = locate(given);
        if !is_executable_file(&path) {
            bail!("there is no program {}: it is absent, or not an executable file", given.display());
        }
        let dependencies = Dependencies::of(&path)?;

        let mut libraries = Vec::new();
        for dependency in dependencies.found {
            if dependency.name.starts_with("libmpi") || dependency.name.starts_with("libpmi") {
                let shadows = dependency.shadowed_copies();
                libraries.push(Library { name: dependency.name, path: dependency.path, shadows });
            }
        }
        let start = if path.ends_with("flux") {
            clients::flux(&path)
        } else {
            let (name, kind) = classify(&path, &libraries, &dependencies.missing);
            Client::new(name.to_owned(), kind, &shell::quoted(&path.to_string_lossy()))
        };
        Ok(Self {
            path,
            libraries,
            missing_libraries: dependencies.missing,
            undefined_symbols: dependencies.undefined_symbols,
            start,
        })
    }

    pub fn can_start(&self) -> bool {
        self.missing_libraries.is_empty() && self.undefined_symbols.is_empty()
    }

    pub fn describe(&self) -> Vec<String> {
        let mut lines = vec![self.path.display().to_string()];
        for library in &self.libraries {
            lines.push(format!("{} => {}", library.name, library.path.display()));
            for copy in &library.shadows {
                lines.push(format!("    shadows {}", copy.display()));
            }
        }
        for name in &self.missing_libraries {
            lines.push(format!("{name} => not found"));
        }
        for symbol in self.undefined_symbols.iter().take(SYMBOLS_SHOWN) {
            lines.push(format!("undefined symbol: {symbol}"));
        }
        if !self.undefined_symbols.is_empty() {
            lines.push(format!(
                "    {} in all: an older library is probably found before the one it was built with. \
                 Check LD_LIBRARY_PATH",
                self.undefined_symbols.len()
            ));
        }
        lines.extend(self.start.describe());
        lines
    }
}

/// A bare name is sought on `PATH`, and then in the current folder.
fn locate(given: &Path) -> PathBuf {
    if given.components().count() != 1 {
        return given.to_owned();
    }
    match clients::find_on_path(given) {
        Some(path) => path,
        None => Path::new(".").join(given),
    }
}

fn is_executable_file(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0)
}

/// Names the client, and tells its kind by texts that only that kind holds.
fn classify(program: &Path, libraries: &[Library], missing: &[String]) -> (&'static str, Kind) {
    if let Some(pmi) = libraries.iter().find(|library| is_pmi_library(&library.name)) {
        if any_holds(&[&pmi.path], "pmishim_version") {
            return ("a client of pmishim", Kind::LinksPmishim);
        }
        return ("a client of another PMI library", Kind::LinksOtherPmi);
    }
    if missing.iter().any(|name| is_pmi_library(name)) {
        return ("a client of a PMI library that is missing", Kind::LacksPmi);
    }

    let mut files: Vec<&Path> = Vec::new();
    for library in libraries {
        if library.name.starts_with("libmpi") {
            files.push(&library.path);
        }
    }
    if any_holds(&files, "I_MPI_PMI_LIBRARY") {
        return ("Intel MPI", Kind::IntelMpi);
    }
    // The others may also be linked statically.
    files.push(program);
    if any_holds(&files, "ompi_mpi_comm_world") {
        return ("Open MPI", Kind::OpenMpi);
    }
    if any_holds(&files, "barrier_in") {
        return ("MPICH or a client like it", Kind::BuiltInClient);
    }
    ("an unknown client", Kind::Unknown)
}

fn is_pmi_library(name: &str) -> bool {
    name.starts_with("libpmi.") || name.starts_with("libpmi2.") || name.starts_with("libpmishim.")
}

fn any_holds(files: &[&Path], text: &str) -> bool {
    for file in files {
        if let Ok(bytes) = std::fs::read(file)
            && String::from_utf8_lossy(&bytes).contains(text)
        {
            return true;
        }
    }
    false
}
