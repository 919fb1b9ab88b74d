//! PMIx, through a libpmix of any version from 2.2 on that is found at run time.

mod advice;
mod barrier;
mod client;
mod connection;
mod groups;
mod names;
mod neighbours;
pub mod objects;
mod placement;
mod reading;
mod remote_readers;
mod shared_store;
mod spawn;
mod task_history;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::shared_store::SharedStore;
pub use self::task_history::lend_tasks_place;
use super::Backend;
use super::provider::{Evidence, Joining, Opened, Provider};
use super::search::{self, Search};
use super::singleton::Singleton;
use crate::launcher::{self, is_set, variable};
use crate::model::error::{Error, Result};
use crate::observe::watchdog::Scope;
use crate::settings::Settings;
use crate::settings::workaround::{self, Planned};
use crate::sys::loader::Library;
use crate::sys::pmix::{self, Version};
use crate::sys::{environment, resources};

pub struct Pmix;

const SEARCH: Search = Search { names: &["libpmix.so.2", "libpmix.so"], ask_launcher: true, usual_places };

fn usual_places() -> Vec<PathBuf> {
    let mut roots = Vec::new();
    for name in ["PMIX_INSTALL_PREFIX", "MPI_ROOT", "OPAL_PREFIX", "JSM_ROOT"] {
        roots.extend(launcher::folders_in(name));
    }
    // jsrun's PMIx is in the Spectrum MPI tree.
    for root in ["/opt/ibm/spectrum_mpi/jsm_pmix", "/opt/ibm/spectrum_mpi", "/opt/ibm/jsm", "/opt/pmix"] {
        roots.push(root.into());
    }
    let mut places = Vec::new();
    for root in roots {
        places.extend([root.join("lib"), root.join("lib64")]);
    }
    places.extend(search::system_folders(&["", "pmix2/lib", "pmix/lib", "openmpi/lib"]));
    places
}

impl Provider for Pmix {
    fn name(&self) -> &'static str {
        "pmix"
    }

    fn evidence(&self, settings: &Settings) -> Evidence {
        let namespace = match variable("PMIX_NAMESPACE") {
            Some(namespace) if is_set("PMIX_RANK") => namespace,
            _ => return Evidence::Missing("PMIX_NAMESPACE and PMIX_RANK are not both set".into()),
        };
        match launcher::why_pmix_is_stale(&namespace) {
            Some(why) if !settings.asks_only_for(self.name()) => Evidence::Stale(why),
            _ => Evidence::Found(format!("PMIX_NAMESPACE={namespace} is set")),
        }
    }

    fn search(&self) -> Option<&'static Search> {
        Some(&SEARCH)
    }

    fn workarounds(&self, settings: &Settings) -> Vec<Planned> {
        let choices = &settings.workarounds;
        let plans = [
            plan_hash_store(settings, why_not_shared_store().as_deref()),
            choices.plan(&workaround::PMIX_NATIVE_SECURITY, None, &[("PMIX_MCA_psec", "native")]),
            choices.plan(&workaround::PMIX_CLEAR_ENV, None, &[]),
        ];
        plans.into_iter().flatten().collect()
    }

    fn open(&self, _: &Settings, candidate: &Path) -> Result<Opened, String> {
        let library = Library::open(candidate)?;
        let (Some(version), Some(object)) = (Version::of(&library), library.object_of(c"PMIx_Init")) else {
            return Err(format!("{} is not a PMIx library", candidate.display()));
        };
        if version.release < (2, 2) {
            let (major, minor) = version.release;
            return Err(format!(
                "{} is PMIx {major}.{minor}, and 2.2 or later is needed",
                object.path.display()
            ));
        }
        Ok(Opened { library, file: object.path, version: version.text })
    }

    fn connect(&self, mut joining: Joining<'_>) -> Result<Arc<dyn Backend>> {
        const ADVICE: &str = "The launcher's PMIx server on this node does not answer. Check that its \
            daemon is running, and that the PMIX_* variables were not inherited from another job";
        if joining.history.has_joined {
            return Err(Error::failed(
                "this process has finalized, and PMIx servers often hang when a process connects again. \
                 Start it through `pmishim run`, which stays connected",
            ));
        }
        joining.announce("PMIx_Init waits for the server", Scope::Node, ADVICE);
        let store = SharedStore::enter();
        if let Err(refusal) = task_history::check_server_admits_program(store.as_ref()) {
            if launcher::guess().size != Some(1) {
                return Err(refusal);
            }
            log::info!("the PMIx server takes no second program, and a job of one task needs none");
            return Singleton.connect(joining);
        }
        // Decided only now, under the store's lock.
        let mut late_workarounds = Vec::new();
        if store.as_ref().is_some_and(|store| store.is_given_up) {
            let why = "a task of this node has had its one place in the shared-memory store";
            late_workarounds.extend(plan_hash_store(&joining.observer.settings, Some(why)));
        }
        let _variables = workaround::apply(&late_workarounds);
        let Opened { library, file, version } = joining.take_library()?;
        let pmix = pmix::Client::connect(library.keep()).map_err(|failure| {
            Error::failed(format!(
                "{failure}. {}. The library is {} ({version}); PMISHIM_PMIX_LIBRARY selects another",
                resources::shortage_or(&advice::for_failed_init(&failure)),
                file.display()
            ))
        })?;
        let client = client::Client::new(pmix, store.as_ref(), &joining.observer.settings)?;
        if joining.workarounds.iter().any(|plan| *plan.workaround == workaround::PMIX_CLEAR_ENV) {
            clear_launchers_variables();
        }
        Ok(Arc::new(client))
    }
}

fn plan_hash_store(settings: &Settings, why: Option<&str>) -> Option<Planned> {
    settings.workarounds.plan(&workaround::PMIX_HASH_STORE, why, &[("PMIX_MCA_gds", "hash")])
}

/// Why the server's shared-memory store cannot be used, if it cannot.
fn why_not_shared_store() -> Option<String> {
    let folder = launcher::pmix::store_folder(launcher::OWN)?;
    if let Ok(entries) = Path::new(&folder).read_dir() {
        for entry in entries.flatten() {
            // The ranks keep folders of their own there.
            if !entry.file_name().as_encoded_bytes().starts_with(b"pmishim-") {
                return None;
            }
        }
    }
    Some(format!("the shared-memory store in {folder} is out of reach"))
}

fn clear_launchers_variables() {
    let mut names = Vec::new();
    for (name, _) in std::env::vars_os() {
        let name = name.into_encoded_bytes();
        // PMIX_MCA_* are settings, which a nested job should keep.
        if name.starts_with(b"PMIX_") && !name.starts_with(b"PMIX_MCA_") {
            names.push(name);
        }
    }
    environment::remove(&names.iter().map(Vec::as_slice).collect::<Vec<_>>());
}
