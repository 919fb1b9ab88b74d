//! A job joined through `pmishim run`, whose [agent's own messages](crate::protocol::agent) carry everything as
//! it is. So a rank behind `run` and a bare one hold the same keys and values.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::connection::Connection;
use crate::backend::group::GroupBarrier;
use crate::backend::{ANY_RANK, AllPuts, Backend, Exchange, Keys, Sink};
use crate::model::error::Result;
use crate::model::job::{Job, Spawn};
use crate::model::layout::{Layout, MAPPING_KEY};
use crate::model::record;
use crate::node::Node;
use crate::node::shared_work::Work;
use crate::node::table::{self, Table, TableWriter};
use crate::protocol::agent::{
    Caller, Datum, Function, Interface, NameRequest, NodeFacts, Puts, Request, Response, WrapperRequest,
    is_name_of_card,
};

pub struct RunClient {
    connection: Connection,
    caller: Caller,
    job: Job,
    node: Arc<Node>,
    facts: NodeFacts,
    latest_puts: Mutex<Puts>,
    /// The name of the last barrier's table, if this rank has written it.
    shared_file: Mutex<Option<String>>,
}

impl RunClient {
    pub fn join(connection: Connection, mut job: Job) -> Result<Self> {
        let caller = connection.caller()?;
        let response = caller.call(
            job.rank,
            Function::untraced("PMI_Init"),
            Request::Wrapper(WrapperRequest::NodeFacts),
        )?;
        let Response::NodeFacts(facts) = response else { return Err(Response::unexpected()) };
        job.name = facts.job.clone();
        let node = Arc::new(Node::of_served_program(
            &job,
            facts.ranks.clone(),
            facts.folder.clone().map(PathBuf::from),
            facts.session,
        ));
        Ok(Self {
            connection,
            caller,
            job,
            node,
            facts,
            latest_puts: Mutex::new(Puts::ByKey),
            shared_file: Mutex::default(),
        })
    }

    /// `run` traces it as `function` with `args`.
    fn call(&self, function: &str, args: &[(&str, Datum)], request: Request) -> Result<Response> {
        self.caller.call(self.job.rank, traced(function, args), request)
    }

    /// `None` if the node's ranks cannot share one.
    fn shared_table(&self, name: &str) -> Result<Option<Table>> {
        let file = match self.node.share_agents_work(name) {
            Work::Done(file) => Some(file.into_inner()),
            Work::Mine(draft) => {
                *self.shared_file.lock() = Some(name.to_owned());
                let function = Function::untraced("PMI_Barrier");
                let Puts::Here(records) =
                    self.caller.call(self.job.rank, function, Request::PutsToShare)?.puts()?
                else {
                    return Ok(None);
                };
                let mut writer = TableWriter::new(draft);
                writer.add(ANY_RANK, &records)?;
                writer.finish()?
            }
            Work::Unshared => None,
        };
        Ok(file.and_then(|file| Table::open(&file)))
    }

    fn about_name(&self, function: &str, args: &[(&str, Datum)], request: NameRequest) -> Result<Response> {
        self.call(function, args, Request::Name(request))
    }

    fn ask_wrapper(
        &self,
        function: &str,
        args: &[(&str, Datum)],
        request: WrapperRequest,
    ) -> Result<Response> {
        self.call(function, args, Request::Wrapper(request))
    }
}

/// A `run` inside another hands its agent's secret on in this way, and that must stay out of the trace.
fn traced(function: &str, args: &[(&str, Datum)]) -> Function {
    match args.first() {
        Some((_, Datum::Text(name))) if is_name_of_card(name) => Function::untraced(function),
        _ => Function::traced(function, args),
    }
}

