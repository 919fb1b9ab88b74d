//! What a program's MPI and PMI libraries resolve to. The program itself is never run.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow, ensure};
use pmishim::backend::search;
use serde::Serialize;

use super::clients::{self, Client, Kind};
use super::probe;
use crate::env::sh_quoted;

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

pub fn examine(given: &Path) -> Result<Program> {
    let path = if given.components().count() == 1 {
        clients::find_on_path(given).unwrap_or_else(|| Path::new(".").join(given))
    } else {
        given.to_owned()
    };
    let is_program = path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0);
    ensure!(is_program, "there is no program {}: it is absent, or not an executable file", given.display());
    let (_, listing) = probe::capture(Command::new("ldd").env("LC_ALL", "C").arg("-r").arg(&path))
        .map_err(|why| anyhow!("ldd {why}"))?;

    let (mut libraries, mut missing_libraries, mut undefined_symbols) = (Vec::new(), Vec::new(), Vec::new());
    for line in listing.lines().map(str::trim) {
        if let Some(symbol) = line
            .split_once("undefined symbol: ")
            .map(|(_, symbol)| symbol)
            .or(line.contains(": version `").then_some(line))
        {
            undefined_symbols.push(symbol.replace('\t', " "));
            continue;
        }
        let line = line.rsplit_once(" (0x").map_or(line, |(line, _)| line);
        // A preloaded library is listed by its path alone.
        let (name, file) =
            line.split_once(" => ").unwrap_or_else(|| (line.rsplit('/').next().unwrap_or(line), line));
        if file == "not found" {
            missing_libraries.push(name.to_owned());
        } else if name.starts_with("libmpi") || name.starts_with("libpmi") {
            libraries.push(Library {
                name: name.to_owned(),
                path: file.into(),
                shadows: other_copies(name, file.as_ref()),
            });
        }
    }
    let start = if path.ends_with("flux") {
        clients::flux(&path)
    } else {
        let (name, kind) = classify(&path, &libraries, &missing_libraries);
        Client::new(name.to_owned(), kind, &sh_quoted(&path.to_string_lossy()))
    };
    Ok(Program { path, libraries, missing_libraries, undefined_symbols, start })
}

fn other_copies(name: &str, used: &Path) -> Vec<PathBuf> {
    let cache = probe::capture(Command::new("/sbin/ldconfig").arg("-p"))
        .map(|(_, listing)| listing)
        .unwrap_or_default();
    let cached = cache
        .lines()
        .filter_map(|line| Some(PathBuf::from(line.split_once(" => ")?.1)))
        .filter(|file| file.ends_with(name));
    let folders = search::folders_in("LD_LIBRARY_PATH").into_iter().chain(search::system_folders(&[""]));
    let mut seen: Vec<PathBuf> = used.canonicalize().into_iter().collect();
    let is_new = |file: &PathBuf| {
        file.canonicalize().is_ok_and(|real| {
            !seen.contains(&real) && {
                seen.push(real);
                true
            }
        })
    };
    folders.map(|folder| folder.join(name)).chain(cached).filter(is_new).collect()
}

/// Tells the client by texts that only it holds.
fn classify(program: &Path, libraries: &[Library], missing: &[String]) -> (&'static str, Kind) {
    let holds = |file: &Path, text: &str| {
        std::fs::read(file).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text))
    };
    let is_pmi =
        |name: &str| ["libpmi.", "libpmi2.", "libpmishim."].iter().any(|prefix| name.starts_with(prefix));
    let mpi = || {
        libraries.iter().filter(|library| library.name.starts_with("libmpi")).map(|library| &*library.path)
    };
    let any_holds = |text| mpi().chain([program]).any(|file| holds(file, text));
    match libraries.iter().find(|library| is_pmi(&library.name)) {
        Some(library) if holds(&library.path, "pmishim_version") => {
            ("a client of pmishim", Kind::LinksPmishim)
        }
        Some(_) => ("a client of another PMI library", Kind::LinksOtherPmi),
        None if missing.iter().any(|name| is_pmi(name)) => {
            ("a client of a PMI library that is missing", Kind::LacksPmi)
        }
        None if mpi().any(|file| holds(file, "I_MPI_PMI_LIBRARY")) => ("Intel MPI", Kind::IntelMpi),
        None if any_holds("ompi_mpi_comm_world") => ("Open MPI", Kind::OpenMpi),
        None if any_holds("barrier_in") => ("MPICH or a client like it", Kind::BuiltInClient),
        None => ("an unknown client", Kind::Unknown),
    }
}

impl Program {
    pub fn can_start(&self) -> bool {
        self.missing_libraries.is_empty() && self.undefined_symbols.is_empty()
    }

    pub fn describe(&self) -> Vec<String> {
        let mut lines = vec![self.path.display().to_string()];
        for library in &self.libraries {
            lines.push(format!("{} => {}", library.name, library.path.display()));
            lines.extend(library.shadows.iter().map(|copy| format!("    shadows {}", copy.display())));
        }
        lines.extend(self.missing_libraries.iter().map(|name| format!("{name} => not found")));
        lines.extend(
            self.undefined_symbols
                .iter()
                .take(SYMBOLS_SHOWN)
                .map(|symbol| format!("undefined symbol: {symbol}")),
        );
        if !self.undefined_symbols.is_empty() {
            let count = self.undefined_symbols.len();
            lines.push(format!(
                "    {count} in all: an older library is probably found before the one it \
                was built with. Check LD_LIBRARY_PATH"
            ));
        }
        lines.extend(self.start.describe());
        lines
    }
}
