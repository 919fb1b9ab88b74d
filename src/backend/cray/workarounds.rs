//! The variables that Cray's library is given, and the repair of an apinfo with swapped hosts.

use std::error::Error;
use std::io::Write;
use std::os::fd::IntoRawFd;

use super::apinfo::{self, Apinfo};
use super::checks::{self, Finding, Inspection};
use crate::backend::vendor::library;
use crate::launcher;
use crate::settings::Settings;
use crate::settings::workaround::{self, Planned};

const ALWAYS: Option<&str> = Some("automatic with Cray PMI");
/// A 200-node job is on record that failed at 3600 s and ran at 4800 s.
const GENEROUS: &str = "7200";

pub fn plan(settings: &Settings) -> Vec<Planned> {
    let inspection = checks::inspect();
    let size = match &inspection {
        Some(Inspection { apinfo: Some(apinfo), .. }) => apinfo.node_of_rank.len() as u32,
        _ => launcher::guess().size.unwrap_or(1),
    };
    // Every node reserves about 1 KB per entry, and a fence fails past 2 GiB.
    let entries = (u64::from(size) * 64).clamp(16_384, 1_800_000).max(default_capacity(size)).to_string();
    let choices = &settings.workarounds;
    let plans = [
        library::plan_no_preinit(settings, ALWAYS),
        choices.plan(&workaround::CRAY_SYNC_WAIT, ALWAYS, &[("PMI_MMAP_SYNC_WAIT_TIME", GENEROUS)]),
        choices.plan(&workaround::CRAY_CONNECT_RETRIES, ALWAYS, &[("PMI_CONNECT_RETRIES", GENEROUS)]),
        choices.plan(&workaround::CRAY_KVS_ENTRIES, ALWAYS, &[("PMI_MAX_KVS_ENTRIES", &entries)]),
        inspection.and_then(|inspection| repair(settings, &inspection)),
    ];
    plans.into_iter().flatten().collect()
}

/// The entries of Cray's store, by the rule that fits the sizes in users' reports.
pub fn default_capacity(size: u32) -> u64 {
    3 * u64::from(size) + 6
}

/// The repair, still without its copy, if it is asked for and possible.
pub fn plan_repair(settings: &Settings, inspection: &Inspection) -> Option<Planned> {
    let is_swapped = matches!(inspection.findings.first(), Some(Finding::SwappedHosts(_)));
    if !is_swapped || !inspection.apinfo.as_ref()?.can_swap_hosts() {
        return None;
    }
    settings.workarounds.plan(&workaround::CRAY_SWAP_HOSTS, None, &[])
}

fn repair(settings: &Settings, inspection: &Inspection) -> Option<Planned> {
    let mut plan = plan_repair(settings, inspection)?;
    match write_repaired_copy(&inspection.path) {
        Ok(path) => plan.variables.push(("PALS_APINFO", path)),
        Err(error) => {
            log::error!("cannot make a repaired copy of the apinfo: {error}");
            return None;
        }
    }
    Some(plan)
}

/// The copy has no name, so it goes with the process.
fn write_repaired_copy(path: &str) -> Result<String, Box<dyn Error>> {
    let mut bytes = apinfo::read_file(path.as_ref())?;
    Apinfo::parse(&bytes)?.swap_hosts(&mut bytes);
    let mut copy = tempfile::tempfile_in("/dev/shm").or_else(|_| tempfile::tempfile_in("/tmp"))?;
    copy.write_all(&bytes)?;
    Ok(format!("/proc/self/fd/{}", copy.into_raw_fd()))
}
