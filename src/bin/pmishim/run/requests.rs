//! What the wrapper does for the agent, mostly with its session.

use std::collections::BTreeMap;
use std::path::Path;

use parking_lot::Mutex;
use pmishim::backend::{not_published, path_hint};
use pmishim::model::error::{Error, Result};
use pmishim::model::job::Spawn;
use pmishim::model::layout::{Layout, MAPPING_KEY};
use pmishim::model::record;
use pmishim::observe::advice::NO_SHARED_MEMORY;
use pmishim::observe::call::Call;
use pmishim::protocol::agent::{
    Audience, Host, Interface, MpiCall, NameRequest, NodeFacts, Response, WrapperRequest,
};
use pmishim::session::{Process, Session};
use pmishim::sys::process;

use super::{cards, containers, inspection, mpi_stack};

pub enum Pace {
    /// It needs only the node's folder, or what the session knows already.
    Quick,
    /// The job's barriers have to keep their order, and the root's card must not wait behind one.
    InTurn,
    MayWait,
}

pub fn pace(request: &WrapperRequest) -> Pace {
    match request {
        WrapperRequest::PutNodeAttribute { .. }
        | WrapperRequest::NodeAttribute { .. }
        | WrapperRequest::NodeFacts => Pace::Quick,
        WrapperRequest::Barrier { .. }
        | WrapperRequest::OfferCard { audience: Audience::OwnJob, .. }
        | WrapperRequest::FindCard { is_in_exchange: true } => Pace::InTurn,
        _ => Pace::MayWait,
    }
}

/// `clients` are the processes that may be the rank's MPI program, oldest first.
pub fn carry_out(process: &Process, clients: &Mutex<Vec<u32>>, request: WrapperRequest) -> Result<Response> {
    match request {
        WrapperRequest::FindMpiCall => {
            let clients = clients.lock().clone();
            let mut calls = clients.into_iter().map(mpi_stack::find_call);
            Ok(Response::MpiCall(calls.find(|&call| call != MpiCall::NoMpi).unwrap_or_default()))
        }
        WrapperRequest::JobAttribute { name } if name == MAPPING_KEY && has_own_shared_memory(clients) => {
            // MPICH would wait for ever for neighbours in its own.
            let job = &process.session()?.job;
            if job.rank == 0 && process.session()?.clique().len() > 1 {
                log::warn!("{NO_SHARED_MEMORY}");
            }
            Ok(Response::Value(Some((0..job.size).collect::<Layout>().mapping().into_bytes())))
        }
        WrapperRequest::Inspect(inspection) => {
            inspection::inspect(&process.observer.finder, inspection).map(Response::NodeAnswer)
        }
        WrapperRequest::VisitMeeting { name, place, object } => {
            cards::visit_meeting(process, name, place, object)
        }
        WrapperRequest::GetFromJob { job, key } => {
            if !process.session()?.is_other_job(&job)? {
                return Ok(Response::Value(None));
            }
            Ok(Response::Value(Some(cards::get_from_job(process, &job, key)?)))
        }
        request => carry_out_in_session(process, &*process.session()?, request),
    }
}

fn has_own_shared_memory(clients: &Mutex<Vec<u32>>) -> bool {
    clients.lock().last().is_some_and(|&pid| containers::is_hidden_from(pid, Path::new("/dev/shm")))
}

