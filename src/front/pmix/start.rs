//! Finds the node's server, which the first wrapper to come starts.

use std::io;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use super::channel::{Channel, Message};
use super::{Need, server, spawn};
use crate::backend::{pmix, provider::Provider};
use crate::front::Service;
use crate::model::error::{Error, Result};
use crate::model::text::short_hash;
use crate::observe::call::Call;
use crate::observe::watchdog::Scope;
use crate::session::Session;
use crate::settings::Settings;

/// A client gets its appnum with the job's data, which is the same for the whole node. So the server waits
/// for the node's wrappers, until none has come for this long.
const PATIENCE_IF_SURE: Duration = Duration::from_secs(3);
const PATIENCE_IF_UNSURE: Duration = Duration::from_millis(500);
/// Servers that die before they answer.
const MOST_FAILURES: u32 = 3;

/// Returns the channel, and the server's `ready` or `failed`.
pub fn join_server(service: &Service, need: &Need) -> Result<(Channel, Message)> {
    const ADVICE: &str =
        "Its libpmix may be on a slow file system, or this node's other ranks are slow to start";
    let observer = &service.process.observer;
    service.process.call("PMIx_server_init", &[], |session, call| {
        let watch = call.blocking(session.wait(String::new(), Scope::Node, ADVICE));
        let joined = join(session, call, &observer.settings, need);
        watch.end(joined.is_ok());
        // Whether this matters is for the caller to say.
        joined.map_err(|error| Error { loud: false, ..error })
    })
}

fn join(session: &Session, call: &Call<'_>, settings: &Settings, need: &Need) -> Result<(Channel, Message)> {
    let hello = Message::new("hello")
        .with_number("rank", session.job.rank)
        .with_number("appnum", session.job.appnum as u32);
    let mut failures = 0;
    // A server ends with the last of its wrappers, so a rank that comes after that needs the next one.
    for generation in 0.. {
        let entry = format!("pmix-server.{}.{generation}", session.node.session_number());
        let channel = match recorded_address(session, &entry)? {
            Some(address) => connect(&address),
            None => {
                if failures == MOST_FAILURES {
                    break;
                }
                failures += 1;
                start_or_connect(session, &entry, || describe_job(session, call, settings, need))?
            }
        };
        let Some(channel) = channel else { continue };
        channel.send(&hello);
        if let Ok(answer) = channel.receive() {
            return Ok((channel, answer));
        }
    }
    Err(Error::failed(format!("the node's PMIx server dies as it starts. {}", server::LIBRARY_ADVICE)))
}

fn recorded_address(session: &Session, entry: &str) -> Result<Option<Vec<u8>>> {
    if session.clique().len() == 1 {
        return Ok(None);
    }
    session.node.entries()?.read(entry).map_err(|error| session.node.failure(&error))
}

fn connect(address: &[u8]) -> Option<Channel> {
    Channel::to_own_user(UnixStream::connect_addr(&SocketAddr::from_abstract_name(address).ok()?).ok()?)
}

fn start_or_connect(
    session: &Session,
    entry: &str,
    describe_job: impl FnOnce() -> Result<Message>,
) -> Result<Option<Channel>> {
    let cannot_start = |error: io::Error| Error::cannot_start("the node's PMIx server", &error);
    let unique = format!("{:?} {} {:?}", session.job, std::process::id(), SystemTime::now());
    let name = format!("pmix-{}", short_hash(unique.as_bytes()));
    let address = format!("pmishim-{name}").into_bytes();
    let listener =
        SocketAddr::from_abstract_name(&address).and_then(|address| UnixListener::bind_addr(&address));
    let listener = listener.map_err(cannot_start)?;
    // Before anyone learns the address, since the server takes the job from its first connection.
    let Some(channel) = connect(&address) else { return Ok(None) };
    if session.clique().len() > 1 {
        let is_first = session.node.entries()?.create(entry, &address);
        if !is_first.map_err(|error| session.node.failure(&error))? {
            return Ok(recorded_address(session, entry)?.and_then(|address| connect(&address)));
        }
    }
    start_process(listener).map_err(cannot_start)?;
    channel.send(&describe_job()?.with("name", name));
    Ok(Some(channel))
}

fn start_process(listener: UnixListener) -> io::Result<()> {
    // The file may have been replaced by another version since we started.
    let ourselves =
        if std::fs::exists("/proc/self/exe")? { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(ourselves);
    std::os::unix::process::CommandExt::arg0(&mut command, "pmishim");
    command.arg(server::SUBCOMMAND).stdin(OwnedFd::from(listener)).stdout(Stdio::null());
    for (name, _) in std::env::vars_os() {
        if crate::launcher::is_pmix_contact(&name.to_string_lossy()) {
            command.env_remove(name);
        }
    }
    // Munge would only add a daemon that can fail, and the shared-memory stores a folder that a container lacks.
    // The topology is for all the node's ranks, so it must not be cut down to this one's cgroup.
    for (name, value) in [("PMIX_MCA_psec", "native"), ("PMIX_MCA_gds", "hash"), ("HWLOC_ALLOW", "all")] {
        if !crate::launcher::is_set(name) {
            command.env(name, value);
        }
    }
    // It leaves a child behind, and exits at once.
    match command.status()? {
        status if status.success() => Ok(()),
        status => Err(io::Error::other(status.to_string())),
    }
}

fn describe_job(session: &Session, call: &Call<'_>, settings: &Settings, need: &Need) -> Result<Message> {
    let job = &session.job;
    // Where the launcher does not say, each rank is a node of its own.
    let nodes: Vec<u32> = match session.layout(call)? {
        Some(layout) if layout.neighbours(job.rank) == session.clique() => {
            layout.node_of_each_rank().collect()
        }
        _ => (0..job.size)
            .map(|rank| if session.clique().contains(&rank) { session.clique()[0] } else { rank })
            .collect(),
    };
    let patience = if need.is_sure { PATIENCE_IF_SURE } else { PATIENCE_IF_UNSURE };
    let mut message = Message::new("job")
        .with("namespace", spawn::own_namespace(session, call)?)
        .with_number("rank", job.rank)
        .with_number("universe size", job.universe_size)
        .with_numbers("nodes", &nodes)
        .with_number("patience", patience.as_millis() as u32);
    let mut seen = std::collections::HashSet::new();
    for (rank, node) in nodes.iter().enumerate() {
        if seen.insert(node) {
            message.add("host", session.host_of(rank as u32).unwrap_or_default());
        }
    }
    if let Some(folder) = session.node.folder_path() {
        message.add("node folder", folder.as_os_str().as_bytes());
    }
    if let Some(library) = &settings.pmix_server_library {
        return Ok(message.with("library", library.as_os_str().as_bytes()));
    }
    if let Some(library) = &need.own_library {
        message.add("library", library.as_os_str().as_bytes());
    }
    if let Some(search) = pmix::Pmix.search() {
        for candidate in search.candidates(settings, pmix::Pmix.name()) {
            message.add("library", candidate.path.as_os_str().as_bytes());
        }
    }
    Ok(message)
}
