//! PMIx, through a libpmix of any version from 2.2 on that is found at run time.

mod barrier;
mod client;
mod gate;
mod linger;
mod names;
pub mod objects;
mod placement;
mod reading;
mod spawn;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Backend;
use super::search::{self, Candidate, Search};
use super::select::{Evidence, Joining, Opened, Provider};
use crate::model::error::{Error, Result};
use crate::observe::watchdog::Scope;
use crate::settings::launcher::variable;
use crate::settings::workaround::{self, Planned};
use crate::sys::environment;
use crate::sys::loader::Library;
use crate::sys::pmix::{self, types};

pub struct Pmix;

static SEARCH: Search = Search { names: &["libpmix.so.2", "libpmix.so"], ask_launcher: true, usual_places };

fn usual_places() -> Vec<PathBuf> {
    let roots = ["PMIX_INSTALL_PREFIX", "MPI_ROOT", "OPAL_PREFIX", "JSM_ROOT"]
        .into_iter()
        .flat_map(search::folders_in);
    // jsrun's PMIx is in the Spectrum MPI tree.
    let fixed = ["/opt/ibm/spectrum_mpi/jsm_pmix", "/opt/ibm/spectrum_mpi", "/opt/ibm/jsm", "/opt/pmix"]
        .map(PathBuf::from);
    let installs = roots.chain(fixed).flat_map(|root| [root.join("lib"), root.join("lib64")]);
    installs.chain(search::system_folders(&["", "pmix2/lib", "pmix/lib", "openmpi/lib"])).collect()
}

impl Provider for Pmix {
    fn evidence(&self) -> Evidence {
        match (variable("PMIX_NAMESPACE"), variable("PMIX_RANK")) {
            (Some(namespace), Some(_)) => Evidence::Found(format!("PMIX_NAMESPACE={namespace} is set")),
            _ => Evidence::Missing("PMIX_NAMESPACE and PMIX_RANK are not both set".into()),
        }
    }

    fn search(&self) -> Option<&'static Search> {
        Some(&SEARCH)
    }

    fn workarounds(&self) -> Vec<Planned> {
        let stores = ["PMIX_DSTORE_21_BASE_PATH", "PMIX_DSTORE_ESH_BASE_PATH", "PMIX_SERVER_TMPDIR"];
        let is_out_of_reach = |folder: &String| {
            Path::new(folder).read_dir().map_or(true, |mut entries| entries.next().is_none())
        };
        let out_of_reach = stores.into_iter().find_map(variable).filter(is_out_of_reach);
        let out_of_reach =
            out_of_reach.map(|folder| format!("the shared-memory store in {folder} is out of reach"));
        let plans = [
            workaround::PMIX_HASH_STORE.plan(out_of_reach.as_deref(), &[("PMIX_MCA_gds", "hash")]),
            workaround::PMIX_NATIVE_SECURITY.plan(None, &[("PMIX_MCA_psec", "native")]),
            workaround::PMIX_CLEAR_ENV.plan(None, &[]),
        ];
        plans.into_iter().flatten().collect()
    }

    fn open(&self, candidate: &Candidate) -> Result<Opened, String> {
        let library = Library::open(&candidate.path)?;
        let found = pmix::version(&library).zip(library.object_of(c"PMIx_Init"));
        let (text, object) =
            found.ok_or_else(|| format!("{} is not a PMIx library", candidate.path.display()))?;
        match release(&text) {
            Some((major, minor)) if (major, minor) < (2, 2) => {
                Err(format!("{} is PMIx {major}.{minor}, and 2.2 or later is needed", object.path.display()))
            }
            _ => Ok(Opened {
                library,
                file: object.path,
                version: text.split(" (").next().unwrap_or_default().to_owned(),
            }),
        }
    }

    fn connect(&self, mut joining: Joining<'_>) -> Result<Arc<dyn Backend>> {
        const ADVICE: &str = "The launcher's PMIx server on this node does not answer. Check that its \
            daemon is running, and that the PMIX_* variables were not inherited from another job";
        static HAS_CONNECTED: AtomicBool = AtomicBool::new(false);
        if HAS_CONNECTED.swap(true, Ordering::Relaxed) {
            return Err(Error::failed(
                "this process has finalized, and PMIx servers often hang when a process connects again. \
                 Start it through `pmishim run`, which stays connected",
            ));
        }
        joining.now("PMIx_Init waits for the server", Scope::Node, ADVICE);
        let Opened { library, file, version } = joining.library();
        let major = release(&version).map_or(u32::MAX, |(major, _)| major);
        let pmix = pmix::Client::connect(library.keep(), major)
            .map_err(|failure| explain_failed_init(&failure, &file, &version))?;
        let client = client::Client::new(pmix)?;
        if joining.workarounds.iter().any(|plan| *plan.workaround == workaround::PMIX_CLEAR_ENV) {
            // PMIX_MCA_* are settings, which a nested job should keep.
            let is_launchers = |name: &[u8]| name.starts_with(b"PMIX_") && !name.starts_with(b"PMIX_MCA_");
            let names = std::env::vars_os()
                .map(|(name, _)| name)
                .filter(|name| is_launchers(name.as_encoded_bytes()));
            names.for_each(|name| environment::set(&name, None));
        }
        Ok(Arc::new(client))
    }
}

/// The first two numbers in a text such as `OpenPMIx 4.2.2 (PMIx Standard: 4.2, ...)`.
fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers =
        version.split(|character: char| !character.is_ascii_digit()).filter(|digits| !digits.is_empty());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

fn explain_failed_init(failure: &pmix::Failure, file: &Path, version: &str) -> Error {
    let cause = match failure.status {
        types::ERR_UNREACH => {
            let server = [
                "PMIX_SERVER_URI41",
                "PMIX_SERVER_URI4",
                "PMIX_SERVER_URI3",
                "PMIX_SERVER_URI21",
                "PMIX_SERVER_URI2",
            ];
            let server = server
                .into_iter()
                .find_map(variable)
                .unwrap_or_else(|| "no address, since PMIX_SERVER_URI* is unset".into());
            format!(
                "The PMIx server cannot be reached at {server}: it is dead, or the PMIX_* variables are \
                 left over from another job. Unset them, or set PMISHIM_BACKEND to another back end"
            )
        }
        types::ERR_INIT => {
            "The library and the server probably share no security component, as is usual in containers. \
            PMISHIM_WORKAROUNDS=pmix-native-security changes how they authenticate"
                .to_owned()
        }
        _ => "The library may lack a plug-in that the server uses. Try PMISHIM_WORKAROUNDS=pmix-hash-store"
            .to_owned(),
    };
    Error::failed(format!(
        "{failure}. {cause}. The library is {} ({version}); PMISHIM_PMIX_LIBRARY selects another",
        file.display()
    ))
}
