//! Joins the launcher's job, and tells the agent about it and about this rank.

use pmishim::front::pmix::variables::{NAMESPACE_KEY, namespace_for};
use pmishim::launcher;
use pmishim::model::error::{Error, Result};
use pmishim::model::job::Job;
use pmishim::node::Node;
use pmishim::observe::pause;
use pmishim::protocol::agent::{Arrival, JobInfo, RankInfo};
use pmishim::session::Process;
use pmishim::sys;

use super::offer::LaunchersServer;

/// What the session does not tell.
pub struct Facts {
    /// In place of the launcher's.
    pub appnum: Option<u32>,
    pub launchers_server: Option<LaunchersServer>,
    pub pmix_namespace: Vec<u8>,
}

/// It has said why, if it fails.
pub fn join(process: &'static Process) -> Result<()> {
    let init = || _ = process.observer.own_call("PMI_Init", |call| process.init(call));
    if launcher::cray::is_alps(launcher::OWN) {
        // Cray's library may fork the node's other ranks, which get only the calling thread.
        init();
    } else {
        // The back end's threads inherit that thread's mask, and so leave the signals to the main one.
        match sys::thread::spawn("pmishim-init", init) {
            Ok(thread) => _ = thread.join(),
            Err(error) => process.observer.identity.say(&Error::cannot_start("a thread", &error).message),
        }
    }
    process.session().map(|_| ())
}

/// The name that the job has for the clients of our PMIx server.
pub fn own_namespace(process: &Process) -> Result<Vec<u8>> {
    let session = process.session()?;
    if session.job.spawned
        && let Some(namespace) = session.get_stored(&process.observer.link_call(), NAMESPACE_KEY, None)?
    {
        return Ok(namespace.to_vec());
    }
    Ok(namespace_for(&session.job.name))
}

/// The node as the launcher's variables have it, with local ranks in place of the job's. It has a folder, and
/// counts the runs of each task, just as a session's does.
pub fn node_before_joining(server: &LaunchersServer) -> Result<Node> {
    let job = Job::new(
        format!("{}.run", server.namespace).into_bytes(),
        server.local_rank.into(),
        server.local_size.into(),
    )?;
    Ok(Node::join(&job, Some((0..server.local_size).collect())))
}

pub fn describe(process: &Process, facts: &Facts) -> Arrival {
    let observer = &process.observer;
    let settings = &observer.settings;
    let mut job = JobInfo { pmix_namespace: facts.pmix_namespace.clone(), ..JobInfo::default() };
    let mut rank = RankInfo {
        is_traced: observer.tracer.is_on(),
        value_max: settings.value_max,
        stall: settings.stall,
        timeout: settings.timeout.filter(|_| !pause::holds_a_peer(settings, &observer.identity)),
        ..RankInfo::default()
    };
    if let Ok(session) = process.session() {
        job.name = session.job.name.clone();
        job.size = session.job.size;
        job.universe_size = session.job.universe_size;
        job.is_spawned = session.job.spawned;
        job.local_ranks = session.clique().to_vec();
        job.local_size = job.local_ranks.len() as u32;
        job.is_sure_of_absence = session.is_sure_of_absence();
        rank.number = session.job.rank;
        rank.has_joined = true;
        rank.appnum = facts.appnum.or(session.job.appnum.try_into().ok());
    } else if let Some(server) = &facts.launchers_server {
        (job.size, job.local_size, rank.number) = (server.size, server.local_size, server.rank);
    }
    Arrival { job, rank }
}
