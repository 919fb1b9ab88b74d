//! A job joined through PMIx.

use std::collections::HashMap;
use std::io::Read;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::barrier::object_key;
use super::gate::Gate;
use super::{names, objects, placement, spawn};
use crate::backend::{Backend, Exchange, Job, Pairs, Program, Sink};
use crate::model::error::{Error, Result};
use crate::model::layout::Layout;
use crate::model::text::short_hash;
use crate::node::folder::NodeDir;
use crate::settings::launcher::variable;
use crate::sys::mailbox::Mailbox;
use crate::sys::pmix::types::RANK_WILDCARD;
use crate::sys::pmix::{self, Datum};
use crate::sys::signals;

pub struct Client {
    pub(super) pmix: pmix::Client,
    pub(super) job: Job,
    preput: Vec<u8>,
    pub(super) neighbours: Option<Vec<u32>>,
    /// `None` for a rank that is alone on its node.
    pub(super) node_dir: Option<Arc<NodeDir>>,
    pub(super) gate: OnceLock<Option<Gate>>,
    /// The leaders of the ranks that have been read after a sparse barrier.
    pub(super) leaders: Mutex<HashMap<u32, Option<u32>>>,
    /// Under a PMIx 3 server, no rank of another node seems to have committed before the fence.
    sees_other_nodes: bool,
    group_barriers: Mutex<HashMap<String, u32>>,
    /// Keeps the watchdog's questions and finalize apart.
    connected: RwLock<bool>,
}

impl Client {
    pub fn new(pmix: pmix::Client) -> Result<Self> {
        let number = |rank, key| {
            if let Ok(Datum::Number(number)) = pmix.job_data(rank, key) { Some(number) } else { None }
        };
        let size = number(RANK_WILDCARD, "pmix.job.size").ok_or_else(|| {
            Error::failed(
                "the PMIx server did not give the job's size. Try PMISHIM_WORKAROUNDS=pmix-hash-store",
            )
        })?;
        let mut job = Job::new(pmix.namespace().to_vec(), pmix.rank().into(), size)?;
        let preput = spawn::preput();
        job.appnum = number(job.rank, "pmix.appnum").unwrap_or(0).max(0) as i32;
        job.universe_size = number(RANK_WILDCARD, "pmix.univ.size").unwrap_or(0).max(size) as u32;
        job.spawned =
            preput.is_some() || number(job.rank, "pmix.spawned").is_some_and(|spawned| spawned != 0);

        let neighbours = placement::neighbours(&pmix, job.size);
        let shared = neighbours.as_ref().filter(|neighbours| neighbours.len() > 1);
        let node_dir =
            shared.map(|neighbours| Arc::new(NodeDir::for_job(&job.name, &neighbours[0].to_string())));
        let (gate, group_barriers, connected) = (OnceLock::new(), Mutex::default(), RwLock::new(true));
        Ok(Self {
            pmix,
            job,
            preput: preput.unwrap_or_default(),
            neighbours,
            node_dir,
            gate,
            leaders: Mutex::default(),
            sees_other_nodes: variable("PMIX_SERVER_URI4").is_some(),
            group_barriers,
            connected,
        })
    }

    pub(super) fn is_one_node(&self) -> bool {
        self.neighbours.as_ref().is_some_and(|ranks| ranks.len() == self.job.size as usize)
    }

    fn while_connected(&self) -> Option<RwLockReadGuard<'_, bool>> {
        Some(self.connected.read_recursive()).filter(|connected| **connected)
    }

    pub(super) fn put(&self, key: &str, object: &[u8]) -> Result<()> {
        objects::put(key, object, |key, part| Ok(self.pmix.put(key, part)?))
    }

    pub(super) fn commit(&self, key: &str, object: &[u8]) -> Result<()> {
        self.put(key, object)?;
        Ok(self.pmix.commit()?)
    }

    pub(super) fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        objects::get(key, |key| match self.pmix.get(rank, key) {
            Ok(Datum::Bytes(part)) => Ok(part),
            Ok(_) => {
                Err(Error::failed(format!("PMIx returned rank {rank}'s data as something other than bytes")))
            }
            Err(failure) => Err(Error::failed(format!(
                "cannot read what rank {rank} put: {failure}. That rank has exited early, or does not use \
                 this library"
            ))),
        })
    }

    /// The `ranks` that have committed `key`. Asking does not harm a fence that is pending.
    pub(super) fn probe(&self, key: &str, ranks: &[u32]) -> Vec<u32> {
        // PMIx's own limit is not always kept, least of all by a node that is stopped.
        const SILENCE: Duration = Duration::from_millis(1200);
        let answers = Arc::new(Mailbox::new());
        let connected = self.while_connected();
        let asked = if connected.is_some() { ranks } else { &[] };
        asked.iter().for_each(|&rank| self.pmix.probe(rank, key, 1, answers.clone()));
        drop(connected);
        let answers = std::iter::from_fn(|| answers.receive(SILENCE)).take(asked.len());
        answers.filter_map(|(rank, committed)| committed.then_some(rank)).collect()
    }
}

