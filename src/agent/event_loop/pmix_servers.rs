//! Starts the node's PMIx server when a program first asks for one, and hands it the clients' sockets.
//!
//! libpmix keeps what it has heard of a rank for good. So programs that a script runs in turn get a server
//! each: a new generation begins after every program that has been in a fence of the whole job.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use crate::agent::state::{Agent, CallId};
use crate::front::pmix::{self, Assignment, ToServer};
use crate::protocol::agent::{self, Stage};
use crate::sys::signal_queue::SignalQueue;
use crate::sys::socket::Socket;
use crate::sys::{channel, daemon};

#[derive(Default)]
pub struct PmixServers {
    /// By generation.
    servers: BTreeMap<u32, Server>,
    /// By rank.
    programs: BTreeMap<u32, Program>,
    /// Oldest first.
    waiting: Vec<WaitingClient>,
    /// Other nodes' requests for a server that is yet to start, each after its generation.
    fetches: Vec<(u32, ToServer)>,
    /// Gets SIGIO whenever a client has sent something, although libpmix reads that.
    client_signals: Option<SignalQueue>,
}

struct Server {
    control: Socket,
    /// `None` once it serves.
    start: Option<CallId>,
}

/// A rank's latest client, not counting those that connect while it is there.
struct Program {
    generation: u32,
    socket: Socket,
    earlier_barriers: u32,
}

struct WaitingClient {
    rank: u32,
    generation: u32,
    socket: Socket,
    libraries: Vec<OsString>,
    is_isolated: bool,
}

impl PmixServers {
    pub fn add_client(
        &mut self,
        agent: &Agent,
        rank: u32,
        socket: Socket,
        libraries: Vec<OsString>,
        is_isolated: bool,
    ) -> io::Result<()> {
        if self.client_signals.is_none() {
            self.client_signals = Some(SignalQueue::of(&[libc::SIGIO])?);
        }
        socket.signal_input();
        let barriers = agent.barriers_reached(rank);
        let last = self.programs.get(&rank);
        let mut generation = last.map_or(0, |last| last.generation);
        if last.is_none_or(|last| last.socket.has_peer_hung_up()) {
            generation += u32::from(last.is_some_and(|last| barriers > last.earlier_barriers));
            self.programs.insert(
                rank,
                Program { generation, socket: socket.try_clone()?, earlier_barriers: barriers },
            );
        }
        self.waiting.push(WaitingClient { rank, generation, socket, libraries, is_isolated });
        if self.programs.len() == agent.job().local_size as usize {
            let oldest_in_use = self.programs.values().map(|program| program.generation).min();
            let in_use = self.servers.split_off(&oldest_in_use.unwrap_or(0));
            for server in std::mem::replace(&mut self.servers, in_use).values() {
                _ = server.control.send_all(&agent::encode(&ToServer::Retire));
            }
        }
        Ok(())
    }

    pub fn poll_entry(&self) -> Option<PollFd<'_>> {
        Some(PollFd::new(self.client_signals.as_ref()?, PollFlags::IN))
    }

    pub fn has_client_spoken(&self) -> bool {
        self.client_signals.as_ref().is_some_and(|signals| signals.take().is_some())
    }

    pub fn fetch(&mut self, agent: &mut Agent, fetch: u64, rank: u32, generation: u32) {
        let is_retired = self.servers.first_key_value().is_some_and(|(&oldest, _)| generation < oldest);
        if is_retired {
            return agent.rank_data_fetched(fetch, None);
        }
        self.fetches.push((generation, ToServer::Fetch { fetch, rank }));
        self.hand_over_clients();
    }

    pub fn announce_death(&mut self, rank: u32) {
        for server in self.servers.values() {
            _ = server.control.send_all(&agent::encode(&ToServer::Died { rank }));
        }
    }

    pub fn is_connected(&self, rank: u32) -> bool {
        self.programs.get(&rank).is_some_and(|program| !program.socket.has_peer_hung_up())
    }

    /// Starts a server if a client waits for one. Returns its generation, and the socket for its requests.
    ///
    /// A client gets its appnum and its processors with the job's data, which libpmix takes once for the whole node. So all the
    /// node's ranks must be known by then.
    pub fn start_next(&mut self, agent: &mut Agent, folder: &Path) -> io::Result<Option<(u32, Socket)>> {
        const ADVICE: &str = "Its libpmix may be on a slow file system";
        let lacks_server = |client: &&WaitingClient| !self.servers.contains_key(&client.generation);
        let Some(client) = self
            .waiting
            .iter()
            .find(lacks_server)
            .filter(|_| agent.knows_whole_node() && !agent.is_failing())
        else {
            return Ok(None);
        };
        let ranks = agent.job().local_ranks.iter().filter_map(|&rank| agent.rank(rank).cloned()).collect();
        let assignment = Assignment {
            job: agent.job().clone(),
            ranks,
            first_client: client.rank,
            generation: client.generation,
            folder: folder.into(),
            are_clients_isolated: client.is_isolated || agent.isolated_rank().is_some(),
            libraries: client.libraries.clone(),
        };
        let (control, its_control) = UnixStream::pair()?;
        let (requests, its_requests) = UnixStream::pair()?;
        let mut command = daemon::own_subcommand(pmix::SUBCOMMAND);
        pmix::variables::set_for_server(&mut command);
        // It leaves a child behind, and exits at once.
        command.stdin(OwnedFd::from(its_control)).stdout(OwnedFd::from(its_requests)).status()?;
        drop(command);
        let start = Some(agent.watch(client.rank, "PMIx_server_init", ADVICE));
        let server = Server { control: OwnedFd::from(control).into(), start };
        // If it has died, its other socket shows that.
        _ = server.control.send_all(&agent::encode(&assignment));
        self.servers.insert(client.generation, server);
        Ok(Some((assignment.generation, OwnedFd::from(requests).into())))
    }

    /// Returns the ranks that have waited for this.
    pub fn note_serving(&mut self, agent: &mut Agent, generation: u32) -> Vec<u32> {
        if let Some(start) = self.servers.get_mut(&generation).and_then(|server| server.start.take()) {
            agent.end_watch(start);
        }
        self.waiting
            .iter()
            .filter(|client| client.generation == generation)
            .map(|client| client.rank)
            .collect()
    }

    /// A client whose server has died stays here: cut off, it would go on as a job of one.
    pub fn hand_over_clients(&mut self) {
        self.waiting.retain(|client| match self.servers.get(&client.generation) {
            Some(Server { control, start: None, .. }) => channel::send_with_descriptor(
                control,
                &agent::encode(&ToServer::Client),
                client.socket.as_fd(),
            )
            .is_err(),
            _ => true,
        });
        self.fetches.retain(|(generation, fetch)| match self.servers.get(generation) {
            Some(Server { control, start: None }) => control.send_all(&agent::encode(fetch)).is_err(),
            _ => true,
        });
    }

    /// For a server that has hung up. Returns whether a program still needs it.
    pub fn note_death(&mut self, agent: &Agent, generation: u32) -> bool {
        // A later client gets a new one.
        self.servers.remove(&generation);
        let needs_it = |(&rank, program): (&u32, &Program)| {
            program.generation == generation && agent.stage(rank) == Stage::Initialized
        };
        self.programs.iter().any(needs_it)
            || self.waiting.iter().any(|client| client.generation == generation)
    }

    /// Waits for them to exit, unless they have been stopped.
    pub fn stop(&mut self) {
        for server in self.servers.values() {
            _ = rustix::net::shutdown(&server.control, rustix::net::Shutdown::Write);
            server.control.is_readable_within(Duration::from_secs(2));
        }
    }
}
