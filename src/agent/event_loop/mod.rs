//! The agent's process: one thread, which sleeps until a socket has news or the state has a deadline.

mod connection;
mod links;
mod outputs;
mod peers;
mod pmix_servers;
mod polling;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use self::connection::Connection;
use self::links::Links;
use self::pmix_servers::PmixServers;
use super::rendezvous;
use super::service::{ClientId, Service};
use super::state::CallId;
use crate::front::wire::Conversation;
use crate::launcher::{self, Family, slurm};
use crate::model::error::Error;
use crate::model::exit::OWN_FAILURE;
use crate::node::scratch::{self, Scratch};
use crate::protocol::agent::{self, Order};
use crate::session::Process;
use crate::sys::process_id::ProcessId;
use crate::sys::socket::Socket;
use crate::sys::{daemon, process, resources};

/// To the wrapper that has started the agent, and is its parent.
const FIRST_CONNECTION: ClientId = 1;
/// A busy PMIx client would wake the agent with each request, and only the time of its last one matters.
const SIGNALS_PAUSE: Duration = Duration::from_millis(50);

enum Role {
    /// `None` until it has said who it is.
    Wrapper(Option<u32>),
    Program {
        rank: u32,
        conversation: Conversation,
        unread_replies: Option<CallId>,
    },
    PmixServer {
        generation: u32,
    },
    /// A wrapper that has to wait for the next agent, since this one has served the task's last `pmishim run`.
    NextWrapper,
    /// `pmishim status`, with the id of its survey once it has asked.
    Status(Option<CallId>),
}

struct Wrapper {
    connection: ClientId,
    /// `None` if it is in another PID namespace.
    pid: Option<u32>,
    /// For a last message, should the wrapper be killed.
    stderr: Option<OwnedFd>,
    /// The process that has last connected as the rank, where that is known.
    client_pid: Option<u32>,
}

struct EventLoop {
    service: Service,
    connections: BTreeMap<ClientId, (Connection, Role)>,
    last_connection: ClientId,
    /// Clients that have got a reply, and whose next request may have arrived long before.
    answered: BTreeSet<ClientId>,
    /// Those that have not been told to leave.
    wrappers: BTreeMap<u32, Wrapper>,
    is_parent_kept_waiting: bool,
    pmix: PmixServers,
    signals_paused_until: Duration,
    path: Option<PathBuf>,
    listener: Option<UnixListener>,
    /// For wrappers that do not see that path.
    abstract_listener: Option<UnixListener>,
    /// With its name. Only an agent that has other nodes to tell of has one.
    status_listener: Option<(UnixListener, String)>,
    links: Links,
    /// For the files of the PMIx server and of its clients.
    scratch: io::Result<Scratch>,
    /// Only if the job is that very step, and not one that another launcher has started inside it.
    slurm_step: Option<slurm::Step>,
    /// The agent's clock counts from here.
    start: Instant,
}

/// Serves the wrapper on standard input, and those that connect to `path`, until all have gone.
pub fn serve(path: Option<PathBuf>) -> io::Result<()> {
    daemon::detach(c"pmishim-agent");
    let first = Socket::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    let mut event_loop = EventLoop::new(path);
    event_loop.abstract_listener = rendezvous::take_abstract_listener()?;
    event_loop.add(first, Role::Wrapper(None));
    while event_loop.is_needed() {
        event_loop.flush();
        if let Err(error) = event_loop.take_turn() {
            let advice = resources::shortage_or("Check the limit on files (ulimit -n)");
            event_loop.end_job(format!("the node's agent has failed: {error}. {advice}"));
            event_loop.carry_out_outputs();
            break;
        }
    }
    event_loop.finish();
    Ok(())
}

impl EventLoop {
    fn new(path: Option<PathBuf>) -> Self {
        let mut service = Service::default();
        service.agent.host = process::hostname();
        service.agent.id = RandomState::new().hash_one(&service.agent.host);
        if let Some(path) = &path {
            service.agent.remember_departures(rendezvous::earlier_departures(path));
        }
        let is_slurms_task =
            || launcher::innermost_daemon().is_some_and(|daemon| daemon.family == Family::Slurm);
        Self {
            service,
            connections: BTreeMap::new(),
            last_connection: 0,
            answered: BTreeSet::new(),
            wrappers: BTreeMap::new(),
            is_parent_kept_waiting: false,
            pmix: PmixServers::default(),
            signals_paused_until: Duration::ZERO,
            // Without it each rank gets an agent of its own, which is enough for the wire protocols.
            listener: path.as_deref().and_then(|path| rendezvous::listen(path).ok()),
            abstract_listener: None,
            path,
            status_listener: None,
            links: Links::new(Process::read_settings().ports),
            scratch: Scratch::create(),
            slurm_step: launcher::slurm_step().filter(|_| is_slurms_task()),
            start: Instant::now(),
        }
    }

