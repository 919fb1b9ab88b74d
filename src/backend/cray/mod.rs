//! Cray PMI, driven through its PMI-2 calls: its PMI-1 store hangs on an absent key (flux-coral2#44).

pub mod apinfo;
pub mod checks;
mod exchange;

use std::fs::OpenOptions;
use std::io::Write;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use self::apinfo::Apinfo;
use self::checks::{Finding, Inspection};
use super::keyed::Keyed;
use super::search::{Candidate, Search};
use super::select::{Evidence, Joining, Opened, Provider};
use super::vendor::{self, pmi2};
use super::{Backend, Exchange, Job, Pairs, Program, Sink};
use crate::model::error::{Error, Result};
use crate::model::layout::Layout;
use crate::observe::identity;
use crate::observe::watchdog::Scope;
use crate::settings::launcher::{self, number, variable};
use crate::settings::workaround::{self, Planned};
use crate::settings::{self as config, BackendKind};
use crate::sys::vendor::Vendor;

pub struct Cray;

static SEARCH: Search = Search {
    // On XC systems libpmi holds the PMI-2 calls too.
    names: &["libpmi2.so.0", "libpmi2.so", "libpmi.so.0", "libpmi.so"],
    ask_launcher: false,
    usual_places: || {
        ["lib64", "pmi/default/lib", "pmi/default/lib64"]
            .map(|folder| PathBuf::from("/opt/cray/pe").join(folder))
            .to_vec()
    },
};

impl Provider for Cray {
    fn evidence(&self) -> Evidence {
        let Some(inspection) = checks::inspect() else {
            return match variable("ALPS_APP_PE") {
                Some(_) => Evidence::Found("ALPS_APP_PE is set".into()),
                None if config::get().backends[0] == BackendKind::Cray => {
                    Evidence::Found("PMISHIM_BACKEND asks for it".into())
                }
                None => Evidence::Missing("neither PALS_APINFO nor ALPS_APP_PE is set".into()),
            };
        };
        match inspection.findings.first() {
            Some(Finding::Inherited(why)) => Evidence::Stale(why.clone()),
            Some(Finding::SwappedHosts(why) | Finding::Fatal(why)) if repair_plan(&inspection).is_none() => {
                Evidence::Broken(why.clone())
            }
            _ => Evidence::Found(format!("PALS_APINFO={} is set", inspection.path)),
        }
    }

    fn search(&self) -> Option<&'static Search> {
        Some(&SEARCH)
    }

    fn workarounds(&self) -> Vec<Planned> {
        const ALWAYS: Option<&str> = Some("automatic with Cray PMI");
        // A 200-node job is on record that failed at 3600 s and ran at 4800 s.
        const GENEROUS: &str = "7200";
        let inspection = checks::inspect();
        let listed = inspection
            .as_ref()
            .and_then(|inspection| Some(inspection.apinfo.as_ref()?.node_of_rank.len() as u32));
        let size = listed.or(launcher::guess().1).unwrap_or(1);
        // Every node reserves about 1 KB per entry, and a fence fails past 2 GiB.
        let entries = (u64::from(size) * 64).clamp(16_384, 1_800_000).max(default_capacity(size)).to_string();
        let plans = [
            no_preinit(ALWAYS),
            workaround::CRAY_SYNC_WAIT.plan(ALWAYS, &[("PMI_MMAP_SYNC_WAIT_TIME", GENEROUS)]),
            workaround::CRAY_CONNECT_RETRIES.plan(ALWAYS, &[("PMI_CONNECT_RETRIES", GENEROUS)]),
            workaround::CRAY_KVS_ENTRIES.plan(ALWAYS, &[("PMI_MAX_KVS_ENTRIES", &entries)]),
            inspection.and_then(|inspection| repair(&inspection)),
        ];
        plans.into_iter().flatten().collect()
    }

    fn open(&self, candidate: &Candidate) -> Result<Opened, String> {
        let (library, file) = vendor::open(&candidate.path, pmi2::REQUIRED)?;
        if !library.has(vendor::CRAY_MARKER) && config::get().library(BackendKind::Cray).is_none() {
            return Err(format!("{} is not Cray's", file.display()));
        }
        let version = format!(
            "Cray PMI {} allgather",
            if has_allgather(|name| library.has(name)) { "with" } else { "without" }
        );
        Ok(Opened { library, file, version })
    }

    fn connect(&self, mut joining: Joining<'_>) -> Result<Arc<dyn Backend>> {
        const ADVICE: &str = "Cray's library waits for every rank. The usual causes are a node that is \
            down, a slow file system under the executable, or a blocked PMI_CONTROL_PORT; PMI_DEBUG=1 \
            shows Cray's own log";
        joining.now("Cray's PMI2_Init waits", Scope::Job, ADVICE);
        let (apinfo, findings) =
            checks::inspect().map_or((None, Vec::new()), |found| (found.apinfo, found.findings));
        for finding in &findings {
            let warns = matches!(finding, Finding::Doubtful(_)) && identity::speaks_for_job();
            log::log!(if warns { log::Level::Warn } else { log::Level::Info }, "{}", finding.text());
        }
        let vendor = Vendor::adopt(joining.library().library);
        let (library, job) =
            pmi2::Library::init(vendor, b";=/\\").map_err(|error| explain_failed_init(&error, &findings))?;
        vendor::check_not_alone(&job)?;
        let capacity = number("PMI_MAX_KVS_ENTRIES").map_or(default_capacity(job.size), u64::from);
        let puts = (!has_allgather(|name| vendor.has(name)))
            .then(|| Mutex::new(exchange::Puts { capacity, used: 0 }));
        let apinfo = apinfo.filter(|apinfo| apinfo.node_of_rank.len() == job.size as usize);
        Ok(Arc::new(Client { keyed: Keyed::new(library, job.rank), job, apinfo, puts }))
    }
}

