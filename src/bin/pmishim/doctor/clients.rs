//! The PMI clients that `doctor` knows, and how each is started.

use std::path::{Path, PathBuf};
use std::process::Command;

use pmishim::backend::search;
use serde::Serialize;

use super::probe;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// By the second number of its version, if that is known.
    Flux(Option<u32>),
    IntelMpi,
    OpenMpi,
    /// MPICH and MVAPICH with their own client of the wire protocol.
    BuiltInClient,
    LinksPmishim,
    LinksOtherPmi,
    LacksPmi,
    Unknown,
}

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
        let library = crate::env::installed_library().unwrap_or_else(|| "/PATH/TO/libpmishim.so".to_owned());
        let (method, command, note) = match kind {
            Kind::Flux(Some(..=46)) => (
                "variable",
                format!("LAUNCHER env PMI_LIBRARY={library} flux start"),
                "`LAUNCHER pmishim run -- flux start` works too, and needs no installed library",
            ),
            Kind::Flux(_) => (
                "run",
                "LAUNCHER pmishim run -- flux start".to_owned(),
                "from 0.47 on Flux ignores PMI_LIBRARY; `flux start -o,-Sbroker.boot-method=libpmi:PATH` \
                 names the library",
            ),
            Kind::IntelMpi => (
                "variable",
                format!("LAUNCHER env I_MPI_PMI_LIBRARY={library} {program}"),
                "`pmishim run` works too",
            ),
            Kind::OpenMpi => (
                "native",
                format!("LAUNCHER {program}"),
                "it speaks PMIx itself. Under other launchers Open MPI 4 takes FLUX_JOB_ID=1 \
                 OMPI_MCA_pmix=flux with `pmishim run`",
            ),
            Kind::BuiltInClient => {
                ("run", run, "its PMI client is built in, so a preloaded library may be ignored")
            }
            Kind::LinksPmishim => ("link", format!("LAUNCHER {program}"), "it is linked to pmishim already"),
            Kind::LinksOtherPmi => (
                "preload",
                format!("LAUNCHER env LD_PRELOAD={library} {program}"),
                "or link it again with `pkg-config --libs pmishim`",
            ),
            Kind::LacksPmi => ("run", run, "`run` supplies libpmi and libpmi2"),
            Kind::Unknown => (
                "run",
                run,
                "no MPI or PMI library is in sight; `run` also serves one that is static or loaded later",
            ),
        };
        Self { name, method, command, note }
    }

    pub fn describe(&self) -> Vec<String> {
        vec![format!("{} ({}): {}", self.name, self.method, self.command), format!("    {}", self.note)]
    }
}

pub fn find_on_path(name: &Path) -> Option<PathBuf> {
    search::folders_in("PATH").into_iter().map(|folder| folder.join(name)).find(|file| file.is_file())
}

/// The first word that `tool` prints that begins with a digit and holds a dot.
fn version_of(tool: &Path, argument: &str) -> Option<String> {
    let (_, printed) = probe::capture(Command::new(tool).arg(argument)).ok()?;
    let is_version =
        |word: &&str| word.starts_with(|character: char| character.is_ascii_digit()) && word.contains('.');
    printed.split_whitespace().map(|word| word.trim_start_matches('v')).find(is_version).map(str::to_owned)
}

pub fn flux(tool: &Path) -> Client {
    let version = version_of(tool, "version").unwrap_or_default();
    let minor = version.strip_prefix("0.").and_then(|rest| rest.split('.').next()?.parse().ok());
    Client::new(format!("Flux {version}").trim().to_owned(), Kind::Flux(minor), "flux start")
}

pub fn on_path() -> Vec<Client> {
    let tools = [
        ("impi_info", "Intel MPI", Kind::IntelMpi, None),
        ("mpiname", "MVAPICH", Kind::BuiltInClient, Some("-v")),
        ("mpichversion", "MPICH", Kind::BuiltInClient, Some("--version")),
        ("ompi_info", "Open MPI", Kind::OpenMpi, Some("--version")),
    ];
    let libraries = tools.into_iter().filter_map(|(tool, name, kind, argument)| {
        let tool = find_on_path(tool.as_ref())?;
        let version = argument.and_then(|argument| version_of(&tool, argument)).unwrap_or_default();
        Some(Client::new(format!("{name} {version}").trim().to_owned(), kind, "PROGRAM"))
    });
    find_on_path("flux".as_ref()).map(|tool| flux(&tool)).into_iter().chain(libraries).collect()
}
