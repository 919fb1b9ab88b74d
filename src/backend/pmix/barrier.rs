//! The job's barrier, in its three forms.
//!
//! In a **full** barrier every rank commits an object, so a reader needs one get and never asks for a key
//! that may be absent, which hangs or takes seconds (flux-core#2684). But servers keep every key, and send
//! them all again with each fence. So later barriers are **batched**: one rank of each node commits a batch
//! for all of them. It has a record for each rank that put something: the rank, and its object if that is
//! small. A rank commits a larger object itself.
//!
//! The object's key is also the rank's mark of arrival, so a rank that is kept waiting commits after all.
//! The batch cannot serve as a mark: PMIx merges a rank's pending questions about one peer, whatever their keys.
//!
//! A job of one node needs no fence. Its barrier is **local**: the objects go through the node's folder.
//!
//! In the other forms too a node's ranks first wait for each other. A server drops a rank that exits from the fence
//! that its neighbours are in, and the fence then reports success on every node. Ranks that share no folder wait
//! as [`Neighbours`].

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use once_cell::sync::OnceCell;

use super::connection::Connection;
use super::groups::{is_open_mpis, job_barrier_lists_ranks};
use super::neighbours::Neighbours;
use super::task_history::CURE;
use crate::launcher;
use crate::model::error::{Error, Result};
use crate::node::barrier::NodeBarrier;
use crate::node::exchange::NodeExchange;
use crate::settings::Settings;
use crate::sys::pmix::types::RANK_WILDCARD;

/// More than Flux needs, and few enough that their keys cost little.
pub const FULL_BARRIERS: u32 = 4;
/// Committed at the last full barrier: the node's first rank, or nothing if this one will go on with full barriers.
/// The first rank itself goes on to name the others.
pub const LEADER_KEY: &str = "leader";
/// More than an MPI library needs to start. After these, what counts is the keys that have piled up.
const EARLY_BARRIERS: u32 = 16;
const MARK_AFTER: Duration = Duration::from_millis(250);
const CHECK_SERVER_AFTER: Duration = Duration::from_secs(1);

/// A new key each time, since PMIx may return the old value of one that is put again.
pub fn object_key(barrier: u32) -> String {
    format!("object{barrier}")
}

pub fn batch_key(barrier: u32) -> String {
    format!("batch{barrier}")
}

/// Which of a node's `ranks` commits its batch. They take turns, because a server hands out all of a rank's keys
/// together, and searches them one by one.
pub fn batch_sender(ranks: &[u32], barrier: u32) -> u32 {
    if barrier <= EARLY_BARRIERS { ranks[0] } else { ranks[barrier as usize % ranks.len()] }
}

pub struct JobBarrier {
    connection: Arc<Connection>,
    /// Opened by the first barrier.
    node_barrier: OnceCell<Option<NodeBarrier>>,
    /// Met at the first barrier, if they share no folder.
    neighbours: OnceCell<Neighbours>,
    /// The whole job, in the form in which its fences name it.
    fence_ranks: Vec<u32>,
    mark_after: Duration,
    stall: Option<Duration>,
    /// Open MPI 5's daemons, with PMIx 5, fetch a rank's data when it is asked for even if a fence has brought it.
    is_collecting_in_vain: bool,
}

/// This rank's object, which is committed at most once.
struct OwnObject<'a> {
    connection: &'a Connection,
    barrier: u32,
    object: &'a [u8],
    is_committed: bool,
}

impl OwnObject<'_> {
    /// From the second call on, this only checks that the server is still there.
    fn commit(&mut self) -> Result<()> {
        if self.is_committed {
            return self.connection.check_server();
        }
        self.is_committed = true;
        self.connection.put_and_commit(&object_key(self.barrier), self.object)
    }
}