impl Backend for Client {
    fn job(&self) -> &Job {
        &self.job
    }

    fn layout(&self) -> Result<Option<Layout>> {
        let Some(_connected) = self.while_connected() else { return Ok(None) };
        let (size, neighbours) = (self.job.size, self.neighbours.as_deref());
        if self.is_one_node() {
            return Ok(Some(Layout::one_node(size)));
        }
        if let Some(layout) = placement::from_mapping(&self.pmix, size, neighbours) {
            return Ok(Some(layout));
        }
        let file = self.shared("mapping", |write| {
            placement::from_hosts(&self.pmix, size)
                .into_iter()
                .for_each(|layout| write(layout.mapping().as_bytes()));
            Ok(())
        })?;
        let mut mapping = Vec::new();
        Ok(match file.map(|mut file| file.read_to_end(&mut mapping)) {
            Some(Ok(_)) => Layout::parse(&mapping, size),
            _ => placement::from_hosts(&self.pmix, size),
        })
    }

    fn neighbours(&self) -> Option<Vec<u32>> {
        self.neighbours.clone()
    }

    fn host_of(&self, rank: u32) -> Option<String> {
        self.while_connected().and_then(|_connected| placement::host_of(&self.pmix, rank))
    }

    fn node_dir(&self) -> Option<Arc<NodeDir>> {
        self.node_dir.clone()
    }

    fn preput(&self) -> &[u8] {
        &self.preput
    }

    fn exchange(&self) -> Exchange<'_> {
        Exchange::ByRank(self)
    }

    fn barrier(&self, number: u32, object: &[u8], _: Sink<'_>) -> Result<()> {
        self.pass_barrier(number, object)
    }

    fn group_barrier(
        &self,
        ranks: &[u32],
        tag: &[u8],
        object: &[u8],
        delivered: Sink<'_>,
    ) -> Option<Result<()>> {
        // Slurm 22.05 mixes up fences among some ranks, and hangs.
        if self.job.name.starts_with(b"slurm.pmix.") {
            return None;
        }
        let group = short_hash(
            &ranks.iter().flat_map(|rank| rank.to_le_bytes()).chain(tag.iter().copied()).collect::<Vec<u8>>(),
        );
        let number =
            *self.group_barriers.lock().entry(group.clone()).and_modify(|number| *number += 1).or_default();
        let key = format!("shim.g{group}-{number}");
        let mut exchange = || {
            self.commit(&key, object)?;
            self.pmix.fence(ranks)?;
            ranks.iter().try_for_each(|&rank| delivered(rank, &self.get(rank, &key)?))
        };
        Some(if ranks.len() == 1 { Ok(()) } else { exchange() })
    }

    fn arrived(self: Arc<Self>, number: u32, ranks: &[u32]) -> Option<Vec<u32>> {
        let ranks = (self.sees_other_nodes || self.is_one_node()).then(|| ranks.to_vec())?;
        if ranks.is_empty() {
            return Some(ranks);
        }
        // Asking can itself block, on a lock that a stopped server holds.
        signals::within(Duration::from_secs(10), move || self.probe(&object_key(number), &ranks))
    }

    fn publish(&self, service: &[u8], port: &[u8]) -> Result<()> {
        names::publish(&self.pmix, service, port)
    }

    fn unpublish(&self, service: &[u8]) -> Result<()> {
        names::unpublish(&self.pmix, service)
    }

    fn lookup(&self, service: &[u8]) -> Result<Vec<u8>> {
        names::lookup(&self.pmix, service)
    }

    fn spawn(&self, programs: &[Program], preput: &Pairs) -> Result<()> {
        spawn::spawn(&self.pmix, programs, preput)
    }

    fn abort(&self, code: i32, message: &[u8]) {
        _ = self.pmix.abort(code, message);
    }

    fn finalize(&self) -> Result<()> {
        self.linger();
        *self.connected.write() = false;
        Ok(self.pmix.finalize()?)
    }
}