fn carry_out_in_session(process: &Process, session: &Session, request: WrapperRequest) -> Result<Response> {
    let call = &process.observer.agents_call();
    let done = |()| Response::Done;
    match request {
        WrapperRequest::Barrier { puts } => {
            for put in record::read(&puts) {
                let (key, value) = put?;
                session.put_stored(key, value)?;
            }
            session.barrier(call).map(done)
        }
        WrapperRequest::Allgather { members, tag, object } => {
            allgather(session, call, &members, &tag, &object)
        }
        WrapperRequest::Get { key, owner } => {
            Ok(Response::Value(session.get_stored(call, &key, owner)?.map(|value| value.to_vec())))
        }
        WrapperRequest::Keys => session.stored_keys(call).map(Response::Values),
        WrapperRequest::PutNodeAttribute { name, value } => {
            session.put_node_attribute(call, &name, &value).map(done)
        }
        WrapperRequest::NodeAttribute { name } => {
            session.node_attribute(call, &name, false).map(Response::Value)
        }
        WrapperRequest::JobAttribute { name } => session.job_attribute(call, &name).map(Response::Value),
        WrapperRequest::NodeFacts => Ok(Response::NodeFacts(node_facts(process, session))),
        WrapperRequest::Mapping => {
            Ok(Response::Value(session.layout(call)?.map(|layout| layout.mapping().into_bytes())))
        }
        WrapperRequest::Hosts => hosts(session, call).map(Response::Hosts),
        WrapperRequest::Name(_) if session.names_need_links(call) => Ok(Response::Unserved),
        WrapperRequest::Name(NameRequest::Publish { service, port }) => {
            session.publish(call, &service, &port).map(done)
        }
        WrapperRequest::Name(NameRequest::Unpublish { service }) => {
            session.unpublish(call, &service).map(done)
        }
        WrapperRequest::Name(NameRequest::Lookup { service }) => {
            Ok(Response::Value(Some(session.lookup(call, &service)?)))
        }
        WrapperRequest::SharedName(request) => in_shared_dir(session, request),
        WrapperRequest::Spawn { spawn: request, interface } => spawn(session, call, request, interface),
        WrapperRequest::IdFromParent => session.id_from_parent(call).map(Response::Value),
        WrapperRequest::Connect { job, card } => session
            .connect_by(call, &job, || cards::offer(process, session, &Audience::ConnectedJobs, &card))
            .map(done),
        WrapperRequest::Disconnect { job } => session.disconnect(call, &job).map(done),
        WrapperRequest::OfferCard { audience, card } => {
            cards::offer(process, session, &audience, &card).map(done)
        }
        WrapperRequest::WithdrawCard(audience) => cards::withdraw(process, session, &audience).map(done),
        WrapperRequest::FindCard { is_in_exchange } => {
            cards::find_roots(process, session, is_in_exchange).map(Response::Value)
        }
        _ => Err(Response::unexpected()),
    }
}

fn in_shared_dir(session: &Session, request: NameRequest) -> Result<Response> {
    match request {
        NameRequest::Publish { service, port } => session.share_name(&service, &port)?,
        NameRequest::Unpublish { service } => _ = session.unshare_name(&service)?,
        NameRequest::Lookup { service } => {
            let port = session.shared_name(&service)?.ok_or_else(|| not_published(&service, None))?;
            return Ok(Response::Value(Some(port)));
        }
    }
    Ok(Response::Done)
}

fn allgather(
    session: &Session,
    call: &Call<'_>,
    members: &[u32],
    tag: &[u8],
    object: &[u8],
) -> Result<Response> {
    let mut objects = BTreeMap::from([(session.job.rank, object.to_vec())]);
    session.meet(call, members, tag, object, &mut |rank, object| {
        objects.insert(rank, object.to_vec());
        Ok(())
    })?;
    if !objects.keys().eq(members) {
        return Err(Error::failed("exchanged data is damaged: a member's object is missing"));
    }
    Ok(Response::Values(objects.into_values().collect()))
}

fn node_facts(process: &Process, session: &Session) -> NodeFacts {
    NodeFacts {
        is_traced: process.observer.tracer.is_on(),
        job: session.job.name.clone(),
        ranks: session.node.ranks().map(Vec::from),
        folder: session.node.folder_path().map(|path| path.into()),
        depth: session.runs_in_between(),
        session: session.node.session_number(),
        lists_every_key: session.lists_every_key(),
        is_sure_of_absence: session.is_sure_of_absence(),
    }
}

fn hosts(session: &Session, call: &Call<'_>) -> Result<Vec<Host>> {
    let Some(layout) = session.layout(call)? else { return Ok(Vec::new()) };
    let mut ranks_of_node: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
    for (rank, node) in layout.node_of_each_rank().enumerate() {
        ranks_of_node.entry(node).or_default().push(rank as u32);
    }
    let mut hosts = Vec::new();
    for ranks in ranks_of_node.into_values() {
        let name =
            session.host_of(ranks[0]).or_else(|| ranks.contains(&session.job.rank).then(process::hostname));
        hosts.push(Host { name, ranks });
    }
    Ok(hosts)
}

fn spawn(session: &Session, call: &Call<'_>, mut spawn: Spawn, interface: Interface) -> Result<Response> {
    // The PMIx server has put the prefix in itself, behind Open MPI's variables.
    if interface != Interface::Pmix {
        put_behind_run(&mut spawn);
    }
    let mut id = None;
    if interface == Interface::Pmi2 {
        id = Some(session.name_spawned_job(&mut spawn));
    }
    // Slurm's PMI-2 client ignores the status of the reply.
    session.spawn(call, &spawn).map_err(|error| Error { loud: error.loud || id.is_some(), ..error })?;
    Ok(Response::Value(id))
}

fn put_behind_run(spawn: &mut Spawn) {
    for program in &mut spawn.programs {
        path_hint::apply(program);
        // An empty command must stay so, to be refused.
        if !program.command.is_empty() {
            let command = std::mem::replace(&mut program.command, process::own_program());
            program.arguments.splice(0..0, [b"run".to_vec(), b"--".to_vec(), command]);
        }
    }
}