impl JobBarrier {
    pub fn new(connection: Arc<Connection>, settings: &Settings) -> Self {
        let is_pmix_5 = launcher::pmix::has_version(launcher::OWN, "5.");
        let mut fence_ranks = vec![RANK_WILDCARD];
        if job_barrier_lists_ranks(&connection) {
            fence_ranks = (0..connection.job.size).collect();
        }
        Self {
            fence_ranks,
            is_collecting_in_vain: is_pmix_5 && connection.is_prrtes,
            connection,
            node_barrier: OnceCell::new(),
            neighbours: OnceCell::new(),
            mark_after: settings.short_of_a_stall(MARK_AFTER),
            stall: settings.stall,
        }
    }

    pub fn has_begun(&self) -> bool {
        self.node_barrier.get().is_some()
    }

    /// The node's barrier, if its ranks are known to share one.
    pub fn node_barrier(&self) -> Option<&NodeBarrier> {
        match self.node_barrier.get_or_init(|| self.open_node_barrier()) {
            Some(barrier) if barrier.is_shared() => Some(barrier),
            _ => None,
        }
    }

    fn open_node_barrier(&self) -> Option<NodeBarrier> {
        if self.connection.is_one_node() {
            _ = self.connection.exchange.set(self.connection.node.open_exchange()?);
        }
        self.connection.node.open_barrier()
    }

    /// Whether the fence of barrier `number` brings all keys to all nodes.
    fn collects(&self, number: u32) -> bool {
        number <= EARLY_BARRIERS || !self.is_collecting_in_vain
    }

    /// The fence has no `PMIX_TIMEOUT`: with one, some ranks hang on and others get a false success.
    pub fn pass(&self, number: u32, object: &[u8]) -> Result<()> {
        let mut own =
            OwnObject { connection: &self.connection, barrier: number, object, is_committed: false };
        let passed = match (self.node_barrier(), self.connection.exchange.get()) {
            (Some(node), Some(exchange)) => self.pass_local(node, exchange, &mut own),
            (Some(node), None) if number > FULL_BARRIERS => self.pass_batched(node, &mut own),
            (node, _) => self.pass_full(node, &mut own),
        };
        if passed.is_err() {
            // This cause is certain, and has its own advice.
            self.connection.history.check_fences_work()?;
        }
        passed.map_err(with_likely_cause)
    }

    fn pass_local(&self, node: &NodeBarrier, exchange: &NodeExchange, own: &mut OwnObject<'_>) -> Result<()> {
        if !exchange.leave_object(own.barrier, self.connection.job.rank, own.object) {
            own.commit()?;
        }
        let may_be_unshared = node.arrive(own.barrier)?;
        let mut wait_time = self.mark_after;
        while !node.wait_for_all(own.barrier, wait_time) {
            own.commit()?;
            if may_be_unshared && wait_time > self.mark_after {
                self.abandon_if_unshared(node, own.barrier);
            }
            wait_time = longer(wait_time);
        }
        if !node.is_shared() {
            own.commit()?;
        } else if exchange.note_passed(own.barrier) {
            return Ok(());
        }
        self.fence(own.barrier)
    }

    fn pass_full(&self, node: Option<&NodeBarrier>, own: &mut OwnObject<'_>) -> Result<()> {
        if own.barrier == FULL_BARRIERS {
            let named = match node.map(NodeBarrier::ranks) {
                Some(ranks) if ranks[0] == self.connection.job.rank => ranks,
                Some(ranks) => &ranks[..1],
                None => &[],
            };
            let bytes: Vec<u8> = named.iter().flat_map(|rank| rank.to_le_bytes()).collect();
            self.connection.put(LEADER_KEY, &bytes)?;
        }
        own.commit()?;
        if let Some(node) = node {
            // Once one barrier has been passed, the ranks are known to share their memory.
            let may_be_unshared = node.arrive(own.barrier)?;
            let mut wait_time = CHECK_SERVER_AFTER;
            while !node.wait_for_all(own.barrier, wait_time) {
                self.connection.check_server()?;
                if may_be_unshared {
                    self.abandon_if_unshared(node, own.barrier);
                }
                wait_time = longer(wait_time);
            }
        }
        self.fence(own.barrier)
    }

