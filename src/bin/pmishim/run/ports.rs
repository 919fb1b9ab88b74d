//! The rank's two ports on the loopback interface: one for PMI-1 and PMI-2, and one for PMIx.
//!
//! Unlike a descriptor, a port is found behind a wrapper that closes what it has inherited. Any user can connect
//! to it, so nothing is read or passed on before the kernel has said whose connection it is.

use std::ffi::OsString;
use std::fs::DirBuilder;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use pmishim::backend::pmix::Pmix;
use pmishim::backend::provider::Provider;
use pmishim::launcher;
use pmishim::model::error::Error;
use pmishim::model::exit::OWN_FAILURE;
use pmishim::protocol::agent::{FromWrapper, Protocol};
use pmishim::settings::Settings;
use pmishim::sys::procfs;
use pmishim::sys::tcp_peers::{self, OwnConnection};
use rustix::event::{PollFd, PollFlags};
use rustix::process::Resource;

use super::containers;
use super::offer::loaded_library;
use super::relay::{self, Relay};
use super::wrapper::Wrapper;
use crate::prefix;

pub const PREFIX_COMES_AFTER_LAUNCHER: &str = "Put `pmishim run` after the launcher, right before the program: LAUNCHER [OPTIONS] pmishim run -- PROGRAM";

pub struct Ports {
    wire: TcpListener,
    pmix: TcpListener,
    pub wire_address: SocketAddr,
    pub pmix_address: SocketAddr,
}

impl Ports {
    pub fn open() -> io::Result<Self> {
        tcp_peers::check_that_owners_show()?;
        let (wire, pmix) = (listen()?, listen()?);
        Ok(Self { wire_address: wire.local_addr()?, pmix_address: pmix.local_addr()?, wire, pmix })
    }

    /// Goes on for as long as the process does.
    pub fn serve(self, wrapper: &'static Wrapper) {
        let mut relay = wrapper.facts.joining.launchers_server().map(|server| Relay::new(server.address));
        // A client that is cut off may go on as a job of one, so each stays open until the job has been ended.
        let fail = |error: Error| -> ! { wrapper.process.abort(OWN_FAILURE, error.message.as_bytes()) };
        loop {
            _ = rustix::event::poll(
                &mut [&self.wire, &self.pmix].map(|port| PollFd::new(port, PollFlags::IN)),
                None,
            );
            for (port, is_pmix) in [(&self.wire, false), (&self.pmix, true)] {
                let mut streams = accept_batch(port)
                    .unwrap_or_else(|error| fail(Error::cannot_start("a connection", &error)));
                let clients = tcp_peers::keep_own(&mut streams).unwrap_or_else(|error| {
                    fail(Error::failed(format!("cannot tell who has connected: {error}")))
                });
                for client in clients {
                    admit(wrapper, &client, is_pmix, &mut relay).unwrap_or_else(|error| fail(error));
                }
            }
        }
    }
}

fn listen() -> io::Result<TcpListener> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    // With a short queue, a stranger's connections could make ours wait for a retry.
    rustix::net::listen(&listener, libc::SOMAXCONN)?;
    Ok(listener)
}

/// One look at the kernel's table checks them all. A stranger's must not use up this process's descriptors.
fn accept_batch(port: &TcpListener) -> io::Result<Vec<TcpStream>> {
    let most_files = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let mut streams = Vec::new();
    for _ in 0..(most_files / 4).clamp(1, 256) {
        match port.accept() {
            Ok((stream, _)) => streams.push(stream),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(streams)
}

fn admit(
    wrapper: &'static Wrapper,
    client: &OwnConnection,
    is_pmix: bool,
    relay: &mut Option<Relay>,
) -> Result<(), Error> {
    _ = client.stream.set_nodelay(true);
    let pid = client.process(std::process::id());
    if let Some(daemon) = pid.and_then(inner_launcher) {
        let message = format!(
            "a task of {daemon} is refused: it has only inherited this rank's variables. {PREFIX_COMES_AFTER_LAUNCHER}"
        );
        // A larger job may be a resource manager, whose own tasks must not end it.
        if wrapper.process.observer.identity.place().size == Some(1) {
            return Err(Error::failed(message));
        }
        log::error!("{message}");
        return Ok(());
    }
    if let Some(pid) = pid.filter(|_| !wrapper.has_had_client() && speaks_for_neighbours(wrapper))
        && let Some(advice) = containers::advice_for_unforeseen(pid)
    {
        log::warn!("{advice}");
    }
    wrapper.note_client(pid);
    if let Some(relay) = relay.as_mut().filter(|relay| is_pmix && relay.admits(pid)) {
        wrapper.tell_agent(&FromWrapper::ConnectedToLauncher);
        return relay.start(&client.stream, |news| wrapper.tell_agent(&news));
    }
    if is_pmix && wrapper.facts.joining.launchers_server().is_some() {
        relay::check_client_needs_no_store(&client.stream)?;
    }
    wrapper.join_late()?;
    if let Some(relay) = relay.take() {
        relay.close_ended_connections();
    }
    let settings = &wrapper.process.observer.settings;
    let protocol = if is_pmix {
        let mut is_isolated = wrapper.folder.is_none();
        if let (Some(folder), Some(pid)) = (&wrapper.folder, pid)
            && containers::is_hidden_from(pid, folder)
        {
            // Open MPI has been told to keep its files there.
            _ = DirBuilder::new().mode(0o700).create(containers::seen_by(pid, folder));
            is_isolated = true;
        }
        Protocol::Pmix { libraries: server_libraries(settings, pid), is_isolated }
    } else {
        Protocol::WireOnPort
    };
    wrapper.pass_to_agent(protocol, pid, client.stream.as_fd());
    Ok(())
}

/// Whether this is rank 0, and shares its node.
fn speaks_for_neighbours(wrapper: &Wrapper) -> bool {
    let (_, local_size) = wrapper.facts.joining.local_place(wrapper.process);
    wrapper.process.observer.identity.place().rank == 0 && local_size.is_some_and(|count| count > 1)
}

/// The name of the launcher's daemon that has started `client`, if that is not the one that has started us.
pub fn inner_launcher(client: u32) -> Option<String> {
    for pid in procfs::ancestors_of(client) {
        if pid == std::process::id() {
            return None;
        }
        if launcher::is_daemon(pid) {
            return procfs::command_name(pid).filter(|_| !procfs::ancestors().any(|ours| ours == pid));
        }
    }
    None
}

/// Best first.
fn server_libraries(settings: &Settings, client: Option<u32>) -> Vec<OsString> {
    let mut files = Vec::new();
    if let Some(chosen) = &settings.pmix_server_library {
        files.push(chosen.clone());
    } else {
        let clients_own = client.and_then(|pid| Some((pid, loaded_library(pid, "libpmix.so")?)));
        let is_hosts =
            |(pid, file): &(u32, PathBuf)| !containers::is_hidden_from(*pid, file) && file.exists();
        files.extend(clients_own.clone().filter(is_hosts).map(|(_, file)| file));
        let candidates = Pmix.search().map(|search| search.candidates(settings, Pmix.name()));
        files.extend(candidates.into_iter().flatten().map(|candidate| candidate.path));
        // One from a container may need a newer C library than this host has.
        files.extend(
            clients_own.filter(|own| !is_hosts(own)).map(|(pid, file)| containers::seen_by(pid, &file)),
        );
        files.extend(prefix::carried_libpmix_folder().map(|folder| folder.join("libpmix.so.2")));
    }
    files.into_iter().map(OsString::from).collect()
}
