//! A job joined through PMIx.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::gate::Gate;
use super::{objects, placement, spawn};
use crate::backend::{Backend, Exchange, Job, Objects, Pairs, Program, Sink, not_published};
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::node_dir::{Backoff, NodeDir};
use crate::sys::mailbox::Mailbox;
use crate::sys::pmix::types::{self, RANK_WILDCARD};
use crate::sys::pmix::{self, Datum};
use crate::sys::signals;
use crate::text::short_hash;
use crate::{config, launcher};

pub struct Client {
    pmix: pmix::Client,
    job: Job,
    preput: Vec<u8>,
    neighbours: Option<Vec<u32>>,
    /// `None` for a rank that is alone on its node.
    node_dir: Option<Arc<NodeDir>>,
    gate: OnceLock<Option<Gate>>,
    /// Begins every key. PMIx may return the old value of a key that is put again, also after a new init.
    prefix: String,
    group_barriers: Mutex<HashMap<String, u32>>,
    /// Keeps the watchdog's questions and finalize apart.
    connected: RwLock<bool>,
}

impl Client {
    pub fn new(pmix: pmix::Client, earlier_inits: u32) -> Result<Self> {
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

        let prefix = format!("shim{earlier_inits}");
        let neighbours = placement::neighbours(&pmix, job.size);
        let shared = neighbours.as_ref().filter(|neighbours| neighbours.len() > 1);
        let node_dir = shared
            .map(|neighbours| Arc::new(NodeDir::for_job(&job.name, &format!("{} {prefix}", neighbours[0]))));
        let (gate, group_barriers, connected) = (OnceLock::new(), Mutex::default(), RwLock::new(true));
        Ok(Self {
            pmix,
            job,
            preput: preput.unwrap_or_default(),
            neighbours,
            node_dir,
            gate,
            prefix,
            group_barriers,
            connected,
        })
    }

    fn while_connected(&self) -> Option<RwLockReadGuard<'_, bool>> {
        Some(self.connected.read_recursive()).filter(|connected| **connected)
    }

    fn key(&self, barrier: u32) -> String {
        format!("{}.{barrier}", self.prefix)
    }

    fn commit(&self, key: &str, object: &[u8]) -> Result<()> {
        objects::put(key, object, |key, part| Ok(self.pmix.put(key, part)?))?;
        Ok(self.pmix.commit()?)
    }

    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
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
    fn probe(&self, key: &str, ranks: &[u32]) -> Vec<u32> {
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

    /// Has one rank of the node do `work`, which writes its result, and gives every rank that result.
    fn shared(
        &self,
        name: &str,
        work: impl FnOnce(&mut dyn FnMut(&[u8])) -> Result<()>,
    ) -> Result<Option<BufReader<File>>> {
        Ok(self.node_dir.as_ref().map(|node_dir| node_dir.once(name, work)).transpose()?.flatten())
    }

    /// Open MPI 5's daemons fetch a remote rank's data only when asked, and one whose ranks have all
    /// exited never answers. So each node's first rank stays until the other nodes have finalized too.
    fn linger(&self) {
        const LONGEST: Duration = Duration::from_secs(10);
        let Some(neighbours) = self.neighbours.as_deref() else { return };
        let is_keeper = neighbours[0] == self.job.rank && neighbours.len() < self.job.size as usize;
        // The gate is set up by the first barrier, before which nobody has anything to read.
        let Some(gate) =
            self.gate.get().filter(|_| is_keeper && launcher::variable("PRTE_LAUNCHED").is_some())
        else {
            return;
        };
        let limits = config::get().stall.into_iter().chain(config::get().timeout);
        let deadline = Instant::now() + limits.map(|limit| limit / 2).fold(LONGEST, Duration::min);
        // Worked out alone, since sharing the work would bring the folder back.
        let Some(layout) = placement::from_hosts(&self.pmix, self.job.size) else { return };
        let folder = self.node_dir.as_ref().filter(|_| gate.as_ref().is_some_and(Gate::is_shared));
        let backoff = Backoff::new();
        while folder.is_some_and(|folder| folder.path().exists()) && Instant::now() < deadline {
            backoff.sleep();
        }
        self.pmix.meet(&layout.first_ranks(), deadline.saturating_duration_since(Instant::now()));
    }

    /// PMIx's keys are shorter than a service's name can be, and those that begin with `pmix` are its own.
    fn service_key(service: &[u8]) -> Vec<u8> {
        if service.len() < 256 && !service.starts_with(b"pmix") {
            service.to_vec()
        } else {
            format!("shim.{}", short_hash(service)).into_bytes()
        }
    }
}

