//! The section on a program: what its MPI and PMI libraries resolve to. The program is never run.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::Serialize;

use super::clients::{self, Client, Kind};
use super::contents::{file_holds, is_pmishim};
use super::loader::Dependencies;
use crate::client::{self, Environment};
use crate::shell;

const SYMBOLS_SHOWN: usize = 10;

#[derive(Serialize)]
pub struct Program {
    path: PathBuf,
    libraries: Vec<Library>,
    missing_libraries: Vec<String>,
    undefined_symbols: Vec<String>,
    start: Client,
    /// What `run` would take it for.
    #[serde(serialize_with = "serialize_client")]
    client: Option<client::Client>,
    /// The whole command, quoted for a shell.
    #[serde(skip)]
    typed: String,
}

fn serialize_client<S: serde::Serializer>(
    client: &Option<client::Client>,
    out: S,
) -> Result<S::Ok, S::Error> {
    let Some(client) = client else { return out.serialize_none() };
    let fields = serde_json::json!({
        "name": client.kind.name(),
        "is_mpi": client.kind.is_mpi(),
        "needs_pmix": client.kind.needs_pmix(),
        "is_certain": client.is_certain,
        "file": client.file.to_string_lossy(),
        "libpmix": client.libpmix.as_ref().map(|path| path.to_string_lossy()),
    });
    fields.serialize(out)
}

#[derive(Serialize)]
struct Library {
    name: String,
    path: PathBuf,
    /// Other files of this name, which the loader passed by.
    shadows: Vec<PathBuf>,
}

impl Program {
    pub fn examine(given: &Path, arguments: &[OsString]) -> Result<Self> {
        let path = locate(given);
        if !is_executable_file(&path) {
            bail!("there is no program {}: it is absent, or not an executable file", given.display());
        }
        let mut command = vec![OsString::from(&path)];
        command.extend_from_slice(arguments);
        let client = client::identify(&command);
        // A script may yet change the library path, so a guessed program's libraries prove nothing.
        let (examined, environment) = match &client {
            Some(client) if client.is_certain => (client.file.clone(), client.environment.clone()),
            _ => (path.clone(), Environment::default()),
        };
        let dependencies = Dependencies::of(&examined, &environment)?;
        let typed = quoted_command(given, &path, arguments);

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
            let (name, kind) = classify(&examined, &libraries, &dependencies.missing);
            Client::new(name.to_owned(), kind, &quoted_command(&path, &path, arguments))
        };
        Ok(Self {
            path,
            libraries,
            missing_libraries: dependencies.missing,
            undefined_symbols: dependencies.undefined_symbols,
            start,
            client,
            typed,
        })
    }

    pub fn client(&self) -> Option<&client::Client> {
        self.client.as_ref()
    }

    pub fn typed(&self) -> &str {
        &self.typed
    }

    /// Why the loader would refuse it.
    pub fn flaw(&self) -> Option<String> {
        if !self.missing_libraries.is_empty() {
            return Some(format!("the loader does not find {}", self.missing_libraries.join(", ")));
        }
        if !self.undefined_symbols.is_empty() {
            return Some("its libraries lack symbols that it needs (see below)".to_owned());
        }
        None
    }

    pub fn lacks_only_pmi(&self) -> bool {
        !self.missing_libraries.is_empty() && self.missing_libraries.iter().all(|name| is_pmi_library(name))
    }

    pub fn describe(&self) -> Vec<String> {
        let mut lines = vec![self.path.display().to_string()];
        if let Some(client) = &self.client
            && client.file != self.path
        {
            let verb = if client.is_certain { "runs" } else { "seems to use" };
            lines.push(format!("{verb} {}", client.file.display()));
        }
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
        if self.start.is_alternative() {
            lines.extend(self.start.describe());
        }
        lines
    }
}

/// It keeps the name that was given, unless a shell would not find the program by it.
fn quoted_command(given: &Path, located: &Path, arguments: &[OsString]) -> String {
    let program = if located.is_absolute() { given } else { located };
    let mut words = vec![shell::quoted(&program.to_string_lossy())];
    for argument in arguments {
        words.push(shell::quoted(&argument.to_string_lossy()));
    }
    words.join(" ")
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
        if is_pmishim(&pmi.path) {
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
    files.iter().any(|file| file_holds(file, text))
}
