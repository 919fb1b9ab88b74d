//! The rank's link to the launcher: what the wrapper does with its session for the agent.

use std::collections::BTreeMap;

use pmishim::backend::path_hint;
use pmishim::model::error::{Error, Result};
use pmishim::model::job::Spawn;
use pmishim::model::record;
use pmishim::observe::call::Call;
use pmishim::protocol::agent::{Host, Interface, LinkRequest, NodeFacts, Response};
use pmishim::session::{Process, Session};
use pmishim::sys::process;

pub enum Pace {
    /// It needs only the node's folder, or what the session knows already.
    Quick,
    /// The job's barriers have to keep their order.
    InTurn,
    MayWait,
}

pub fn pace(request: &LinkRequest) -> Pace {
    match request {
        LinkRequest::PutNodeAttribute { .. } | LinkRequest::NodeAttribute { .. } | LinkRequest::NodeFacts => {
            Pace::Quick
        }
        LinkRequest::Barrier { .. } => Pace::InTurn,
        _ => Pace::MayWait,
    }
}

pub fn carry_out(process: &Process, request: LinkRequest) -> Result<Response> {
    let session = &*process.session()?;
    let call = &process.observer.link_call();
    let done = |()| Response::Done;
    match request {
        LinkRequest::Barrier { puts } => {
            for put in record::read(&puts) {
                let (key, value) = put?;
                session.put_stored(key, value)?;
            }
            session.barrier(call).map(done)
        }
        LinkRequest::Allgather { members, tag, object } => allgather(session, call, &members, &tag, &object),
        LinkRequest::HasGroupBarriers => Ok(Response::Flag(session.has_group_barriers(call))),
        LinkRequest::Get { key, owner } => {
            Ok(Response::Value(session.get_stored(call, &key, owner)?.map(|value| value.to_vec())))
        }
        LinkRequest::Keys => session.stored_keys(call).map(Response::Values),
        LinkRequest::PutNodeAttribute { name, value } => {
            session.put_node_attribute(call, &name, &value).map(done)
        }
        LinkRequest::NodeAttribute { name } => {
            session.node_attribute(call, &name, false).map(Response::Value)
        }
        LinkRequest::JobAttribute { name } => session.job_attribute(call, &name).map(Response::Value),
        LinkRequest::NodeFacts => Ok(Response::NodeFacts(node_facts(session))),
        LinkRequest::Mapping => {
            Ok(Response::Value(session.layout(call)?.map(|layout| layout.mapping().into_bytes())))
        }
        LinkRequest::Hosts => hosts(session, call).map(Response::Hosts),
        LinkRequest::Publish { service, port } => session.publish(call, &service, &port).map(done),
        LinkRequest::Unpublish { service } => session.unpublish(call, &service).map(done),
        LinkRequest::Lookup { service } => Ok(Response::Value(Some(session.lookup(call, &service)?))),
        LinkRequest::Spawn { spawn: request, interface } => spawn(session, call, request, interface),
        LinkRequest::IdFromParent => session.id_from_parent(call).map(Response::Value),
        LinkRequest::Connect { job } => session.connect(call, &job).map(done),
        LinkRequest::Disconnect { job } => session.disconnect(call, &job).map(done),
        LinkRequest::GetFromJob { job, key } => session.get_from_job(call, &job, &key).map(Response::Value),
        LinkRequest::MeetJobs { name, place, count, object } => {
            session.meet_jobs(call, &name, place, count, &object).map(Response::Values)
        }
        LinkRequest::IsPmiUsedElsewhere => Ok(Response::Flag(session.is_pmi_used_elsewhere())),
    }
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

fn node_facts(session: &Session) -> NodeFacts {
    NodeFacts {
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
