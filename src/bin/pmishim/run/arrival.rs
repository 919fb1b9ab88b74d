//! Joins the launcher's job, and tells the agent about it and about this rank.

use pmishim::front::pmix::variables::{NAMESPACE_KEY, namespace_for};
use pmishim::launcher::{self, OWN, hydra, open_mpi, slurm};
use pmishim::model::error::{Error, Result};
use pmishim::model::job::Job;
use pmishim::node::Node;
use pmishim::observe::pause;
use pmishim::protocol::agent::{Arrival, Ender, JobInfo, Linking, RankInfo};
use pmishim::session::{Process, Session};
use pmishim::sys;

use super::offer::LaunchersServer;
use super::place::{Place, given_first_host};

/// What the session does not tell.
pub struct Facts {
    /// In place of the launcher's.
    pub appnum: Option<u32>,
    pub joining: Joining,
    pub pmix_namespace: Vec<u8>,
    /// If so, the program's variables go on to tasks that are no ranks of this job.
    pub starts_flux: bool,
}

/// When the wrapper begins its session.
pub enum Joining {
    /// Before it starts the program.
    AtOnce,
    /// When the program connects, unless this server can have it.
    UnlessServed(LaunchersServer),
    /// When the program connects, and the agents have found where all ranks are.
    ByLinks(Place),
}

impl Joining {
    pub fn launchers_server(&self) -> Option<&LaunchersServer> {
        if let Self::UnlessServed(server) = self { Some(server) } else { None }
    }

    pub fn has_launcher(&self) -> bool {
        !matches!(self, Self::ByLinks(_))
    }

    /// The name that the job has for the clients of our PMIx server.
    pub fn pmix_namespace(&self, process: &Process) -> Result<Vec<u8>> {
        let session = match self {
            Self::AtOnce => process.session()?,
            Self::UnlessServed(server) => return Ok(server.namespace.clone().into_bytes()),
            Self::ByLinks(place) => return Ok(namespace_for(&place.job.name)),
        };
        if session.job.spawned
            && let Some(namespace) =
                session.get_stored(&process.observer.agents_call(), NAMESPACE_KEY, None)?
        {
            return Ok(namespace.to_vec());
        }
        Ok(namespace_for(&session.job.name))
    }

    /// The rank's number among its node's, and how many those are, as far as the launcher tells.
    pub fn local_place(&self, process: &Process) -> (Option<u32>, Option<u32>) {
        match self {
            Self::UnlessServed(server) => return (Some(server.local_rank), Some(server.local_size)),
            Self::ByLinks(place) => return place.local.unzip(),
            Self::AtOnce => {}
        }
        let Ok(session) = process.session() else { return (None, None) };
        if let Some(ranks) = session.node.ranks() {
            let index = ranks.partition_point(|&rank| rank < session.job.rank);
            return (Some(index as u32), Some(ranks.len() as u32));
        }
        let claim = launcher::claims().into_iter().next().filter(|claim| claim.rank == session.job.rank);
        claim.map_or((None, None), |claim| (claim.local_rank, claim.local_size))
    }

