//! How a wrapper finds its node's agent, which the first wrapper to come starts.
//!
//! The agent's socket is in the node's private folder, so no other user can even connect. Wrappers in containers
//! that share no folder find it by an abstract name, where each side checks the other's user.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use super::SUBCOMMAND;
use super::hub::time_to_answer;
use super::state::Departure;
use crate::link::Secret;
use crate::link::message::Question;
use crate::model::error::{Error, Result};
use crate::node::Node;
use crate::protocol::agent::{self, Arrival, FromWrapper, Order, StatusRequest, Survey};
use crate::sys::channel::{self, Channel};
use crate::sys::socket::{Socket, peer_credentials};
use crate::sys::{daemon, process, resources, thread};

/// An agent ends with the last of its wrappers, which may be just as the next one connects.
const MOST_ATTEMPTS: u32 = 20;

/// A wrapper's end of its connection.
pub struct Attachment {
    pub channel: Channel,
    /// The agent's, for the files of the program's MPI.
    pub folder: Option<OsString>,
    pub status_socket: Option<String>,
}

/// `None` for a rank that needs an agent of its own. Each `pmishim run` of a task has another, be it after the
/// last or inside it, at a greater `depth`.
pub fn socket_path(node: &Node, depth: u32) -> Option<PathBuf> {
    Some(node.folder_path()?.join(format!("agent{}-{}-{depth}", agent::VERSION, node.session_number())))
}

/// Gives `action` a short path to the same socket, since an address holds only 107 bytes.
fn by_short_path<T>(path: &Path, action: fn(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(path.parent().unwrap_or(path))?;
    action(
        Path::new("/proc/self/fd")
            .join(folder.as_raw_fd().to_string())
            .join(path.file_name().unwrap_or_default()),
    )
}

pub fn attach(path: Option<&Path>, arrival: &Arrival) -> Result<Attachment> {
    let cannot_start = |error: io::Error| Error::cannot_start("the node's agent", &error);
    let connect = || by_short_path(path?, UnixStream::connect).ok();
    for _ in 0..MOST_ATTEMPTS {
        let mut stream = connect();
        let mut lock = None;
        if let (None, Some(path)) = (&stream, path) {
            lock = File::create(path.with_extension("lock")).ok().filter(|file| file.lock().is_ok());
            stream = connect();
        }
        if let Some(stream) = stream {
            drop(lock);
            match greet(stream, arrival) {
                Some(attachment) => return Ok(attachment),
                None => continue,
            }
        }
        let name = path.and_then(abstract_name);
        let listener = name.as_ref().and_then(|name| UnixListener::bind_addr(name).ok());
        if let Some(stream) = name.filter(|_| listener.is_none()).and_then(connect_to_own) {
            match greet(stream, arrival) {
                Some(attachment) => return Ok(attachment),
                None => continue,
            }
        }
        // The lock is held until the new agent listens, which it does before it answers.
        let stream = start_agent(path, listener).map_err(cannot_start)?;
        return greet(stream, arrival).ok_or_else(|| {
            Error::failed("the node's agent has died as it started")
                .with_advice(&resources::shortage_or("Was it killed?"))
        });
    }
    Err(Error::failed("the node's agent keeps hanging up. Another `pmishim run` may be this rank already"))
}

/// The same for all ranks of the node, wherever each has its folder.
fn abstract_name(path: &Path) -> Option<SocketAddr> {
    let (folder, socket) = (path.parent()?.file_name()?, path.file_name()?);
    SocketAddr::from_abstract_name(format!("{}-{}", folder.display(), socket.display())).ok()
}

/// Any user can take a name, and leave those who connect waiting.
fn connect_to_own(name: SocketAddr) -> Option<UnixStream> {
    let stream =
        thread::within(Duration::from_secs(1), move || UnixStream::connect_addr(&name)).ok()??.ok()?;
    Some(stream).filter(|stream| peer_credentials(stream).is_ok_and(|peer| peer.uid == process::user_id()))
}

/// It gets the `listener` as its standard output.
fn start_agent(path: Option<&Path>, listener: Option<UnixListener>) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let listener = listener.map_or(Stdio::null(), |listener| OwnedFd::from(listener).into());
    let mut command = daemon::own_subcommand(SUBCOMMAND);
    command.args(path).stdin(OwnedFd::from(theirs)).stdout(listener).stderr(Stdio::null()).spawn()?;
    Ok(ours)
}

/// For the agent.
pub(super) fn take_abstract_listener() -> io::Result<Option<UnixListener>> {
    let listener = UnixListener::from(io::stdout().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdout(File::create("/dev/null")?)?;
    Ok(Some(listener)
        .filter(|listener| listener.local_addr().is_ok() && listener.set_nonblocking(true).is_ok()))
}

fn greet(stream: UnixStream, arrival: &Arrival) -> Option<Attachment> {
    let mut channel = Channel::new(OwnedFd::from(stream).into());
    announce(&channel.socket, arrival).ok()?;
    match agent::read(&mut channel) {
        Ok(Some(Order::Start { folder, status_socket })) => {
            Some(Attachment { channel, folder, status_socket })
        }
        _ => None,
    }
}

pub fn announce(socket: &Socket, arrival: &Arrival) -> io::Result<()> {
    let message = agent::encode(&FromWrapper::Arrived(arrival.clone()));
    channel::send_with_descriptor(socket, &message, io::stderr().as_fd())
}

/// For the agent, while its first wrapper holds the lock.
pub(super) fn listen(path: &Path) -> io::Result<UnixListener> {
    _ = fs::remove_file(path);
    let listener = by_short_path(path, UnixListener::bind)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Returns its name too. That is abstract, since a rank that is alone on its node has no folder.
pub(super) fn listen_for_status() -> io::Result<(UnixListener, String)> {
    let name = format!("pmishim-agent{}-{}", agent::VERSION, hex::encode(Secret::random()?.tag));
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    listener.set_nonblocking(true)?;
    Ok((listener, name))
}

/// For `pmishim status`: asks the agent on `socket` about all ranks of its job.
pub fn ask_for_status(socket: &str, with_stacks: bool) -> io::Result<Survey> {
    if !socket.starts_with(&format!("pmishim-agent{}-", agent::VERSION)) {
        return Err(io::Error::other("it is another version of pmishim"));
    }
    let mut stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(socket)?)?;
    if peer_credentials(&stream)?.uid != process::user_id() {
        return Err(io::Error::other("another user has its socket"));
    }
    // If the hub does not answer, the agent goes on to ask its own node.
    stream.set_read_timeout(Some(3 * time_to_answer(&Question::Status { with_stacks })))?;
    stream.write_all(&agent::encode(&StatusRequest { with_stacks }))?;
    agent::read(&mut BufReader::new(stream))?.ok_or_else(|| io::Error::other("it has ended"))
}

/// For the agent that a later wrapper of this node will start.
pub(super) fn leave_departures(path: &Path, departures: &Vec<Departure>) {
    _ = fs::write(path.with_extension("departures"), agent::encode(departures));
}

pub(super) fn earlier_departures(path: &Path) -> Vec<Departure> {
    let bytes = fs::read(path.with_extension("departures")).unwrap_or_default();
    agent::take(&mut &bytes[..]).ok().flatten().unwrap_or_default()
}
