//! The variables that lead each kind of client to our server.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use super::job_data::MOST_RANKS_DESCRIBED;
use crate::launcher::{self, open_mpi};
use crate::model::text::{short_hash, stable_hash};
use crate::sys::{cpus, process};

/// Preput for a spawned job, since not every launcher tells its name. No user's key begins with a NUL.
pub const NAMESPACE_KEY: &[u8] = b"\0pmix.namespace";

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
    if name == open_mpi::JOB_KEY {
        return true;
    }
    let is_launchers = name.starts_with("OMPI_MCA_orte_") || name.starts_with("OMPI_MCA_ess");
    let is_launchers = is_launchers || matches!(name, "OMPI_MCA_initial_wdir" | "OMPI_MCA_mpi_oversubscribe");
    !is_launchers
        && !OUTER_LAUNCHERS.contains(&name)
        && !launcher::is_pmix_contact(name)
        && !name.starts_with('-')
}

pub fn namespace_for(origin: &[u8]) -> Vec<u8> {
    format!("pmishim.{}", short_hash(origin)).into_bytes()
}

/// The server is rank 0 of this one, on every node.
pub fn server_namespace(job: &[u8]) -> Vec<u8> {
    [job, b".servers"].concat()
}

/// What libpmix's server would give `rank`, had it been started already. The program's files go into `folder`.
pub fn set(program: &mut Command, namespace: &[u8], rank: u32, address: SocketAddr, folder: Option<&Path>) {
    program.env("PMIX_NAMESPACE", OsStr::from_bytes(namespace)).env("PMIX_RANK", rank.to_string());
    let uri = [server_namespace(namespace), format!(".0;tcp4://{address}").into_bytes()].concat();
    for name in launcher::pmix::ADDRESS_VARIABLES {
        program.env(name, OsStr::from_bytes(&uri));
    }
    program.env("PMIX_HOSTNAME", process::hostname());
    program.env("PMIX_SECURITY_MODE", "native").env_remove("PMIX_MCA_psec");
    program.env("PMIX_GDS_MODULE", "hash").env_remove("PMIX_MCA_gds");
    for name in OUTER_LAUNCHERS {
        program.env_remove(name);
    }
    // This component makes a job of one of any process whose launcher Open MPI 4 does not know.
    program.env("OMPI_MCA_schizo", "^orte");
    let Some(folder) = folder else { return };
    program.env("PMIX_SERVER_TMPDIR", folder).env("PMIX_SYSTEM_TMPDIR", folder);
    for name in BACKING_FOLDERS {
        if !launcher::is_set(name) {
            program.env(name, folder);
        }
    }
}

/// What Open MPI's own launcher would decide for a job of `size` ranks. The user's word counts more.
pub fn set_open_mpis_defaults(
    program: &mut Command,
    namespace: &[u8],
    size: u32,
    local_size: Option<u32>,
    keeps_going: bool,
) {
    let mut set_default = |name: &str, value: &str| {
        if !launcher::is_set(name) {
            program.env(name, value);
        }
    };
    let key = stable_hash(&launcher::job_identity(launcher::OWN, namespace));
    set_default(open_mpi::JOB_KEY, &format!("{:016x}-{:016x}", (key >> 64) as u64, key as u64));
    // Later versions ask the server, which knows the processors of all the node's ranks.
    if local_size.is_some_and(|count| u64::from(count) > cpus::count_online()) {
        set_default("OMPI_MCA_mpi_oversubscribe", "1");
    }
    if let Some(folder) = std::env::current_dir().ok().as_deref().and_then(Path::to_str) {
        set_default("OMPI_MCA_initial_wdir", folder);
    }
    if keeps_going {
        set_default(open_mpi::ULFM, "1");
    }
    // To reorder a graph's ranks this component needs the node of each.
    if size > MOST_RANKS_DESCRIBED {
        set_default("OMPI_MCA_topo", "^treematch");
    }
}

/// The server's own.
pub fn set_for_server(server: &mut Command) {
    for (name, _) in std::env::vars_os() {
        if launcher::is_pmix_contact(&name.to_string_lossy()) {
            server.env_remove(name);
        }
    }
    // Munge would only add a daemon that can fail.
    server.env("PMIX_MCA_psec", "native");
    // Clients find these stores by a variable. One that has the launcher's variables may ask for `shmem2`.
    server.env("PMIX_MCA_gds", "^ds12,ds21");
    // Otherwise the agent would hear of no fence in a job of one node.
    server.env("PMIX_MCA_pmix_server_fence_localonly_opt", "0");
    // The topology is for all the node's ranks, so it must not be cut down to one's cgroup.
    if !launcher::is_set("HWLOC_ALLOW") {
        server.env("HWLOC_ALLOW", "all");
    }
}