impl Keys for RunClient {
    fn take_all_puts(&self) -> Result<Option<AllPuts>> {
        let puts = std::mem::replace(&mut *self.latest_puts.lock(), Puts::ByKey);
        // Every rank has opened it before this barrier, and its memory stays only while one has it mapped.
        if let Some(name) = self.shared_file.lock().take() {
            self.node.remove_agents_work(&name);
        }
        Ok(match puts {
            Puts::Here(records) => Some(AllPuts::Records(records)),
            Puts::ToShare { name } => self.shared_table(&name)?.map(AllPuts::Table),
            Puts::ByKey => None,
        })
    }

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
        let mapping = self
            .ask_wrapper("PMI_KVS_Get", &[("key", MAPPING_KEY.into())], WrapperRequest::Mapping)?
            .value()?;
        Ok(mapping.and_then(|mapping| Layout::parse(&mapping, self.job.size)))
    }

    fn node(&self) -> Option<Arc<Node>> {
        Some(self.node.clone())
    }

    fn job_attribute(&self, name: &[u8]) -> Result<Option<Vec<u8>>> {
        let request = WrapperRequest::JobAttribute { name: name.to_vec() };
        self.ask_wrapper("PMI2_Info_GetJobAttr", &[("name", name.into())], request)?.value()
    }

    fn exchange(&self) -> Exchange<'_> {
        Exchange::ByKey(self)
    }

    fn barrier(&self, _: u32, object: &[u8], _: Sink<'_>) -> Result<()> {
        let (mut batch, rank) = (self.caller.batch(), self.job.rank);
        // This rank's session has checked them against the agent's own limits.
        for put in record::read(object) {
            let (key, value) = put?;
            let function = if self.facts.is_traced {
                traced("PMI_KVS_Put", &[("key", key.into()), ("value", value.into())])
            } else {
                Function::untraced("PMI_KVS_Put")
            };
            batch.tell(rank, function, Request::Put { key: key.to_vec(), value: value.to_vec() });
        }
        let size_limit = if self.node.is_alone() { u32::MAX } else { table::WORTH_KEEPING as u32 };
        // The trace can show only the gets that reach the agent.
        let request = if self.facts.is_traced { Request::Barrier } else { Request::Exchange { size_limit } };
        let call = batch.start(rank, traced("PMI_Barrier", &[]), request);
        batch.send()?;
        if let Response::Puts(puts) = self.caller.finish(call)? {
            *self.latest_puts.lock() = puts;
        }
        Ok(())
    }

    fn has_group_barriers(&self) -> bool {
        true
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
        let request = NameRequest::Publish { service: service.to_vec(), port: port.to_vec() };
        self.about_name("PMI_Publish_name", &[("service", service.into()), ("port", port.into())], request)?;
        Ok(())
    }

    fn unpublish(&self, service: &[u8]) -> Result<()> {
        let request = NameRequest::Unpublish { service: service.to_vec() };
        self.about_name("PMI_Unpublish_name", &[("service", service.into())], request)?;
        Ok(())
    }

    fn lookup(&self, service: &[u8]) -> Result<Vec<u8>> {
        let request = NameRequest::Lookup { service: service.to_vec() };
        Ok(self
            .about_name("PMI_Lookup_name", &[("service", service.into())], request)?
            .value()?
            .unwrap_or_default())
    }

    fn spawn(&self, spawn: &Spawn) -> Result<()> {
        let request = WrapperRequest::Spawn { spawn: spawn.clone(), interface: Interface::Pmi1 };
        self.ask_wrapper("PMI_Spawn_multiple", &[("count", (spawn.programs.len() as u32).into())], request)?;
        Ok(())
    }

    fn connect(&self, job: &[u8]) -> Result<()> {
        self.call("PMI2_Job_Connect", &[("job", job.into())], Request::Connect { job: job.to_vec() })?;
        Ok(())
    }

    fn get_from_job(&self, job: &[u8], key: &[u8]) -> Result<Option<Vec<u8>>> {
        let request = WrapperRequest::GetFromJob { job: job.to_vec(), key: key.to_vec() };
        self.ask_wrapper("PMI2_KVS_Get", &[("job", job.into()), ("key", key.into())], request)?.value()
    }

    fn abort(&self, code: i32, _: &[u8]) {
        self.connection.abort(code);
    }

    fn finalize(&self) -> Result<()> {
        self.connection.finalize()
    }
}
