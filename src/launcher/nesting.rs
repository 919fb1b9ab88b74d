//! Tells the variables of the launcher that started this process from those of a launcher around it.
//!
//! Launchers pass on the environment that they were given (pmodels/mpich#1539), so the variables alone cannot
//! tell. The process tree can: the innermost launcher is the nearest ancestor that starts ranks. Where /proc
//! does not show one, as in a container, the variables are believed.

use std::io::IsTerminal;
use std::os::fd::RawFd;

use super::table::family_of_daemon;
use super::{Environment, Family, OWN, flux, hydra, is_set, slurm, torchrun, variable};
use crate::sys::procfs;
use crate::sys::socket::{self, Peer, Socket};

pub struct Daemon {
    pub pid: u32,
    pub family: Family,
    name: String,
    /// The process that it started: this one, or an ancestor.
    task: u32,
}

/// Whether process `pid` is one that starts ranks.
pub fn is_daemon(pid: u32) -> bool {
    procfs::command_name(pid).is_some_and(|name| family_of_daemon(&name).is_some())
}

/// Whether a launcher or a container's runtime has started this very process, and not a script round it.
pub fn is_whole_task() -> bool {
    procfs::ancestors().next().is_none_or(is_daemon)
}

pub fn innermost_daemon() -> Option<Daemon> {
    let mut task = std::process::id();
    for pid in procfs::ancestors() {
        let name = procfs::command_name(pid)?;
        match family_of_daemon(&name) {
            // How these two hand variables down has not been seen, so theirs are believed.
            None | Some(Family::Cray | Family::Jsm) => task = pid,
            Some(family) => return Some(Daemon { pid, family, name, task }),
        }
    }
    None
}

/// For a process that has no launcher's rank: whether it may be a rank all the same, in a cleared environment.
pub fn may_have_lost_variables() -> bool {
    let is_batch_script = slurm::job_id(OWN).is_some() || is_set(flux::INSTANCE);
    if is_batch_script || std::io::stdin().is_terminal() {
        return false;
    }
    // A container's own process namespace hides the daemon.
    let is_containers_command = std::os::unix::process::parent_id() <= 1 && procfs::has_own_pid_namespace();
    is_containers_command || innermost_daemon().is_some()
}

impl Daemon {
    /// If not, something between the daemon and this process has set the variable: a launcher that we do
    /// not know.
    fn handed_down(&self, name: &str, value: &str) -> bool {
        procfs::was_started_with(self.task, name, value) == Some(true)
    }

    fn disowns(&self, name: &str, value: &str) -> String {
        format!("{name}={value} is left over from an outer launch: {} started this process", self.name)
    }
}

/// The socket on `PMI_FD`.
pub struct WireSocket {
    pub descriptor: RawFd,
    /// A duplicate.
    pub socket: Socket,
}

/// The launcher's socket, or why `PMI_FD` does not name it. `None` if the variable is unset. A `trusted`
/// variable only has to name a socket.
pub fn wire_socket(trusted: bool) -> Option<Result<WireSocket, String>> {
    let text = variable("PMI_FD")?;
    match open_wire_socket(&text, trusted) {
        Ok(socket) => Some(Ok(socket)),
        Err(why) => Some(Err(format!(
            "PMI_FD={text} {why}, so it is left over from another launch or a wrapper closed it"
        ))),
    }
}

fn open_wire_socket(text: &str, trusted: bool) -> Result<WireSocket, &'static str> {
    const OUR_OWN: &str = "is a socket that this process made itself";
    let descriptor = text.trim().parse().map_err(|_| "is no number")?;
    let found = WireSocket { descriptor, socket: Socket::duplicate(descriptor)? };
    let me = std::process::id();
    let peer = found.socket.peer();
    if trusted || peer == (Peer::Pair { creator: std::os::unix::process::parent_id() }) {
        return Ok(found);
    }
    // A program that is its own server sets the variable too.
    if procfs::was_started_with(me, "PMI_FD", text) == Some(false) {
        return Ok(found);
    }
    match peer {
        Peer::NotConnected => Err("is not connected"),
        Peer::OtherHost => Err("is a connection to another host"),
        Peer::Pair { creator } if creator == me => Err(OUR_OWN),
        Peer::Pair { creator } if is_beyond_innermost_daemon(creator) => Err("is an outer launcher's socket"),
        Peer::Pair { creator } if procfs::ancestors().any(|pid| pid == creator) => Ok(found),
        // Such a descriptor cannot have come through exec.
        _ if !socket::is_inheritable(descriptor) => Err(OUR_OWN),
        _ => Ok(found),
    }
}

fn is_beyond_innermost_daemon(pid: u32) -> bool {
    let Some(daemon) = innermost_daemon() else { return false };
    let mut is_beyond = false;
    for ancestor in procfs::ancestors() {
        if ancestor == pid {
            return is_beyond;
        }
        is_beyond |= ancestor == daemon.pid;
    }
    false
}

/// Why `PMI_PORT`, which is `address`, is not the innermost launcher's, if it is not.
pub fn why_port_is_stale(address: &str) -> Option<String> {
    let daemon = innermost_daemon()?;
    // A site's own server may use srun or mpirun only to start the processes. That leaves neither mark.
    let is_nested = is_set("PMIX_NAMESPACE") || hydra::is_present(OWN);
    if daemon.family != Family::Hydra && is_nested && daemon.handed_down("PMI_PORT", address) {
        return Some(daemon.disowns("PMI_PORT", address));
    }
    None
}

/// Why `PMIX_NAMESPACE`, which is `namespace`, is not the innermost launcher's, if it is not.
pub fn why_pmix_is_stale(namespace: &str) -> Option<String> {
    let daemon = innermost_daemon()?;
    let is_stale = if daemon.family == Family::Slurm {
        // srun sends its environment along, so the daemon's own says nothing.
        let step = slurm::step(OWN)?.step;
        let is_this_steps = slurm::is_namespace(namespace) && namespace.ends_with(&format!(".{step}"));
        !is_this_steps && daemon.handed_down("PMIX_NAMESPACE", namespace)
    } else {
        procfs::was_started_with(daemon.pid, "PMIX_NAMESPACE", namespace) == Some(true)
    };
    if is_stale { Some(daemon.disowns("PMIX_NAMESPACE", namespace)) } else { None }
}

/// Whether torchrun is this process's innermost launcher.
pub fn is_torchruns_worker() -> bool {
    const SERVERS: [&str; 3] = ["PMI_FD", "PMI_PORT", "PMIX_NAMESPACE"];
    let Some(run_id) = variable(torchrun::RUN_ID) else { return false };
    // srun sends its environment along, so a step that a worker has started shows no such ancestor.
    let is_step =
        |daemon: Daemon| daemon.family == Family::Slurm && daemon.handed_down(torchrun::RUN_ID, &run_id);
    if innermost_daemon().is_some_and(is_step) {
        return false;
    }
    for ancestor in procfs::ancestors().map(Environment::of) {
        if ancestor.variable(torchrun::RUN_ID).as_ref() != Some(&run_id) {
            break;
        }
        // Another launcher, or `pmishim run`, has come between the worker and this process.
        if SERVERS.iter().any(|&name| is_set(name) && ancestor.variable(name) != variable(name)) {
            return false;
        }
    }
    true
}