fn name_service_error(service: &[u8], failure: pmix::Failure) -> Error {
    match failure.status {
        types::ERR_NOT_SUPPORTED => Error::unsupported("the name service", &failure.to_string()),
        types::ERR_NOT_FOUND => not_published(service, format_args!(": {failure}")),
        _ => failure.into(),
    }
}

impl Objects for Client {
    fn read(&self, barrier: u32, rank: u32) -> Result<Vec<u8>> {
        self.get(rank, &self.key(barrier))
    }

    /// With PMIx 5 every get is a round trip to the node's server, so one rank reads for all.
    fn read_all(&self, barrier: u32, sink: Sink<'_>) -> Result<()> {
        let (key, mut ranks) = (self.key(barrier), 0..self.job.size);
        let file = self.shared(&format!("objects-{barrier}"), |write| {
            ranks.clone().try_for_each(|rank| {
                let object = self.get(rank, &key)?;
                write(&(object.len() as u32).to_le_bytes());
                write(&object);
                Ok(())
            })
        })?;
        let Some(mut file) = file else {
            return ranks.try_for_each(|rank| sink(rank, &self.get(rank, &key)?));
        };
        let (mut length, mut object) = ([0; 4], Vec::new());
        let unreadable =
            |error| Error::failed(format!("cannot read the data that this node's ranks share: {error}"));
        ranks.try_for_each(|rank| {
            file.read_exact(&mut length).map_err(unreadable)?;
            let length = u32::from_le_bytes(length) as usize;
            object.clear();
            object.try_reserve(length)?;
            object.resize(length, 0);
            file.read_exact(&mut object).map_err(unreadable)?;
            sink(rank, &object)
        })
    }

    /// A node's single reads stay under a quarter of what reading all costs it.
    fn single_reads_worthwhile(&self) -> usize {
        let neighbours = self.neighbours.as_ref().map_or(1, Vec::len);
        if neighbours == 1 { usize::MAX } else { (self.job.size as usize / (4 * neighbours)).max(1) }
    }
}

impl Backend for Client {
    fn job(&self) -> &Job {
        &self.job
    }

    fn layout(&self) -> Result<Option<Layout>> {
        let Some(_connected) = self.while_connected() else { return Ok(None) };
        let (size, neighbours) = (self.job.size, self.neighbours.as_deref());
        if neighbours.is_some_and(|neighbours| neighbours.len() == size as usize) {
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

    /// The fence has no `PMIX_TIMEOUT`: with one, some ranks hang on and others get a false success.
    fn barrier(&self, number: u32, object: &[u8], _: Sink<'_>) -> Result<()> {
        let (key, neighbours) = (self.key(number), self.neighbours.as_deref().unwrap_or_default());
        self.commit(&key, object)?;
        if let Some(gate) =
            self.gate.get_or_init(|| Gate::open(self.node_dir.as_ref()?, "arrivals", neighbours.len()))
        {
            let launcher_is_gone = || self.pmix.commit().is_err();
            gate.pass(number, launcher_is_gone, || self.probe(&key, neighbours).len() == neighbours.len());
        }
        let advice = "Another rank or a launcher daemon has probably died; its own message may be above";
        self.pmix.fence(&[RANK_WILDCARD]).map_err(|failure| Error::from(failure).with_advice(advice))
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
        let key = format!("{}.g{group}-{number}", self.prefix);
        let mut exchange = || {
            self.commit(&key, object)?;
            self.pmix.fence(ranks)?;
            ranks.iter().try_for_each(|&rank| delivered(rank, &self.get(rank, &key)?))
        };
        Some(if ranks.len() == 1 { Ok(()) } else { exchange() })
    }

    fn arrived(self: Arc<Self>, number: u32, ranks: &[u32]) -> Option<Vec<u32>> {
        let ranks = ranks.to_vec();
        if ranks.is_empty() {
            return Some(ranks);
        }
        // Asking can itself block, on a lock that a stopped server holds.
        signals::within(Duration::from_secs(10), move || self.probe(&self.key(number), &ranks))
    }

    fn publish(&self, service: &[u8], port: &[u8]) -> Result<()> {
        self.pmix
            .publish(&Self::service_key(service), port)
            .map_err(|failure| name_service_error(service, failure))
    }

    fn unpublish(&self, service: &[u8]) -> Result<()> {
        // Servers report success for a name that nobody published.
        self.lookup(service)?;
        self.pmix
            .unpublish(&Self::service_key(service))
            .map_err(|failure| name_service_error(service, failure))
    }

    fn lookup(&self, service: &[u8]) -> Result<Vec<u8>> {
        match self
            .pmix
            .lookup(&Self::service_key(service))
            .map_err(|failure| name_service_error(service, failure))?
        {
            Datum::Bytes(port) => Ok(port),
            _ => Err(not_published(service, "")),
        }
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
