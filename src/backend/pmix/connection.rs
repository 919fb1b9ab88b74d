//! The connection to the PMIx server, through which whole objects are put, got and asked about.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::shared_store::SharedStore;
use super::task_history::TaskHistory;
use super::{objects, placement};
use crate::launcher;
use crate::model::error::{Error, Result};
use crate::model::job::Job;
use crate::node::Node;
use crate::node::exchange::NodeExchange;
use crate::sys::pmix::types::{ERR_TIMEOUT, ERROR};
use crate::sys::pmix::{self, Datum, IfAbsent};
use crate::sys::queue::Queue;

pub struct Connection {
    pub pmix: pmix::Client,
    pub job: Job,
    pub node: Arc<Node>,
    pub history: TaskHistory,
    /// Goes before each key, and differs from that of the task's earlier programs.
    key_prefix: String,
    has_used_keys: AtomicBool,
    can_time_gets: bool,
    /// Whether the server is in a daemon of PRRTE, which is Open MPI's launcher from version 5.
    pub is_prrtes: bool,
    /// Keeps the watchdog's questions and finalize apart.
    is_open: RwLock<bool>,
    /// Opened by the first barrier, in a job of one node.
    pub exchange: OnceLock<NodeExchange>,
    /// Set once a barrier has shown that the node's ranks do not all use one folder, or the same files in it.
    pub is_folder_unshared: AtomicBool,
    /// This node's last batch, with its barrier, so that the server need not be asked for it.
    pub own_batch: Mutex<(u32, Vec<u8>)>,
}

impl Connection {
    pub fn new(pmix: pmix::Client, job: Job, store: Option<&SharedStore>) -> Result<Self> {
        let history = TaskHistory::join(&pmix, store)?;
        let neighbours = placement::neighbours(&pmix, job.size);
        // The ranks of one node may get by without a fence.
        if neighbours.as_ref().is_none_or(|ranks| ranks.len() < job.size as usize) {
            history.check_fences_work()?;
        }
        let key_prefix = match history.generation() {
            Some(generation) => format!("shim{generation}."),
            // With no fence, no object is read from the server.
            None => "shim-unknown.".to_owned(),
        };
        Ok(Self {
            node: Arc::new(Node::join(&job, neighbours)),
            can_time_gets: launcher::pmix::can_time_gets(launcher::OWN),
            is_prrtes: launcher::open_mpi::is_prrte(launcher::OWN)
                && launcher::open_mpi::named_job(launcher::OWN, &job.name),
            pmix,
            job,
            history,
            key_prefix,
            has_used_keys: AtomicBool::new(false),
            exchange: OnceLock::new(),
            is_folder_unshared: AtomicBool::new(false),
            own_batch: Mutex::default(),
            is_open: RwLock::new(true),
        })
    }

    /// Every barrier calls this, even one that commits nothing, so that all ranks' next programs agree on their keys.
    pub fn note_barrier(&self) {
        self.has_used_keys.store(true, Ordering::Relaxed);
    }

    fn full_key(&self, key: &str) -> String {
        format!("{}{key}", self.key_prefix)
    }

    pub fn is_one_node(&self) -> bool {
        self.node.ranks().is_some_and(|ranks| ranks.len() == self.job.size as usize)
    }

