//! All that `doctor` asks of the library: its settings, and what each back end's provider says.

use std::path::{Path, PathBuf};

use pmishim::backend::cray::checks;
pub use pmishim::backend::provider::Evidence;
use pmishim::backend::search;
pub use pmishim::backend::search::Candidate;
use pmishim::backend::{select, table};
use pmishim::launcher;
use pmishim::session::Process;
use pmishim::settings::Settings;
use serde::{Deserialize, Serialize};

use super::apinfo::{self, Apinfo};

/// The library as `PMI_Init` would find it in this environment.
pub struct Providers {
    settings: Settings,
}

/// What a back end's provider says, with no library loaded.
pub struct Offer {
    pub name: &'static str,
    pub evidence: Evidence,
    pub needs_library: bool,
    /// The files that may be its library, best first.
    pub candidates: Vec<Candidate>,
    /// Advice on how to name the right library.
    pub how_to_choose: String,
    pub workarounds: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Loaded {
    pub file: PathBuf,
    pub version: String,
}

impl Providers {
    pub fn new() -> Self {
        Self { settings: Process::read_settings() }
    }

    pub fn host(&self) -> String {
        pmishim::sys::process::hostname()
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        launcher::variable(name)
    }

    pub fn setting_problems(&self) -> Vec<String> {
        self.settings.problems.clone()
    }

    /// The back ends, in the order in which `PMI_Init` tries them.
    pub fn offers(&self) -> Vec<Offer> {
        let mut offers = Vec::new();
        for &name in &self.settings.backends {
            let Some(provider) = table::provider(name) else { continue };
            let mut candidates = Vec::new();
            if let Some(search) = provider.search() {
                candidates.extend(search.candidates(&self.settings, name));
            }
            offers.push(Offer {
                name,
                evidence: provider.evidence(&self.settings),
                needs_library: provider.search().is_some(),
                candidates,
                how_to_choose: select::how_to_choose(name),
                workarounds: provider.workarounds(&self.settings).iter().map(ToString::to_string).collect(),
            });
        }
        offers
    }

    /// Loads a library into this process, which it may crash or hang.
    pub fn load(&self, backend: &str, path: &Path) -> Result<Loaded, String> {
        let Some(provider) = table::provider(backend) else {
            return Err("there is no such back end".to_owned());
        };
        let opened = provider.open(&self.settings, path)?;
        let loaded = Loaded { file: opened.file.clone(), version: opened.version.clone() };
        // Unloading it would run its destructors.
        std::mem::forget(opened);
        Ok(loaded)
    }

    /// `None` without `PALS_APINFO`.
    pub fn apinfo(&self) -> Option<Apinfo> {
        let inspection = checks::inspect()?;
        let mut described = Apinfo { path: inspection.path, ..Apinfo::default() };
        for finding in &inspection.findings {
            described.findings.push(finding.text().to_owned());
        }
        if let Some(file) = &inspection.apinfo {
            described.version = Some(file.version);
            described.size = Some(file.node_of_rank.len());
            for (host, ranks) in file.hosts.iter().zip(file.ranks_per_node()) {
                described.nodes.push(apinfo::Node { host: host.clone(), ranks });
            }
        }
        Some(described)
    }
}

/// The folders that a variable such as `PATH` lists.
pub fn folders_in(variable: &str) -> Vec<PathBuf> {
    launcher::folders_in(variable)
}

pub fn system_library_folders() -> Vec<PathBuf> {
    search::system_folders(&[""])
}

/// Ends the process without running any library's destructors.
pub fn exit_now() -> ! {
    pmishim::sys::process::exit_now(0)
}