    fn add(&mut self, socket: Socket, role: Role) {
        self.last_connection += 1;
        self.connections.insert(self.last_connection, (Connection::new(socket), role));
    }

    fn connection(&mut self, id: ClientId) -> &mut Connection {
        &mut self.connections.get_mut(&id).expect("the connection is open").0
    }

    fn programs_of(&self, rank: u32) -> Vec<ClientId> {
        let mut ids = Vec::new();
        for (&id, (_, role)) in &self.connections {
            if matches!(role, Role::Program { rank: owner, .. } if *owner == rank) {
                ids.push(id);
            }
        }
        ids
    }

    fn is_needed(&self) -> bool {
        let agent = &self.service.agent;
        // These wrappers wait for the agent to hang up, since their end may be its end too.
        if agent.is_ending_job_without_launcher() {
            return agent.is_needed_by_job();
        }
        !self.wrappers.is_empty()
            || self.connections.values().any(|(_, role)| matches!(role, Role::Wrapper(None)))
    }

    fn take_turn(&mut self) -> io::Result<()> {
        let ready = self.wait_for_news();
        self.service.agent.set_time(self.start.elapsed());
        if ready.has_caller {
            self.accept_connections()?;
        }
        for id in ready.connections {
            self.receive(id)?;
        }
        for source in ready.links {
            self.links.serve(&mut self.service.agent, source);
        }
        if ready.has_client_signal && self.pmix.has_client_spoken() {
            self.signals_paused_until = self.service.agent.now() + SIGNALS_PAUSE;
            self.service.agent.pmix_client_spoke();
        }
        if let Ok(scratch) = &self.scratch {
            match self.pmix.start_next(&mut self.service.agent, scratch.path()) {
                Ok(Some((generation, socket))) => self.add(socket, Role::PmixServer { generation }),
                Ok(None) => {}
                Err(error) => self.end_job(Error::cannot_start("the node's PMIx server", &error).to_string()),
            }
        }
        self.pmix.hand_over_clients();
        self.settle();
        Ok(())
    }

    /// Goes on until nothing more follows.
    fn settle(&mut self) {
        loop {
            let pid_of = |rank| self.wrappers.get(&rank)?.pid;
            self.service.agent.tick(&|rank| pid_of(rank).is_some_and(|pid| ProcessId::of(pid).is_stopped()));
            if !self.carry_out_outputs() && self.answered.is_empty() {
                return;
            }
            while let Some(id) = self.answered.pop_first() {
                self.serve_program(id);
                self.carry_out_outputs();
            }
        }
    }

    fn end_job(&mut self, reason: String) {
        self.service.agent.end_job(OWN_FAILURE, Some(reason));
    }

    /// The last wrapper hears that it may leave only now, so that no file outlives the job.
    fn finish(mut self) {
        self.service.agent.leave_tree();
        self.carry_out_outputs();
        self.pmix.stop();
        self.remove_scratch();
        self.links.close_all();
        let agent = &self.service.agent;
        let has_next = self.connections.values().any(|(_, role)| matches!(role, Role::NextWrapper));
        // The wrappers remove the folder only if they know who shares it.
        let is_agents_folder = agent.job().linking.is_node_unknown && !has_next;
        match &self.path {
            Some(path) if agent.is_failing() || is_agents_folder => {
                scratch::remove(path.parent().unwrap_or(path))
            }
            Some(path) if !agent.has_met_whole_node() => {
                rendezvous::leave_departures(path, &agent.departures())
            }
            _ => {}
        }
        (self.listener, self.abstract_listener) = (None, None);
        for (&id, (connection, role)) in &mut self.connections {
            if id == FIRST_CONNECTION && self.is_parent_kept_waiting {
                connection.send(&agent::encode(&Order::Leave));
            }
            if let Role::Wrapper(_) = role {
                connection.flush_all();
            }
        }
        if let (Some(step), true) = (&self.slurm_step, self.service.agent.has_left_ranks_running()) {
            _ = step.kill_command().status();
        }
    }
}