    /// Keeps finalize out while the result is held. `None` after finalize.
    pub fn hold_open(&self) -> Option<RwLockReadGuard<'_, bool>> {
        let is_open = self.is_open.read_recursive();
        if *is_open { Some(is_open) } else { None }
    }

    pub fn put(&self, key: &str, object: &[u8]) -> Result<()> {
        objects::put(&self.full_key(key), object, |key, part| Ok(self.pmix.put(key, part)?))
    }

    pub fn put_and_commit(&self, key: &str, object: &[u8]) -> Result<()> {
        self.put(key, object)?;
        Ok(self.pmix.commit()?)
    }

    /// An empty commit is the one call that fails when the server is gone, and has no other effect.
    pub fn check_server(&self) -> Result<()> {
        Ok(self.pmix.commit()?)
    }

    pub fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        objects::get(&self.full_key(key), |key| self.get_part(rank, key))
    }

    /// A neighbour's [probe](Self::probe) that was pending when `rank` arrived can still run into its time limit. A
    /// get that the server has merged with it then fails too, although the key is there.
    fn get_despite_probes(&self, rank: u32, key: &str) -> Result<Datum, pmix::Failure> {
        for _ in 0..2 {
            match self.pmix.get(rank, key) {
                Err(failure) if matches!(failure.status, ERROR | ERR_TIMEOUT) => {}
                outcome => return outcome,
            }
        }
        self.pmix.get(rank, key)
    }

    fn get_part(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        match self.get_despite_probes(rank, key) {
            Ok(Datum::Bytes(part)) => Ok(part),
            Ok(_) => {
                Err(Error::failed(format!("PMIx returned rank {rank}'s data as something other than bytes")))
            }
            Err(failure) => Err(Error::failed(format!(
                "cannot read what rank {rank} put: {failure}. That rank has exited early, or does not use \
                 this library"
            ))),
        }
    }

    /// The `ranks` that have committed `key`. Asking does not harm a fence that is pending.
    pub fn probe(&self, key: &str, ranks: &[u32]) -> Vec<u32> {
        // PMIx's own limit is not always kept, least of all by a node that is stopped.
        self.probe_until_silent(key, ranks, Duration::from_millis(1200))
    }

    /// The `ranks` that a [probe](Self::probe) does not find to have committed `key`.
    pub fn ranks_without(&self, key: &str, ranks: &[u32]) -> Vec<u32> {
        let mut committed = self.probe(key, ranks);
        committed.sort_unstable();
        let mut others = ranks.to_vec();
        others.retain(|rank| committed.binary_search(rank).is_err());
        others
    }

    /// Like [`probe`](Self::probe), but stops waiting once no answer has come for `silence`.
    pub fn probe_until_silent(&self, key: &str, ranks: &[u32], silence: Duration) -> Vec<u32> {
        let answers = Queue::default();
        let Some(open) = self.hold_open() else { return Vec::new() };
        let key = self.full_key(key);
        let deadline = Instant::now() + silence;
        for &rank in ranks {
            self.pmix.probe(rank, &key, self.if_absent(rank), deadline, answers.clone());
        }
        drop(open);
        let mut committed = Vec::new();
        for _ in ranks {
            match answers.pop_within(silence) {
                Some((rank, true)) => committed.push(rank),
                Some((_, false)) => {}
                None => break,
            }
        }
        committed
    }

    pub fn can_probe_other_nodes(&self) -> bool {
        // Asked to refresh, PMIx 4.2.9 waits for the key, and so would every later get for that rank.
        if self.is_prrtes && launcher::pmix::has_version(launcher::OWN, "4.") {
            return false;
        }
        // Under PMIx 3, no rank of another node seems to have committed before the fence.
        launcher::pmix::is_version_4_or_later(launcher::OWN)
    }

    fn if_absent(&self, rank: u32) -> IfAbsent {
        let is_remote = self.node.ranks().is_some_and(|ranks| !ranks.contains(&rank));
        if is_remote && self.is_prrtes {
            // Its daemons answer a get again after it has timed out, and give that rank's data to whichever get has
            // the same slot by then (`timeout_cbfunc` in PRRTE 3's pmix_server.c).
            IfAbsent::Refresh
        } else if self.can_time_gets {
            IfAbsent::WaitASecond
        } else {
            IfAbsent::Wait
        }
    }

    pub fn close(&self) -> Result<()> {
        *self.is_open.write() = false;
        if let Err(error) = self.history.leave(&self.pmix, self.has_used_keys.load(Ordering::Relaxed)) {
            log::info!("this task's next program will take this one for not finalized: {error}");
        }
        Ok(self.pmix.finalize()?)
    }
}
