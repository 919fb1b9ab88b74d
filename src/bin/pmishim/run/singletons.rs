//! Tells the user when an MPI runs without having connected, and so as many jobs of size 1.
//!
//! Rank 0 looks for the whole job. If only others fail to connect, it waits for them, and reports that.

use std::path::Path;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pmishim::launcher;
use pmishim::session::Process;
use pmishim::sys::{procfs, task};

use super::offer::loaded_library;
use super::wrapper::Wrapper;

/// The looks grow rarer, so that a task that is no MPI program is soon left in peace.
const SHORTEST_NAP: Duration = Duration::from_millis(10);
const SHARE_OF_AGE: u32 = 12;

/// The name of a process that has loaded an MPI, and that could connect.
static UNCONNECTED: Mutex<Option<String>> = Mutex::new(None);

/// For a wrapper that has found no launcher. Each rank says this, since none knows of the others.
pub fn tell_of_lost_variables(process: &Process) {
    if !process.observer.settings.asks_only_for("singleton") && launcher::may_have_lost_variables() {
        process.observer.identity.say(
            "no launcher's variables have come this far, so the program runs as a job of size 1. If a launcher has \
             started it, put `pmishim run` before the container's command, or leave out what clears the environment, \
             as --cleanenv and --containall do. If it is meant to run alone, set PMISHIM_BACKEND=singleton",
        );
    }
}

/// Returns once a client has connected, or the user has been told why none can.
pub fn watch(wrapper: &Wrapper, program: u32) {
    let start = Instant::now();
    loop {
        std::thread::sleep((start.elapsed() / SHARE_OF_AGE).max(SHORTEST_NAP));
        if wrapper.has_had_client() {
            return;
        }
        let Some(pid) = task::with_descendants(program).into_iter().find(|&pid| has_loaded_mpi(pid)) else {
            continue;
        };
        let name = procfs::command_name(pid).unwrap_or_default();
        if let Some(cause) = why_it_cannot_connect(pid) {
            UNCONNECTED.lock().take();
            return say(wrapper, &format!("{name:?} has loaded an MPI, and will run as"), cause);
        }
        *UNCONNECTED.lock() = Some(name);
    }
}

/// For a program that has succeeded.
pub fn tell_at_end(wrapper: &Wrapper) {
    if let Some(name) = UNCONNECTED.lock().take().filter(|_| !wrapper.has_had_client()) {
        let cause =
            "It has not called MPI_Init, or it speaks only to its own launcher. `pmishim doctor` may tell";
        say(
            wrapper,
            &format!("{name:?} has loaded an MPI and never connected, so it may have run as"),
            cause,
        );
    }
}

fn say(wrapper: &Wrapper, finding: &str, cause: &str) {
    let identity = &wrapper.process.observer.identity;
    identity.say(&format!("{finding} {} jobs of size 1. {cause}", identity.place().size.unwrap_or(1)));
}

fn has_loaded_mpi(pid: u32) -> bool {
    let is_mpi = |file: &Path| {
        let name = file.file_name().unwrap_or_default().as_encoded_bytes();
        ["libmpi.so", "libmpich.so", "libmpi_"].iter().any(|beginning| name.starts_with(beginning.as_bytes()))
    };
    procfs::find_mapped_file(pid, is_mpi).is_some() && super::ports::inner_launcher(pid).is_none()
}

fn why_it_cannot_connect(pid: u32) -> Option<&'static str> {
    let environment = procfs::environment(pid).filter(|_| loaded_library(pid, "libc").is_some())?;
    let has = |name: &str| environment.contains_key(std::ffi::OsStr::new(name));
    if !has("PMI_PORT") && !has("PMI_FD") && !has("PMIX_NAMESPACE") {
        return Some(
            "Something between `pmishim run` and it has cleared its environment. Pass on PMI*, OMPI_MCA* and MPIR_CVAR*",
        );
    }
    let (theirs, ours) = (procfs::namespace(pid, "net")?, procfs::namespace(std::process::id(), "net")?);
    if theirs != ours && !has("PMI_FD") {
        return Some("Its container has a network of its own. Give it the host's, as with --network=host");
    }
    None
}