fn has_allgather(has: impl Fn(&std::ffi::CStr) -> bool) -> bool {
    has(c"PMI_Allgather") && has(c"PMI_Allgatherv")
}

/// The rule that fits the sizes in users' reports.
fn default_capacity(size: u32) -> u64 {
    3 * u64::from(size) + 6
}

pub(super) fn no_preinit(automatic: Option<&str>) -> Option<Planned> {
    // aprun may rely on the library's fork to start a node's other ranks.
    let variables = [("PMI_NO_PREINITIALIZE", "1"), ("PMI_NO_FORK", "1")];
    workaround::CRAY_NO_PREINIT
        .plan(automatic, &variables[..if variable("ALPS_APP_PE").is_some() { 1 } else { 2 }])
}

/// A sign that this is a rank of a PALS job of several ranks, which rank 0's variables do not show.
pub(super) fn parallel_job() -> Option<String> {
    let inspection =
        checks::inspect().filter(|found| !matches!(found.findings.first(), Some(Finding::Inherited(_))))?;
    variable("PALS_RANKID")?;
    inspection
        .apinfo
        .is_none_or(|apinfo| apinfo.node_of_rank.len() > 1)
        .then(|| format!("PALS_APINFO={}", inspection.path))
}

fn repair_plan(inspection: &Inspection) -> Option<Planned> {
    let swapped = matches!(inspection.findings.first(), Some(Finding::SwappedHosts(_)));
    workaround::CRAY_SWAP_HOSTS
        .plan(None, &[])
        .filter(|_| swapped && inspection.apinfo.as_ref().is_some_and(Apinfo::can_swap_hosts))
}

/// Points `PALS_APINFO` at a corrected copy. The copy has no name, so it goes with the process.
fn repair(inspection: &Inspection) -> Option<Planned> {
    let mut plan = repair_plan(inspection)?;
    let copy = || -> Result<String, Box<dyn std::error::Error>> {
        let mut bytes = apinfo::read_file(inspection.path.as_ref())?;
        Apinfo::parse(&bytes)?.swap_hosts(&mut bytes);
        let unnamed =
            |folder| OpenOptions::new().write(true).custom_flags(libc::O_TMPFILE).mode(0o600).open(folder);
        let mut file = unnamed("/dev/shm").or_else(|_| unnamed("/tmp"))?;
        file.write_all(&bytes)?;
        Ok(format!("/proc/self/fd/{}", file.into_raw_fd()))
    };
    let path =
        copy().inspect_err(|error| log::error!("cannot make a repaired copy of the apinfo: {error}")).ok()?;
    plan.variables.push(("PALS_APINFO", path));
    Some(plan)
}

fn explain_failed_init(error: &Error, findings: &[Finding]) -> Error {
    let names = [
        "PALS_APID",
        "PALS_NODEID",
        "PMI_CONTROL_PORT",
        "PMI_MMAP_SYNC_WAIT_TIME",
        "PMI_CONNECT_RETRIES",
        "PMI_MAX_KVS_ENTRIES",
    ];
    let settings =
        names.map(|name| format!("{name}={}", variable(name).unwrap_or_else(|| "(unset)".into()))).join(" ");
    let secret = if variable("PMI_SHARED_SECRET").is_some() { "set" } else { "unset" };
    Error::failed(format!(
        "{error} on host {}, and Cray's library gives no reason.\nsettings in force: {settings}; \
         PMI_SHARED_SECRET is {secret}\n{}the usual causes are a node that is down, and the control port \
         being in use by another job. PMI_DEBUG=1 shows Cray's own log",
        identity::host(),
        findings.iter().map(|finding| format!("{}\n", finding.text())).collect::<String>(),
    ))
}

struct Client {
    job: Job,
    keyed: Keyed<pmi2::Library>,
    apinfo: Option<Apinfo>,
    /// `None` where the library has allgather.
    puts: Option<Mutex<exchange::Puts>>,
}

impl Backend for Client {
    fn job(&self) -> &Job {
        &self.job
    }

    fn layout(&self) -> Result<Option<Layout>> {
        let listed = self.apinfo.as_ref().map(|apinfo| apinfo.node_of_rank.iter().copied().collect());
        Ok(listed.or_else(|| self.keyed.store.layout(self.job.size)))
    }

    fn exchange(&self) -> Exchange<'_> {
        Exchange::Delivered
    }

    fn barrier(&self, number: u32, object: &[u8], delivered: Sink<'_>) -> Result<()> {
        match &self.puts {
            Some(puts) => puts.lock().exchange(&self.keyed.store, &self.job, number, object, delivered),
            None => exchange::by_allgather(&self.keyed.store, &self.job, object, delivered),
        }
    }

    fn publish(&self, service: &[u8], port: &[u8]) -> Result<()> {
        self.keyed.publish(service, port)
    }

    fn unpublish(&self, service: &[u8]) -> Result<()> {
        self.keyed.unpublish(service)
    }

    fn lookup(&self, service: &[u8]) -> Result<Vec<u8>> {
        self.keyed.lookup(service)
    }

    fn spawn(&self, _: &[Program], _: &Pairs) -> Result<()> {
        Err(pmi2::cannot_spawn())
    }

    fn abort(&self, _: i32, message: &[u8]) {
        self.keyed.store.abort(message);
    }

    fn finalize(&self) -> Result<()> {
        self.keyed.store.vendor().plain(c"PMI2_Finalize")
    }
}
