//! A job joined through `pmishim run`, whose [`extension`] carries everything as it is.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::connection::Connection;
use crate::backend::group::GroupBarrier;
use crate::backend::{Backend, Exchange, Keys, Sink};
use crate::model::error::{Result, Status};
use crate::model::job::{Job, Spawn};
use crate::model::layout::Layout;
use crate::model::text;
use crate::node::Node;
use crate::protocol::extension::{self, Fields};

pub struct RunClient {
    connection: Connection,
    job: Job,
    node: Arc<Node>,
    lists_every_key: bool,
    is_sure_of_absence: bool,
}

impl RunClient {
    pub fn join(connection: Connection, mut job: Job) -> Result<Self> {
        let joined = connection.ask_extension("join", &Fields::default())?;
        job.name = joined.get("job").unwrap_or_default().to_vec();
        let neighbours: Vec<u32> = joined.all("neighbour").into_iter().filter_map(text::number).collect();
        let neighbours = if neighbours.is_empty() { None } else { Some(neighbours) };
        let folder = joined.get("folder").map(|path| PathBuf::from(OsStr::from_bytes(path)));
        let node = Node::of_served_program(&job, neighbours, folder, joined.number("session").unwrap_or(0));
        Ok(Self {
            connection,
            job,
            node: Arc::new(node),
            lists_every_key: joined.number("lists_every_key") == Some(1),
            is_sure_of_absence: joined.number("is_sure_of_absence") == Some(1),
        })
    }

    /// The reply's `value`, if it has one.
    fn ask(&self, operation: &str, fields: &[(&str, &[u8])]) -> Result<Option<Vec<u8>>> {
        let reply = self.connection.ask_extension(operation, &Fields::of(fields)?)?;
        Ok(reply.get("value").map(Vec::from))
    }
}

impl Keys for RunClient {
    fn get(&self, key: &[u8], _: u32) -> Result<Option<Vec<u8>>> {
        match self.ask("get", &[("key", key)]) {
            Err(error) if error.status == Status::InvalidKey => Ok(None),
            answer => answer,
        }
    }

    fn is_sure_of_absence(&self) -> bool {
        self.is_sure_of_absence
    }

    fn list(&self) -> Result<Option<Vec<Vec<u8>>>> {
        let reply = self.connection.ask_extension("list", &Fields::default())?;
        Ok(Some(reply.all("key").into_iter().map(Vec::from).collect()))
    }

    fn lists_every_key(&self) -> bool {
        self.lists_every_key
    }
}

impl Backend for RunClient {
    fn job(&self) -> &Job {
        &self.job
    }

    fn layout(&self) -> Result<Option<Layout>> {
        let Some(mapping) = self.ask("mapping", &[])? else { return Ok(None) };
        Ok(Layout::parse(&mapping, self.job.size))
    }

    fn node(&self) -> Option<Arc<Node>> {
        Some(self.node.clone())
    }

    fn job_attribute(&self, name: &[u8]) -> Result<Option<Vec<u8>>> {
        self.ask("job_attribute", &[("name", name)])
    }

    fn exchange(&self) -> Exchange<'_> {
        Exchange::ByKey(self)
    }

    fn barrier(&self, _: u32, object: &[u8], _: Sink<'_>) -> Result<()> {
        if !object.is_empty() {
            self.ask("put", &[("object", object)])?;
        }
        self.connection.barrier()
    }

    fn has_group_barriers(&self) -> bool {
        matches!(self.ask("has_group_barriers", &[]), Ok(Some(_)))
    }

    fn forwards_group_barriers(&self) -> bool {
        true
    }

    fn group_barrier(&self, barrier: &mut GroupBarrier<'_>, delivered: Sink<'_>) -> Result<()> {
        let mut request = Fields::of(&[("tag", barrier.tag), ("object", barrier.object)])?;
        for &rank in barrier.members {
            request.add_number("member", rank)?;
        }
        let ticket = self.connection.ask_extension("enter_group", &request)?;
        loop {
            let reply = self.connection.ask_extension("await_group", &ticket)?;
            for (rank, object) in reply.all("member").into_iter().zip(reply.all("object")) {
                delivered(text::number(rank).unwrap_or(self.job.rank), object)?;
            }
            if reply.get("is_over").is_some() {
                return Ok(());
            }
            // Gives other threads the connection.
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    fn is_sure_of_name_service(&self) -> bool {
        true
    }

    fn reports_stalls(&self) -> bool {
        true
    }

    fn publish(&self, service: &[u8], port: &[u8]) -> Result<()> {
        self.ask("publish", &[("service", service), ("port", port)])?;
        Ok(())
    }

    fn unpublish(&self, service: &[u8]) -> Result<()> {
        self.ask("unpublish", &[("service", service)])?;
        Ok(())
    }

    fn lookup(&self, service: &[u8]) -> Result<Vec<u8>> {
        Ok(self.ask("lookup", &[("service", service)])?.unwrap_or_default())
    }

    fn spawn(&self, spawn: &Spawn) -> Result<()> {
        self.connection.ask_extension("spawn", &extension::spawn_fields(spawn)?)?;
        Ok(())
    }

    fn abort(&self, code: i32, _: &[u8]) {
        self.connection.abort(code);
    }

    fn finalize(&self) -> Result<()> {
        self.connection.finalize()
    }
}
