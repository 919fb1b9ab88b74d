//! A job joined through `pmishim run`, whose [agent's own messages](crate::protocol::agent) carry everything as
//! it is. So a rank behind `run` and a bare one hold the same keys and values.

use std::path::PathBuf;
use std::sync::Arc;

use super::connection::Connection;
use crate::backend::group::GroupBarrier;
use crate::backend::{Backend, Exchange, Keys, Sink};
use crate::model::error::Result;
use crate::model::job::{Job, Spawn};
use crate::model::layout::{Layout, MAPPING_KEY};
use crate::model::record;
use crate::node::Node;
use crate::protocol::agent::{Caller, Datum, Function, Interface, LinkRequest, NodeFacts, Request, Response};

pub struct RunClient {
    connection: Connection,
    caller: Caller,
    job: Job,
    node: Arc<Node>,
    facts: NodeFacts,
}

impl RunClient {
    pub fn join(connection: Connection, mut job: Job) -> Result<Self> {
        let caller = connection.caller()?;
        let response =
            caller.call(job.rank, Function::untraced("PMI_Init"), Request::Link(LinkRequest::NodeFacts))?;
        let Response::NodeFacts(facts) = response else { return Err(Response::unexpected()) };
        job.name = facts.job.clone();
        let node = Arc::new(Node::of_served_program(
            &job,
            facts.ranks.clone(),
            facts.folder.clone().map(PathBuf::from),
            facts.session,
        ));
        Ok(Self { connection, caller, job, node, facts })
    }

    /// `run` traces it as `function` with `args`.
    fn call(&self, function: &str, args: &[(&str, Datum)], request: Request) -> Result<Response> {
        self.caller.call(self.job.rank, Function::traced(function, args), request)
    }

    fn ask_link(&self, function: &str, args: &[(&str, Datum)], request: LinkRequest) -> Result<Response> {
        self.call(function, args, Request::Link(request))
    }
}

impl Keys for RunClient {
    fn get(&self, key: &[u8], _: u32) -> Result<Option<Vec<u8>>> {
        self.call("PMI_KVS_Get", &[("key", key.into())], Request::Get { key: key.to_vec(), owner: None })?
            .value()
    }

    fn is_sure_of_absence(&self) -> bool {
        self.facts.is_sure_of_absence
    }

    fn list(&self) -> Result<Option<Vec<Vec<u8>>>> {
        self.call("PMI_KVS_Iter_first", &[], Request::Keys)?.values().map(Some)
    }

    fn lists_every_key(&self) -> bool {
        self.facts.lists_every_key
    }
}

impl Backend for RunClient {
    fn job(&self) -> &Job {
        &self.job
    }

    fn layout(&self) -> Result<Option<Layout>> {
        let mapping =
            self.ask_link("PMI_KVS_Get", &[("key", MAPPING_KEY.into())], LinkRequest::Mapping)?.value()?;
        Ok(mapping.and_then(|mapping| Layout::parse(&mapping, self.job.size)))
    }

    fn node(&self) -> Option<Arc<Node>> {
        Some(self.node.clone())
    }

    fn job_attribute(&self, name: &[u8]) -> Result<Option<Vec<u8>>> {
        let request = LinkRequest::JobAttribute { name: name.to_vec() };
        self.ask_link("PMI2_Info_GetJobAttr", &[("name", name.into())], request)?.value()
    }

    fn exchange(&self) -> Exchange<'_> {
        Exchange::ByKey(self)
    }

    fn barrier(&self, _: u32, object: &[u8], _: Sink<'_>) -> Result<()> {
        // This rank's session has checked them against the agent's own limits.
        for put in record::read(object) {
            let (key, value) = put?;
            let function = Function::traced("PMI_KVS_Put", &[("key", key.into()), ("value", value.into())]);
            self.caller.tell(
                self.job.rank,
                function,
                Request::Put { key: key.to_vec(), value: value.to_vec() },
            )?;
        }
        self.call("PMI_Barrier", &[], Request::Barrier)?;
        Ok(())
    }

    fn has_group_barriers(&self) -> bool {
        self.ask_link("PMI_Barrier_group", &[], LinkRequest::HasGroupBarriers) == Ok(Response::Flag(true))
    }

    fn runs_in_between(&self) -> u32 {
        self.facts.depth + 1
    }

    fn group_barrier(&self, barrier: &mut GroupBarrier<'_>, delivered: Sink<'_>) -> Result<()> {
        let GroupBarrier { members, tag, object, .. } = *barrier;
        let args = [("count", (members.len() as u32).into()), ("tag", tag.into())];
        let request =
            Request::Allgather { members: members.to_vec(), tag: tag.to_vec(), object: object.to_vec() };
        for (&rank, object) in members.iter().zip(self.call("PMI_Barrier_group", &args, request)?.values()?) {
            delivered(rank, &object)?;
        }
        Ok(())
    }

    fn is_sure_of_name_service(&self) -> bool {
        true
    }

    fn publish(&self, service: &[u8], port: &[u8]) -> Result<()> {
        let request = LinkRequest::Publish { service: service.to_vec(), port: port.to_vec() };
        self.ask_link("PMI_Publish_name", &[("service", service.into()), ("port", port.into())], request)?;
        Ok(())
    }

    fn unpublish(&self, service: &[u8]) -> Result<()> {
        let request = LinkRequest::Unpublish { service: service.to_vec() };
        self.ask_link("PMI_Unpublish_name", &[("service", service.into())], request)?;
        Ok(())
    }

    fn lookup(&self, service: &[u8]) -> Result<Vec<u8>> {
        let request = LinkRequest::Lookup { service: service.to_vec() };
        Ok(self
            .ask_link("PMI_Lookup_name", &[("service", service.into())], request)?
            .value()?
            .unwrap_or_default())
    }

    fn spawn(&self, spawn: &Spawn) -> Result<()> {
        let request = LinkRequest::Spawn { spawn: spawn.clone(), interface: Interface::Pmi1 };
        self.ask_link("PMI_Spawn_multiple", &[("count", (spawn.programs.len() as u32).into())], request)?;
        Ok(())
    }

    fn abort(&self, code: i32, _: &[u8]) {
        self.connection.abort(code);
    }

    fn finalize(&self) -> Result<()> {
        self.connection.finalize()
    }
}
