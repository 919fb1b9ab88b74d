//! How to start a client, and which clients are on `PATH`.

use std::path::{Path, PathBuf};
use std::process::Command;

use pmishim::launcher::folders_in;
use serde::Serialize;

use super::capture::capture;
use super::client::{Client, ClientKind, is_pmishim};
use crate::{library, prefix, shell};

/// How a client gets to its launcher.
#[derive(Clone, Copy)]
enum Method {
    Run,
    /// It obeys this variable, which names a PMI library.
    Variable(&'static str),
    Preload,
    Link,
    Native,
}

/// A method, and a note on it for the user.
type Advice = (Method, &'static str);

const FLUX: Advice = (
    Method::Run,
    "from 0.47 on Flux ignores PMI_LIBRARY; `flux start -o,-Sbroker.boot-method=libpmi:PATH` names the library",
);
const OLD_FLUX: Advice = (
    Method::Variable("PMI_LIBRARY"),
    "`LAUNCHER pmishim run -- flux start` works too, and needs no installed library",
);
const INTEL_MPI: Advice = (Method::Variable("I_MPI_PMI_LIBRARY"), "`pmishim run` works too");
const SPEAKS_PMIX: Advice =
    (Method::Native, "it speaks PMIx itself. Under other launchers, use `LAUNCHER pmishim run -- PROGRAM`");
const BUILT_IN: Advice = (Method::Run, "its PMI client is built in, so a preloaded library may be ignored");
const LINKS_PMISHIM: Advice = (Method::Link, "it is linked to pmishim already");
const LINKS_OTHER_PMI: Advice = (Method::Preload, "or link it again with `pkg-config --libs pmishim`");
const ANY_CLIENT: Advice =
    (Method::Run, "`run` offers PMI-1, PMI-2 and PMIx, and supplies libpmi and libpmi2");

/// An MPI library, known by a tool that comes with it.
struct MpiLibrary {
    name: &'static str,
    advice: Advice,
    tool: &'static str,
    version_option: Option<&'static str>,
}

const MPI_LIBRARIES: [MpiLibrary; 4] = [
    MpiLibrary { name: "Intel MPI", advice: INTEL_MPI, tool: "impi_info", version_option: None },
    MpiLibrary { name: "MVAPICH", advice: BUILT_IN, tool: "mpiname", version_option: Some("-v") },
    MpiLibrary { name: "MPICH", advice: BUILT_IN, tool: "mpichversion", version_option: Some("--version") },
    MpiLibrary {
        name: "Open MPI",
        advice: SPEAKS_PMIX,
        tool: "ompi_info",
        version_option: Some("--version"),
    },
];

#[derive(Serialize)]
pub struct Recipe {
    /// The client's.
    name: String,
    method: &'static str,
    command: String,
    note: &'static str,
}

impl Recipe {
    /// `program` is quoted for a shell.
    fn new(name: String, (method, note): Advice, program: &str) -> Self {
        let library = installed_library();
        let (method, command) = match method {
            Method::Run => ("run", format!("LAUNCHER pmishim run -- {program}")),
            Method::Variable(variable) => {
                ("variable", format!("LAUNCHER env {variable}={library} {program}"))
            }
            Method::Preload => ("preload", format!("LAUNCHER env LD_PRELOAD={library} {program}")),
            Method::Link => ("link", format!("LAUNCHER {program}")),
            Method::Native => ("native", format!("LAUNCHER {program}")),
        };
        Self { name, method, command, note }
    }

    pub fn for_program(client: Option<&Client>, program: &str) -> Self {
        let Some(client) = client else {
            return Self::new("an unknown client".to_owned(), ANY_CLIENT, program);
        };
        let advice = match (&client.pmi_library, client.kind) {
            (Some(library), _) if is_pmishim(library) => LINKS_PMISHIM,
            (Some(_), _) => LINKS_OTHER_PMI,
            (None, ClientKind::OpenMpi { .. } | ClientKind::PmixOnlyMpich | ClientKind::PmixClient) => {
                SPEAKS_PMIX
            }
            (None, ClientKind::IntelMpi) => INTEL_MPI,
            (None, ClientKind::Flux) => FLUX,
            (None, ClientKind::Mpich) => BUILT_IN,
            (None, ClientKind::PmiClient) => ANY_CLIENT,
        };
        Self::new(client.kind.to_string(), advice, program)
    }

    /// Whether it is a way to start that the verdict does not name.
    pub fn is_alternative(&self) -> bool {
        self.method == "variable" || self.method == "preload"
    }

    pub fn describe(&self) -> Vec<String> {
        vec![format!("{} ({}): {}", self.name, self.method, self.command), format!("    {}", self.note)]
    }
}

/// The installed library's path as a shell needs it, or a placeholder.
fn installed_library() -> String {
    match prefix::likeliest() {
        Ok(prefix) if prefix::is_installed(&prefix) => {
            shell::quoted(&prefix.join("lib").join(library::LINK_NAME).to_string_lossy())
        }
        _ => format!("/PATH/TO/{}", library::LINK_NAME),
    }
}

pub fn for_clients_on_path() -> Vec<Recipe> {
    let mut recipes = Vec::new();
    if let Some(tool) = find_on_path(Path::new("flux")) {
        recipes.push(flux(&tool));
    }
    for mpi in MPI_LIBRARIES {
        let Some(tool) = find_on_path(Path::new(mpi.tool)) else { continue };
        let mut name = mpi.name.to_owned();
        if let Some(option) = mpi.version_option
            && let Some(version) = version_of(&tool, option)
        {
            name = format!("{name} {version}");
        }
        recipes.push(Recipe::new(name, mpi.advice, "PROGRAM"));
    }
    recipes
}

fn flux(tool: &Path) -> Recipe {
    let Some(version) = version_of(tool, "version") else {
        return Recipe::new("Flux".to_owned(), FLUX, "flux start");
    };
    let advice = if is_old_flux(&version) { OLD_FLUX } else { FLUX };
    Recipe::new(format!("Flux {version}"), advice, "flux start")
}

fn is_old_flux(version: &str) -> bool {
    let numbers: Vec<&str> = version.split('.').collect();
    match numbers[..] {
        ["0", minor, ..] => minor.parse::<u32>().is_ok_and(|minor| minor <= 46),
        _ => false,
    }
}

pub fn find_on_path(name: &Path) -> Option<PathBuf> {
    for folder in folders_in("PATH") {
        let file = folder.join(name);
        if file.is_file() {
            return Some(file);
        }
    }
    None
}

/// The first word that `tool` prints that begins with a digit and holds a dot.
fn version_of(tool: &Path, argument: &str) -> Option<String> {
    let printed = capture(Command::new(tool).arg(argument)).ok()?;
    for word in printed.text.split_whitespace() {
        let word = word.trim_start_matches('v');
        if word.starts_with(|character: char| character.is_ascii_digit()) && word.contains('.') {
            return Some(word.to_owned());
        }
    }
    None
}
