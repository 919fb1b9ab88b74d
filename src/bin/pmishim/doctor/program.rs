//! The section on a program: what its MPI and PMI libraries resolve to. The program is never run.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use pmishim::launcher::is_set;
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::client::Client;
use super::loader::Dependencies;
use super::recipes::{Recipe, find_on_path};
use crate::shell;

const SYMBOLS_SHOWN: usize = 10;
/// How the names of MPI and PMI libraries begin.
const LIBRARIES_SHOWN: [&str; 3] = ["libmpi", "libopen_mpi", "libpmi"];

pub struct Program {
    path: PathBuf,
    /// The whole command, quoted for a shell.
    pub typed: String,
    pub dependencies: Dependencies,
    pub client: Option<Client>,
    libraries: Vec<Library>,
    recipe: Recipe,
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
        let dependencies = Dependencies::of(&path)?;
        let mut client = Client::recognise(&path, arguments, &dependencies);
        // A whole job may have an MPI or pmishim preloaded. That makes no client of its shells and tools.
        if is_set("LD_PRELOAD")
            && Client::recognise(&path, arguments, &Dependencies::without_preloads(&path)?).is_none()
        {
            client = None;
        }

        let mut libraries = Vec::new();
        for dependency in &dependencies.found {
            if LIBRARIES_SHOWN.iter().any(|start| dependency.name.starts_with(start)) {
                let shadows = dependency.shadowed_copies();
                libraries.push(Library {
                    name: dependency.name.clone(),
                    path: dependency.path.clone(),
                    shadows,
                });
            }
        }
        // The name that was given stays, unless a shell would not find the program by it.
        let typed = quoted_command(if path.is_absolute() { given } else { &path }, arguments);
        let recipe = Recipe::for_program(client.as_ref(), &quoted_command(&path, arguments));
        Ok(Self { path, typed, dependencies, client, libraries, recipe })
    }

    /// Why the loader would refuse it.
    pub fn flaw(&self) -> Option<String> {
        let Dependencies { missing, undefined_symbols, error, .. } = &self.dependencies;
        if let Some(error) = error {
            return Some(format!("the loader refuses {error}"));
        }
        if !missing.is_empty() {
            return Some(format!("the loader does not find {}", missing.join(", ")));
        }
        if !undefined_symbols.is_empty() {
            return Some("its libraries lack symbols that it needs (see below)".to_owned());
        }
        None
    }

    pub fn describe(&self) -> Vec<String> {
        let Dependencies { missing, undefined_symbols, .. } = &self.dependencies;
        let mut lines = vec![self.path.display().to_string()];
        for library in &self.libraries {
            lines.push(format!("{} => {}", library.name, library.path.display()));
            for copy in &library.shadows {
                lines.push(format!("    shadows {}", copy.display()));
            }
        }
        for name in missing {
            lines.push(format!("{name} => not found"));
        }
        for symbol in undefined_symbols.iter().take(SYMBOLS_SHOWN) {
            lines.push(format!("undefined symbol: {symbol}"));
        }
        if !undefined_symbols.is_empty() {
            lines.push(format!(
                "    {} in all: an older library is probably found before the one it was built with. \
                 Check LD_LIBRARY_PATH",
                undefined_symbols.len()
            ));
        }
        if self.recipe.is_alternative() {
            lines.extend(self.recipe.describe());
        }
        lines
    }
}

impl Serialize for Program {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let client = self.client.as_ref().map(|client| {
            json!({
                "name": client.kind.to_string(),
                "is_mpi": client.kind.is_mpi(),
                "needs_pmix": client.kind.needs_pmix(),
                "is_certain": client.is_certain,
                "file": self.path.to_string_lossy(),
                "libpmix": client.libpmix.as_ref().map(|path| path.to_string_lossy()),
            })
        });
        let mut fields = out.serialize_struct("Program", 6)?;
        fields.serialize_field("path", &self.path)?;
        fields.serialize_field("libraries", &self.libraries)?;
        fields.serialize_field("missing_libraries", &self.dependencies.missing)?;
        fields.serialize_field("undefined_symbols", &self.dependencies.undefined_symbols)?;
        fields.serialize_field("start", &self.recipe)?;
        fields.serialize_field("client", &client)?;
        fields.end()
    }
}

fn quoted_command(program: &Path, arguments: &[OsString]) -> String {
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
    match find_on_path(given) {
        Some(path) => path,
        None => Path::new(".").join(given),
    }
}

fn is_executable_file(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0)
}