    /// Ends a barrier whose object this rank has committed, or left in the folder.
    fn fence(&self, number: u32) -> Result<()> {
        let connection = &*self.connection;
        connection.history.check_fences_work()?;
        if let Some(ranks) = self.ranks_without_folder() {
            connection.is_folder_unshared.store(true, Ordering::Relaxed);
            let neighbours = self.neighbours.get_or_try_init(|| Neighbours::meet(connection, ranks))?;
            neighbours.wait_for(connection, &object_key(number))?;
        }
        if !connection.history.is_first_program() && is_open_mpis(&connection.job) {
            self.fence_that_may_hang(number)?;
        } else {
            connection.pmix.fence(&self.fence_ranks, self.collects(number))?;
        }
        if connection.node.ranks().is_none() {
            // The launcher does not say whom to wait for, so only the objects show that all have come.
            for rank in 0..connection.job.size {
                connection.get(rank, &object_key(number))?;
            }
        }
        Ok(())
    }

    /// No fence ends once a daemon has [miscounted](job_barrier_lists_ranks) all its ranks, and nothing shows that.
    fn fence_that_may_hang(&self, number: u32) -> Result<()> {
        let fence = self.connection.pmix.start_fence(&self.fence_ranks, self.collects(number));
        if let (0, Some(stall)) = (self.connection.job.rank, self.stall) {
            if let Some(outcome) = fence.wait_for(stall) {
                return Ok(outcome?);
            }
            log::warn!(
                "if no rank is missing, Open MPI's daemon has lost count of its ranks when this task's earlier \
                 program ended. {CURE}"
            );
        }
        Ok(fence.wait()?)
    }

    /// The node's ranks, if there are several and they have no barrier in shared memory.
    fn ranks_without_folder(&self) -> Option<&[u32]> {
        let ranks = self.connection.node.ranks()?;
        if ranks.len() > 1 && self.node_barrier().is_none() { Some(ranks) } else { None }
    }

    /// Ranks that the server has seen arrive, and that we have not, are in containers of their own.
    fn abandon_if_unshared(&self, node: &NodeBarrier, number: u32) {
        let arrived = self.connection.probe(&object_key(number), node.ranks());
        if arrived.len() == node.ranks().len() && node.abandon(number) {
            log::info!(
                "this node's ranks share no folder, so they wait for each other through the PMIx server"
            );
        }
    }

    fn pass_batched(&self, node: &NodeBarrier, own: &mut OwnObject<'_>) -> Result<()> {
        let number = own.barrier;
        if !node.fill_slot(own.object) {
            own.commit()?;
        }
        node.arrive(number)?;
        let mut wait_time = self.mark_after;
        if batch_sender(node.ranks(), number) == self.connection.job.rank {
            while !node.wait_for_all(number, wait_time) {
                own.commit()?;
                wait_time = longer(wait_time);
            }
            self.connection.put_and_commit(&batch_key(number), &node.batch()?)?;
            node.announce_batch_sent(number);
        }
        // A sender that dies now would be dropped from the fence, and leave the readers no batch.
        while !node.wait_for_batch_sent(number, wait_time) {
            own.commit()?;
            wait_time = longer(wait_time);
        }
        // No rank fills its slot again before the fence is over, which it cannot be without this one.
        *self.connection.own_batch.lock() = (number, node.batch()?);
        let fence = self.connection.pmix.start_fence(&self.fence_ranks, self.collects(number));
        if let Some(outcome) = fence.wait_for(self.mark_after) {
            return Ok(outcome?);
        }
        if !own.is_committed {
            // A mark that cannot be committed means a lost server, which the fence reports.
            _ = own.commit();
        }
        Ok(fence.wait()?)
    }
}

fn longer(wait_time: Duration) -> Duration {
    (wait_time * 2).min(Duration::from_secs(8))
}

fn with_likely_cause(error: Error) -> Error {
    error.with_advice("Another rank or a launcher daemon has probably died; its own message may be above")
}
