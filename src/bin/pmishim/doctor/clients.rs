//! The PMI clients that `doctor` knows, and how each is started.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Serialize;

use super::capture::capture;
use super::providers;
use crate::{library, prefix, shell};

#[derive(Clone, Copy)]
pub enum Kind {
    /// Up to 0.46, which obeys `PMI_LIBRARY`.
    OldFlux,
    Flux,
    IntelMpi,
    OpenMpi,
    /// MPICH and MVAPICH with their own client of the wire protocol.
    BuiltInClient,
    LinksPmishim,
    LinksOtherPmi,
    LacksPmi,
    Unknown,
}

/// An MPI library, known by a tool that comes with it.
struct MpiLibrary {
    name: &'static str,
    kind: Kind,
    tool: &'static str,
    version_option: Option<&'static str>,
}

const MPI_LIBRARIES: [MpiLibrary; 4] = [
    MpiLibrary { name: "Intel MPI", kind: Kind::IntelMpi, tool: "impi_info", version_option: None },
    MpiLibrary { name: "MVAPICH", kind: Kind::BuiltInClient, tool: "mpiname", version_option: Some("-v") },
    MpiLibrary {
        name: "MPICH",
        kind: Kind::BuiltInClient,
        tool: "mpichversion",
        version_option: Some("--version"),
    },
    MpiLibrary {
        name: "Open MPI",
        kind: Kind::OpenMpi,
        tool: "ompi_info",
        version_option: Some("--version"),
    },
];

#[derive(Serialize)]
pub struct Client {
    name: String,
    /// One of `run`, `preload`, `link`, `variable` and `native`.
    method: &'static str,
    command: String,
    note: &'static str,
}

impl Client {
    /// `program` is quoted for a shell.
    pub fn new(name: String, kind: Kind, program: &str) -> Self {
        let run = format!("LAUNCHER pmishim run -- {program}");
        let library = installed_library();
        match kind {
            Kind::OldFlux => Self {
                name,
                method: "variable",
                command: format!("LAUNCHER env PMI_LIBRARY={library} {program}"),
                note: "`LAUNCHER pmishim run -- flux start` works too, and needs no installed library",
            },
            Kind::Flux => Self {
                name,
                method: "run",
                command: run,
                note: "from 0.47 on Flux ignores PMI_LIBRARY; `flux start \
                       -o,-Sbroker.boot-method=libpmi:PATH` names the library",
            },
            Kind::IntelMpi => Self {
                name,
                method: "variable",
                command: format!("LAUNCHER env I_MPI_PMI_LIBRARY={library} {program}"),
                note: "`pmishim run` works too",
            },
            Kind::OpenMpi => Self {
                name,
                method: "native",
                command: format!("LAUNCHER {program}"),
                note: "it speaks PMIx itself. Under other launchers, use `LAUNCHER pmishim run -- PROGRAM`",
            },
            Kind::BuiltInClient => Self {
                name,
                method: "run",
                command: run,
                note: "its PMI client is built in, so a preloaded library may be ignored",
            },
            Kind::LinksPmishim => Self {
                name,
                method: "link",
                command: format!("LAUNCHER {program}"),
                note: "it is linked to pmishim already",
            },
            Kind::LinksOtherPmi => Self {
                name,
                method: "preload",
                command: format!("LAUNCHER env LD_PRELOAD={library} {program}"),
                note: "or link it again with `pkg-config --libs pmishim`",
            },
            Kind::LacksPmi => {
                Self { name, method: "run", command: run, note: "`run` supplies libpmi and libpmi2" }
            }
            Kind::Unknown => Self {
                name,
                method: "run",
                command: run,
                note: "no MPI or PMI library is in sight; `run` also serves one that is static or loaded later",
            },
        }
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

pub fn on_path() -> Vec<Client> {
    let mut clients = Vec::new();
    if let Some(tool) = find_on_path(Path::new("flux")) {
        clients.push(flux(&tool));
    }
    for mpi in MPI_LIBRARIES {
        let Some(tool) = find_on_path(Path::new(mpi.tool)) else { continue };
        let mut name = mpi.name.to_owned();
        if let Some(option) = mpi.version_option
            && let Some(version) = version_of(&tool, option)
        {
            name = format!("{name} {version}");
        }
        clients.push(Client::new(name, mpi.kind, "PROGRAM"));
    }
    clients
}

pub fn describe_all(clients: &[Client]) -> Vec<String> {
    clients.iter().flat_map(Client::describe).collect()
}

pub fn flux(tool: &Path) -> Client {
    let Some(version) = version_of(tool, "version") else {
        return Client::new("Flux".to_owned(), Kind::Flux, "flux start");
    };
    let kind = if is_old_flux(&version) { Kind::OldFlux } else { Kind::Flux };
    Client::new(format!("Flux {version}"), kind, "flux start")
}

fn is_old_flux(version: &str) -> bool {
    let numbers: Vec<&str> = version.split('.').collect();
    match numbers[..] {
        ["0", minor, ..] => minor.parse::<u32>().is_ok_and(|minor| minor <= 46),
        _ => false,
    }
}

pub fn find_on_path(name: &Path) -> Option<PathBuf> {
    for folder in providers::folders_in("PATH") {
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
