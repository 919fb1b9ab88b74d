//! Cray PMI, driven through its PMI-2 calls: its PMI-1 store hangs on an absent key (flux-coral2#44).

pub mod apinfo;
pub mod checks;
mod client;
mod exchange;
mod workarounds;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use self::checks::Finding;
use self::client::Client;
use self::exchange::Puts;
use super::Backend;
use super::provider::{Evidence, Joining, Opened, Provider};
use super::search::Search;
use super::vendor::{library, pmi2};
use crate::launcher::{self, is_set, variable};
use crate::model::error::{Error, Result};
use crate::model::layout::Layout;
use crate::observe::late::hosts::Hosts;
use crate::observe::watchdog::Scope;
use crate::settings::Settings;
use crate::settings::workaround::Planned;
use crate::sys;
use crate::sys::vendor::Collectives;

pub struct Cray;

const SEARCH: Search = Search {
    // On XC systems libpmi holds the PMI-2 calls too.
    names: &["libpmi2.so.0", "libpmi2.so", "libpmi.so.0", "libpmi.so"],
    ask_launcher: false,
    usual_places,
};

fn usual_places() -> Vec<PathBuf> {
    vec![
        "/opt/cray/pe/lib64".into(),
        "/opt/cray/pe/pmi/default/lib".into(),
        "/opt/cray/pe/pmi/default/lib64".into(),
    ]
}

impl Provider for Cray {
    fn name(&self) -> &'static str {
        "cray"
    }

    fn evidence(&self, settings: &Settings) -> Evidence {
        let Some(inspection) = checks::inspect() else {
            return if launcher::cray::is_alps(launcher::OWN) {
                Evidence::Found("ALPS_APP_PE is set".into())
            } else if settings.backends[0] == self.name() {
                Evidence::Found("PMISHIM_BACKEND asks for it".into())
            } else {
                Evidence::Missing("neither PALS_APINFO nor ALPS_APP_PE is set".into())
            };
        };
        let is_repaired = workarounds::plan_repair(settings, &inspection).is_some();
        match inspection.findings.first() {
            Some(Finding::Inherited(why)) => Evidence::Stale(why.clone()),
            Some(Finding::SwappedHosts(why) | Finding::Fatal(why)) if !is_repaired => {
                Evidence::Broken(why.clone())
            }
            _ => Evidence::Found(format!("PALS_APINFO={} is set", inspection.path)),
        }
    }

    fn search(&self) -> Option<&'static Search> {
        Some(&SEARCH)
    }

    fn workarounds(&self, settings: &Settings) -> Vec<Planned> {
        workarounds::plan(settings)
    }

    fn open(&self, settings: &Settings, candidate: &Path) -> Result<Opened, String> {
        let (library, file) = library::open(candidate, pmi2::REQUIRED)?;
        if !library.has(library::CRAY_MARKER) && settings.library(self.name()).is_none() {
            return Err(format!("{} is not Cray's", file.display()));
        }
        let with = if Collectives::has_allgather(&library) { "with" } else { "without" };
        Ok(Opened { library, file, version: format!("Cray PMI {with} allgather") })
    }

    fn connect(&self, mut joining: Joining<'_>) -> Result<Arc<dyn Backend>> {
        const ADVICE: &str = "Cray's library waits for every rank. The usual causes are a node that is \
            down, a slow file system under the executable, or a blocked PMI_CONTROL_PORT; PMI_DEBUG=1 \
            shows Cray's own log";
        joining.announce("Cray's PMI2_Init waits", Scope::Job, ADVICE);
        let (mut apinfo, findings) = match checks::inspect() {
            Some(inspection) => (inspection.apinfo, inspection.findings),
            None => (None, Vec::new()),
        };
        let identity = &joining.observer.identity;
        for finding in &findings {
            match finding {
                Finding::Doubtful(text) if identity.reports_for_job() => log::warn!("{text}"),
                _ => log::info!("{}", finding.text()),
            }
        }
        if let Some(apinfo) = &apinfo {
            let layout: Layout = apinfo.node_of_rank.iter().copied().collect();
            joining.observer.status.expect_neighbours(&layout.neighbours(identity.place().rank));
            joining.observer.finder.set_hosts(Hosts { layout, names: apinfo.hosts.clone(), job: Vec::new() });
        }
        let library = sys::vendor::adopt(joining.take_library()?.library);
        let pmi2 = pmi2::Client::init(library, exchange::FORBIDDEN, Arc::default())
            .map_err(|error| explain_failed_init(&error, &identity.host, &findings))?;
        let job = pmi2.job();
        library::check_not_alone(job)?;

        let mut puts = None;
        if !Collectives::has_allgather(library) {
            let capacity = match launcher::number("PMI_MAX_KVS_ENTRIES") {
                Some(entries) => entries.into(),
                None => workarounds::default_capacity(job.size),
            };
            puts = Some(Mutex::new(Puts { capacity, used: 0 }));
        }
        if apinfo.as_ref().is_some_and(|apinfo| apinfo.node_of_rank.len() != job.size as usize) {
            apinfo = None;
        }
        Ok(Arc::new(Client { collectives: Collectives::new(library, job), pmi2, apinfo, puts }))
    }
}

/// A sign that this is a rank of a PALS job of several ranks, which rank 0's variables do not show.
pub(super) fn sign_of_a_parallel_job() -> Option<String> {
    let inspection = checks::inspect()?;
    let is_inherited = matches!(inspection.findings.first(), Some(Finding::Inherited(_)));
    let is_alone = inspection.apinfo.is_some_and(|apinfo| apinfo.node_of_rank.len() == 1);
    if is_inherited || is_alone || !is_set("PALS_RANKID") {
        return None;
    }
    Some(format!("PALS_APINFO={}", inspection.path))
}

fn explain_failed_init(error: &Error, host: &str, findings: &[Finding]) -> Error {
    const SHOWN: [&str; 6] = [
        "PALS_APID",
        "PALS_NODEID",
        "PMI_CONTROL_PORT",
        "PMI_MMAP_SYNC_WAIT_TIME",
        "PMI_CONNECT_RETRIES",
        "PMI_MAX_KVS_ENTRIES",
    ];
    let mut message =
        format!("{error} on host {host}, and Cray's library gives no reason.\nsettings in force:");
    for name in SHOWN {
        message += &format!(" {name}={}", variable(name).unwrap_or_else(|| "(unset)".into()));
    }
    message +=
        &format!("; PMI_SHARED_SECRET is {}\n", if is_set("PMI_SHARED_SECRET") { "set" } else { "unset" });
    for finding in findings {
        message += &format!("{}\n", finding.text());
    }
    message += "the usual causes are a node that is down, and the control port being in use by another job. \
        PMI_DEBUG=1 shows Cray's own log";
    Error::failed(message)
}