    /// The node as the launcher's variables have it, with local ranks in place of the job's. It has a folder, and
    /// counts the runs of each task, just as a session's does.
    pub fn node_before_joining(&self) -> Result<Option<Node>> {
        let (name, local) = match self {
            Self::AtOnce => return Ok(None),
            Self::UnlessServed(server) => {
                (server.namespace.as_bytes(), Some((server.local_rank, server.local_size)))
            }
            Self::ByLinks(place) => (&place.job.name[..], place.local),
        };
        let (rank, size) = local.unwrap_or((0, 1));
        let job = Job::new([name, b".run"].concat(), rank.into(), size.into())?;
        Ok(Some(Node::join(&job, local.map(|_| (0..size).collect()))))
    }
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

pub fn describe(process: &Process, facts: &Facts) -> Arrival {
    let observer = &process.observer;
    let settings = &observer.settings;
    let mut job = JobInfo {
        pmix_namespace: facts.pmix_namespace.clone(),
        keeps_going: settings.keep_going.unwrap_or_else(launcher::keeps_going),
        ..JobInfo::default()
    };
    let mut rank = RankInfo {
        may_run_again: !launcher::is_whole_task(),
        cpus: sys::cpus::allowed(),
        shared_memory: rustix::fs::stat("/dev/shm").map_or(0, |folder| folder.st_dev),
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
        job.has_group_barriers = session.has_group_barriers();
        job.has_id_from_parent = matches!(session.id_from_parent(&observer.agents_call()), Ok(Some(_)));
        (job.linking, rank.is_first) = linking_of(process, &session);
        // srun gives the highest status, and only its PMIx plug-in passes an abort's code on. A script above this
        // process would outlive it.
        let is_sruns = launcher::is_slurm_task() && slurm::named_job(OWN, &job.name);
        if is_sruns && !launcher::has_slurms_pmix() && !rank.may_run_again {
            job.ender = Ender::AgentsOrLauncher;
        }
    }
    match &facts.joining {
        Joining::AtOnce => {}
        Joining::UnlessServed(_) if rank.has_joined => {}
        Joining::UnlessServed(server) => {
            (job.size, job.local_size, rank.number) = (server.size, server.local_size, server.rank);
            rank.is_first = server.rank == 0;
            job.linking = Linking {
                identity: launcher::job_identity(OWN, server.namespace.as_bytes()),
                first_host: given_first_host()
                    .or_else(|| slurm::first_host_of_allocation(OWN))
                    .or_else(|| open_mpi::mpiruns_host(OWN)),
                node_number: server.rank / server.local_size,
                ..Linking::default()
            };
        }
        Joining::ByLinks(place) => {
            let local_size = place.local.map_or(1, |(_, count)| count);
            (job.size, job.local_size, rank.number) =
                (place.job.size, job.local_size.max(local_size), place.job.rank);
            rank.appnum = facts.appnum.or(place.job.appnum.try_into().ok());
            rank.is_first = place.is_first;
            job.ender = Ender::Agents;
            job.linking = Linking {
                identity: launcher::job_identity(OWN, &place.job.name),
                first_host: Some(place.first_host.clone()),
                has_name_service: false,
                node_number: place.job.rank / local_size,
                is_node_unknown: place.local.is_none(),
                arrival_limit: Some(place.arrival_limit),
            };
        }
    }
    Arrival { job, rank }
}

/// Returns too whether this rank's agent is the root.
fn linking_of(process: &Process, session: &Session) -> (Linking, bool) {
    let (job, ranks) = (&session.job, session.clique());
    let hosts = process.observer.finder.hosts();
    let node_number =
        hosts.as_ref().and_then(|hosts| hosts.layout.node_of_each_rank().nth(job.rank as usize));
    let mut linking = Linking {
        identity: launcher::job_identity(OWN, &job.name),
        has_name_service: session.is_sure_of_name_service()
            || (session.backend_name() == "wire" && hydra::is_present(OWN)),
        node_number: node_number.unwrap_or(ranks[0] / ranks.len() as u32),
        is_node_unknown: session.node.ranks().is_none(),
        ..Linking::default()
    };
    if linking.has_name_service {
        return (linking, job.rank == 0);
    }
    if let Some(host) = slurm::first_host(OWN).filter(|_| slurm::named_job(OWN, &job.name)) {
        linking.first_host = Some(given_first_host().unwrap_or(host));
        linking.node_number = slurm::node_number(OWN).unwrap_or(linking.node_number);
        return (linking, slurm::is_first_task(OWN));
    }
    // Cray's apinfo names the hosts.
    linking.first_host = given_first_host().or_else(|| hosts?.names.first().cloned());
    (linking, job.rank == 0)
}
