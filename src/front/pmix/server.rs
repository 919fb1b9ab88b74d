//! The server's process. Its standard input and output are sockets to the agent.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::fences::Fences;
use super::gets::{self, Gets};
use super::hosting::{self, Context};
use super::job::Job;
use super::other_jobs::OtherJobs;
use super::{Assignment, ToServer, names, placement, spawn};
use crate::model::error::{Error, Result};
use crate::model::exit::OWN_FAILURE;
use crate::node::scratch;
use crate::observe::advice::NO_SHARED_MEMORY;
use crate::protocol::agent::{self, Abort, Caller, FromClient, Function, Interface, Request};
use crate::sys;
use crate::sys::channel::Channel;
use crate::sys::pmix::{Upcall, handover};
use crate::sys::queue::Queue;
use crate::sys::socket::Socket;
use crate::sys::workers::Workers;

/// Returns only on failure. It outlives an agent that is killed, to remove the files of the job's MPI.
pub fn serve() -> io::Result<()> {
    sys::daemon::detach(c"pmishim-server");
    sys::daemon::leave_process_tree()?;
    let mut control = Channel::new(Socket::from(io::stdin().as_fd().try_clone_to_owned()?));
    let agent = Arc::new(Caller::new(&Socket::from(io::stdout().as_fd().try_clone_to_owned()?))?);
    let Some(assignment) = agent::read::<Assignment>(&mut control)? else { return Ok(()) };
    let folder = Path::new(&assignment.folder);
    if let Err(error) = take_clients(&mut control, &assignment, folder, &agent) {
        _ = agent.send(&FromClient::Broken { code: OWN_FAILURE, reason: error.to_string() });
        // A client that is cut off would go on as a job of one.
        _ = io::copy(&mut control, &mut io::sink());
    }
    scratch::remove(folder);
    // libpmix's exit handlers would wait for its threads.
    sys::process::exit_now(0)
}

fn take_clients(
    control: &mut Channel,
    assignment: &Assignment,
    folder: &Path,
    agent: &Arc<Caller>,
) -> Result<()> {
    let job = Job::new(&assignment.job, placement::find_hosts(agent, assignment)?);
    let upcalls = Queue::default();
    let clients = Clients { agent: agent.clone(), connections: Mutex::default(), upcalls: upcalls.clone() };
    let (server, library) = hosting::start(&job, assignment, folder, move |upcall| clients.hear(upcall))?;
    let port = server
        .port(assignment.first_client)
        .ok_or_else(|| Error::failed(format!("{library} has opened no port")))?;
    agent.send(&FromClient::Serving { library })?;
    if assignment.are_clients_isolated && job.local_ranks().len() > 1 && job.is_local(0) {
        agent.send(&FromClient::Warning { rank: 0, message: NO_SHARED_MEMORY.to_owned() })?;
    }

    let context = Context {
        agent: agent.clone(),
        job,
        server,
        generation: assignment.generation,
        workers: Workers::default(),
    };
    let context = &*Box::leak(Box::new(context));
    let fences = Fences::new(context);
    sys::thread::spawn("pmishim-upcalls", move || answer_upcalls(context, fences, &upcalls))
        .map_err(|error| Error::cannot_start("a thread", &error))?;
    while let Ok(Some(message)) = agent::read(control) {
        match message {
            ToServer::Fetch { fetch, rank } => gets::give(context, fetch, rank),
            ToServer::Died { rank } => context.server.announce_death(rank),
            ToServer::Retire => sys::process::exit_now(0),
            ToServer::Client => {
                let client = control
                    .take_descriptor()
                    .ok_or_else(|| Error::failed("a client has come without its socket"))?;
                handover::give(client, port)
                    .map_err(|error| Error::failed(format!("libpmix takes no client: {error}")))?;
            }
        }
    }
    Ok(())
}

/// Runs on libpmix's thread.
struct Clients {
    agent: Arc<Caller>,
    /// How many each rank has: a child of the program may connect as the same rank.
    connections: Mutex<HashMap<u32, u32>>,
    upcalls: Queue<Upcall>,
}

impl Clients {
    /// The agent must know of a finalize before the client goes on, and perhaps exits.
    fn hear(&self, upcall: Upcall) {
        let mut connections = self.connections.lock();
        match upcall {
            Upcall::Connected { rank } => *connections.entry(rank).or_default() += 1,
            Upcall::Finalized { rank } => {
                let count = connections.entry(rank).or_default();
                *count = count.saturating_sub(1);
                if *count == 0 {
                    _ = self.agent.tell(rank, Function::traced("PMIx_Finalize", &[]), Request::Finalize);
                }
                // Fences are checked in the order of the upcalls.
                self.upcalls.push(Upcall::Finalized { rank });
            }
            Upcall::Abort { rank, code, message } => {
                let abort =
                    Abort { interface: Interface::Pmix, code: Some(code), may_succeed: true, message };
                _ = self.agent.tell(rank, Function::untraced("PMIx_Abort"), Request::Abort(abort));
            }
            upcall => self.upcalls.push(upcall),
        }
    }
}

fn answer_upcalls(context: &'static Context, mut fences: Fences, upcalls: &Queue<Upcall>) {
    let other_jobs = &*Box::leak(Box::new(OtherJobs::default()));
    let gets = Gets::default();
    loop {
        match upcalls.pop() {
            Upcall::Finalized { rank } => fences.note_finalize(rank),
            Upcall::Fence { ranks, data, is_whole, reply } => fences.fence(&ranks, data, is_whole, reply),
            Upcall::Group { name, ranks, data, reply } => fences.construct_group(name, ranks, data, reply),
            Upcall::Get { peer, reply } if peer.namespace == context.job.namespace => {
                gets.get(context, peer.rank, reply)
            }
            Upcall::Get { peer, reply } => other_jobs.get(&peer, reply),
            Upcall::FenceOfJobs { peers, reply } => {
                other_jobs.meet(context, &mut fences, peers, move |status| reply.send(status, Vec::new()));
            }
            Upcall::Connect { peers, reply } => {
                other_jobs.meet(context, &mut fences, peers, move |status| reply.send(status))
            }
            Upcall::Publish { rank, entries, is_for_one_reader, reply } => {
                if is_for_one_reader && entries.len() == 1 && other_jobs.keep_half(&entries[0]) {
                    reply.send(sys::pmix::types::SUCCESS);
                } else {
                    context.in_background(move || names::publish(context, rank, entries, reply));
                }
            }
            Upcall::Lookup { rank, keys, wait, reply } => match other_jobs.take_half(&keys) {
                Some(half) => context.in_background(move || half.exchange(context, rank, reply)),
                None => context.in_background(move || names::lookup(context, rank, keys, wait, reply)),
            },
            Upcall::Unpublish { rank, keys, reply } => {
                context.in_background(move || names::unpublish(context, rank, keys, reply));
            }
            Upcall::Spawn { rank, applications, reply } => {
                context.in_background(move || spawn::spawn(context, rank, &applications, reply));
            }
            Upcall::Connected { .. } | Upcall::Abort { .. } => {}
        }
    }
}
