//! Finds out which protocol a command's program speaks, by reading files. Nothing is run.
//!
//! Every rank does this at every start, so all work is bounded, and whatever cannot be read counts as absent.

mod environment;
mod input;
mod linked;
mod loader;
mod loader_cache;
mod object;
mod python;
mod script;
mod search;
mod wrappers;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

pub use self::environment::Environment;
use self::loader::Loader;
use self::object::Object;
use self::search::Search;

#[derive(Clone, Debug)]
pub struct Client {
    pub kind: Kind,
    /// The program or Python module that showed it.
    pub file: PathBuf,
    /// The one that it would load. An Open MPI 4 with its own copy built in has none.
    pub libpmix: Option<PathBuf>,
    /// Whether the command surely runs this program, and the program speaks nothing else.
    pub is_certain: bool,
    /// The file that holds its MPI. A `PmiClient` has one if it is an MPICH that links a PMI library.
    pub mpi_library: Option<PathBuf>,
    /// The library that would get its PMI calls.
    pub pmi_library: Option<PathBuf>,
    /// The variables that the command gives it.
    pub environment: Environment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    OpenMpi {
        major: u32,
    },
    /// It has a built-in PMI-1 client. MVAPICH is one too.
    Mpich,
    PmixOnlyMpich,
    IntelMpi,
    Flux,
    /// It links libpmix itself.
    PmixClient,
    /// It links libpmi, libpmi2 or pmishim, or has a built-in client of the wire protocol.
    PmiClient,
}

impl Client {
    /// The file that it would get from `dlopen`.
    pub fn find_library(&self, name: &OsStr) -> Option<PathBuf> {
        let caller = Object::open(self.mpi_library.as_ref().unwrap_or(&self.file))?;
        Some(Loader::new(&caller, &self.environment, &[]).open(name)?.path)
    }

    /// Whether its own code has a call that spawns or joins another job. Its libraries are not read.
    pub fn may_reach_other_jobs(&self) -> bool {
        const CALLS: &str =
            "MPI_Comm_spawn MPI_Comm_spawn_multiple MPI_Comm_connect MPI_Comm_accept MPI_Comm_join";
        let Some(object) = Object::open(&self.file) else { return true };
        for name in CALLS.split(' ') {
            let fortran = name.to_lowercase();
            if [name, &format!("{fortran}_"), &format!("{fortran}_f08_")]
                .iter()
                .any(|name| object.names_symbol(name))
            {
                return true;
            }
        }
        object.names_symbol("PMIx_Spawn") || object.names_symbol("PMIx_Connect")
    }

    /// Whether it is an Open MPI before version 5 that has this component in its `pmix` framework.
    pub fn has_pmix_component(&self, name: &str) -> bool {
        let Some(libmpi) = &self.mpi_library else { return false };
        let folders = linked::component_folders(libmpi, &self.environment);
        folders.iter().any(|folder| folder.join(format!("mca_pmix_{name}.so")).is_file())
    }
}

impl Kind {
    pub fn name(self) -> String {
        match self {
            Self::OpenMpi { major } => format!("Open MPI {major}"),
            Self::Mpich => "MPICH".to_owned(),
            Self::PmixOnlyMpich => "MPICH built for PMIx".to_owned(),
            Self::IntelMpi => "Intel MPI".to_owned(),
            Self::Flux => "Flux".to_owned(),
            Self::PmixClient => "a PMIx client".to_owned(),
            Self::PmiClient => "a PMI client".to_owned(),
        }
    }

    pub fn is_mpi(self) -> bool {
        matches!(self, Self::OpenMpi { .. } | Self::Mpich | Self::PmixOnlyMpich | Self::IntelMpi)
    }

    pub fn needs_pmix(self) -> bool {
        matches!(self, Self::OpenMpi { .. } | Self::PmixOnlyMpich | Self::PmixClient)
    }
}

/// The client that `command` would start in this process's environment and folder.
///
/// `None` if there is no sign of one, if the signs conflict, or if the program is inside a container's image.
pub fn identify(command: &[OsString]) -> Option<Client> {
    let mut search = Search::default();
    search.follow(command, &Environment::default());
    search.conclusion()
}
