//! The variables that lead each kind of client to our server.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use super::channel::Message;
use crate::launcher;

/// With these Open MPI 4 would look for the outer launcher's daemon, or use a PMI library in place of PMIx.
const OUTER_LAUNCHERS: [&str; 9] = [
    "OMPI_MCA_ess",
    "OMPI_MCA_ess_base_jobid",
    "OMPI_MCA_ess_base_vpid",
    "OMPI_MCA_orte_hnp_uri",
    "OMPI_MCA_orte_jobfam_session_dir",
    "OMPI_MCA_orte_launch",
    "OMPI_MCA_orte_local_daemon_uri",
    "OMPI_MCA_orte_top_session_dir",
    "OMPI_MCA_pmix",
];

/// Open MPI names these files after a 16-bit job number, so two jobs could meet in /dev/shm.
const BACKING_FOLDERS: [&str; 4] = [
    "OMPI_MCA_btl_sm_backing_directory",
    "OMPI_MCA_btl_vader_backing_directory",
    "OMPI_MCA_osc_rdma_backing_directory",
    "OMPI_MCA_osc_sm_backing_directory",
];

/// Open MPI gives a spawned program all its own settings. That holds for `NAME=value` unless it describes this job.
pub fn is_for_spawned_job(variable: &[u8]) -> bool {
    let text = String::from_utf8_lossy(variable);
    let Some((name, _)) = text.split_once('=') else { return false };
    if BACKING_FOLDERS.contains(&name) {
        return launcher::is_set(name);
    }
    // Omni-Path connects only jobs with the same key.
    if name == "OMPI_MCA_orte_precondition_transports" {
        return true;
    }
    let is_launchers = name.starts_with("OMPI_MCA_orte_") || name.starts_with("OMPI_MCA_ess");
    !is_launchers
        && !OUTER_LAUNCHERS.contains(&name)
        && !launcher::is_pmix_contact(name)
        && !name.starts_with('-')
}

pub fn folder(ready: &Message) -> PathBuf {
    OsStr::from_bytes(ready.bytes("folder")).into()
}

pub fn set(program: &mut Command, ready: &Message) {
    for entry in ready.all("variable") {
        if let Some(equals) = entry.iter().position(|&byte| byte == b'=') {
            program.env(OsStr::from_bytes(&entry[..equals]), OsStr::from_bytes(&entry[equals + 1..]));
        }
    }
    for name in OUTER_LAUNCHERS {
        program.env_remove(name);
    }
    // This component makes a job of one of any process whose launcher Open MPI 4 does not know.
    program.env("OMPI_MCA_schizo", "^orte");
    for name in BACKING_FOLDERS {
        if !launcher::is_set(name) {
            program.env(name, folder(ready));
        }
    }
}
