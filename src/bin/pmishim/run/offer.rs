//! Which ways in the program is offered, and whose PMIx server is behind them. No file of the program is read.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::Path;

use pmishim::backend::provider::Evidence;
use pmishim::backend::table;
use pmishim::launcher::{self, Family};
use pmishim::settings::{SPAWN_VARIABLE, Settings};
use pmishim::sys::procfs;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Serve {
    /// Every protocol: PMI-1 and PMI-2 on PMI_PORT, and PMIx
    Auto,
    /// PMI-1 and PMI-2 on PMI_FD
    Pmi,
    /// PMIx, by pmishim's own server
    Pmix,
}

impl Serve {
    /// A Flux instance can use no port, and up to 0.81 it hands the variables of a PMIx server on to its own jobs.
    pub fn for_command(self, words: &[OsString]) -> Self {
        if self == Self::Auto && starts_flux(words) { Self::Pmi } else { self }
    }
}

pub fn starts_flux(words: &[OsString]) -> bool {
    words.windows(2).any(|pair| {
        Path::new(&pair[0]).file_name().is_some_and(|name| name == "flux")
            && (pair[1] == "start" || pair[1] == "broker")
    })
}

/// The PMIx server of an mpirun or of jsrun, which offers more than ours: shared memory with spawned jobs, and
/// word of failed ranks.
///
/// It may admit one connection for each rank. So the wrapper joins the job only when the program turns out to
/// need that, and until then goes by the launcher's variables.
pub struct LaunchersServer {
    pub address: SocketAddr,
    pub namespace: String,
    pub rank: u32,
    pub size: u32,
    pub local_rank: u32,
    pub local_size: u32,
}

impl LaunchersServer {
    /// `None` under a launcher that has none, or none better than ours.
    pub fn find(settings: &Settings) -> Option<Self> {
        let claim = *launcher::claims()
            .first()
            .filter(|claim| matches!(claim.family, Family::OpenMpi | Family::Jsm))?;
        // A program learns from its environment that it was spawned, and only the session can tell us.
        if launcher::has_slurms_pmix() || launcher::is_set(SPAWN_VARIABLE) || !is_first_choice(settings) {
            return None;
        }
        Some(Self {
            address: launcher::pmix::server_address(launcher::OWN)?.rsplit_once("://")?.1.parse().ok()?,
            namespace: launcher::variable("PMIX_NAMESPACE")?,
            rank: claim.rank,
            size: claim.size?,
            local_rank: claim.local_rank?,
            local_size: claim.local_size?,
        })
    }
}

/// Whether the PMIx back end is the one that this process would join through.
fn is_first_choice(settings: &Settings) -> bool {
    let is_offered = |name: &&&str| {
        table::provider(name).is_some_and(|backend| matches!(backend.evidence(settings), Evidence::Found(_)))
    };
    settings.backends.iter().find(is_offered) == Some(&"pmix")
}

pub fn loaded_library(pid: u32, prefix: &str) -> Option<std::path::PathBuf> {
    procfs::find_mapped_file(pid, |file| {
        file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
    })
}
