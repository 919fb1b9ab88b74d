//! Puts, barriers and gets, with one behaviour over every kind of exchange.
//!
//! Puts wait here until the barrier. Gets are answered from memory wherever the answer cannot have
//! changed since the last barrier, and fetch as little as they can otherwise.

mod asking;
mod groups;
mod store;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::{MappedRwLockReadGuard, Mutex, MutexGuard, RwLock, RwLockReadGuard};

use self::asking::Asker;
use self::store::{Stamp, Store};
use super::limits::DEAD_PROCESSES_KEY;
use crate::backend::{ANY_RANK, AllPuts, Backend, Exchange, Keys, Objects};
use crate::model::error::{Error, Result};
use crate::model::group::{PutStream, ReceivedPuts};
use crate::model::{record, text};
use crate::node::Node;

const MOST_GUESSES: usize = 3;

pub struct Kvs {
    backend: Arc<dyn Backend>,
    asker: Asker,
    rank: u32,
    size: u32,
    /// Held for a whole barrier. After a failed one the ranks' counts may differ, so the error stays.
    barrier_failure: Mutex<Option<Error>>,
    /// Held while objects are being fetched.
    single_reads: Mutex<SingleReads>,
    state: RwLock<State>,
}

/// The ranks whose objects for one barrier have been read one by one.
#[derive(Default)]
struct SingleReads {
    barrier: u32,
    ranks: HashSet<u32>,
}

#[derive(Default)]
struct State {
    store: Store,
    puts: PutStream,
    received: ReceivedPuts,
    started: u32,
    completed: u32,
    /// The barriers, oldest first, with puts that the store may lack. What the launcher or a parent put
    /// counts as barrier 0.
    unread: Vec<u32>,
}

impl State {
    fn merge(&mut self, stamp: Stamp, object: &[u8]) -> Result<()> {
        for record in record::read(object) {
            let (key, value) = record?;
            self.store.merge(stamp, key, Some(value))?;
        }
        Ok(())
    }

    /// Whether no unread barrier can change what is stored with `stamp`, or is not stored at all.
    #[inline]
    fn is_final(&self, stamp: Option<Stamp>) -> bool {
        match (self.unread.last(), stamp) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(&newest_unread), Some(stamp)) => stamp.barrier >= newest_unread,
        }
    }
}

/// A key's value. One that is still in the store keeps all puts out, so it must be dropped soon.
pub enum Value<'a> {
    Stored(MappedRwLockReadGuard<'a, [u8]>),
    Copied(Vec<u8>),
}

impl Deref for Value<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Stored(bytes) => bytes,
            Self::Copied(bytes) => bytes,
        }
    }
}

/// What memory alone says about a key.
pub enum Known<'a> {
    Present(Value<'a>),
    Absent,
    /// The launcher must be asked.
    Unknown,
}

impl Kvs {
    pub fn new(backend: Arc<dyn Backend>, node: Arc<Node>) -> Result<Self> {
        let mut state = State::default();
        if let Exchange::ByKey(_) = backend.exchange() {
            state.unread.push(0);
        }
        state.merge(Stamp { barrier: 0, rank: 0 }, backend.preput())?;
        Ok(Self {
            rank: backend.job().rank,
            size: backend.job().size,
            backend,
            asker: Asker::new(node),
            barrier_failure: Mutex::new(None),
            single_reads: Mutex::default(),
            state: RwLock::new(state),
        })
    }

    pub fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let state = &mut *self.state.write();
        let length_before = state.puts.outgoing().len();
        state.puts.append(key, value)?;
        let stored = state.store.set(Stamp { barrier: state.started + 1, rank: self.rank }, key, Some(value));
        if stored.is_err() {
            state.puts.truncate(length_before);
        }
        stored
    }

    pub fn barriers_started(&self) -> u32 {
        self.state.read().started
    }

    pub fn barriers_completed(&self) -> u32 {
        self.state.read().completed
    }

    /// Waits for another thread's barrier, and then holds the turn for the next.
    pub fn next_barrier(&self) -> Result<Barrier<'_>> {
        let failure = self.barrier_failure.lock();
        match &*failure {
            Some(error) => Err(error.clone()),
            None => Ok(Barrier { kvs: self, number: self.barriers_started() + 1, carried: 0, failure }),
        }
    }

    fn receive(&self, barrier: u32, rank: u32, object: &[u8]) -> Result<()> {
        if rank == self.rank || object.is_empty() {
            return Ok(());
        }
        self.state.write().merge(Stamp { barrier, rank }, object)
    }

    #[inline]
    pub fn known(&self, key: &[u8]) -> Known<'_> {
        let mut is_final = false;
        let value = RwLockReadGuard::try_map(self.state.read(), |state| {
            let found = state.store.get(key);
            is_final = state.is_final(found.as_ref().map(|found| found.stamp));
            found?.value
        });
        match value {
            _ if !is_final => Known::Unknown,
            Ok(value) => Known::Present(Value::Stored(value)),
            Err(_) => Known::Absent,
        }
    }

    fn is_known(&self, key: &[u8]) -> bool {
        !matches!(self.known(key), Known::Unknown)
    }

    /// Asks the launcher for `key`, which `hint` may have put.
    pub fn fetch(&self, key: &[u8], hint: Option<u32>) -> Result<Option<Vec<u8>>> {
        match self.backend.exchange() {
            Exchange::Delivered => {}
            Exchange::ByRank(objects) => self.fetch_objects(objects, key, hint)?,
            Exchange::ByKey(keys) if key == DEAD_PROCESSES_KEY => {
                return keys.get(key, self.barriers_completed());
            }
            Exchange::ByKey(keys) => self.fetch_key(keys, key)?,
        }
        let state = self.state.read();
        let Some(found) = state.store.get(key) else { return Ok(None) };
        Ok(found.value.map(Vec::from))
    }

    fn fetch_key(&self, keys: &dyn Keys, key: &[u8]) -> Result<()> {
        let barrier = self.barriers_completed();
        let value = self.asker.get(keys, key, barrier)?;
        if value.is_none() && !keys.is_sure_of_absence() {
            // Keys are never removed, so this must have been a failure.
            if self.state.read().store.get(key).is_some_and(|found| found.stamp.barrier < barrier) {
                return Err(Error::failed(
                    "the launcher's library failed to get a key that is known to exist",
                ));
            }
            return Ok(());
        }
        self.state.write().store.merge(Stamp { barrier, rank: 0 }, key, value.as_deref())
    }

    fn fetch_objects(&self, objects: &dyn Objects, key: &[u8], hint: Option<u32>) -> Result<()> {
        let mut single_reads = self.single_reads.lock();
        let Some(barrier) = self.newest_unread() else { return Ok(()) };
        if single_reads.barrier != barrier {
            *single_reads = SingleReads { barrier, ranks: HashSet::new() };
        }
        for rank in self.likely_owners(key, hint) {
            if self.is_known(key) || single_reads.ranks.len() >= objects.single_reads_worthwhile() {
                break;
            }
            if !single_reads.ranks.contains(&rank) {
                self.receive(barrier, rank, &objects.read(barrier, rank)?)?;
                single_reads.ranks.insert(rank);
            }
        }
        while !self.is_known(key) {
            self.read_newest_barrier(objects)?;
        }
        Ok(())
    }

    /// PMI-1 names no owner in a get, but clients write the owner's rank into the key. A right guess
    /// costs one read, whatever the job's size.
    fn likely_owners(&self, key: &[u8], hint: Option<u32>) -> Vec<u32> {
        let mut owners = Vec::new();
        if let Some(rank) = hint {
            owners.push(rank);
        }
        if let Some(earlier) = self.state.read().store.get(key) {
            owners.push(earlier.stamp.rank);
        }
        for digits in key.split(|byte| !byte.is_ascii_digit()) {
            if let Some(number) = text::number(digits) {
                owners.push(number);
            }
        }
        owners.retain(|&rank| rank < self.size && rank != self.rank);
        owners.truncate(MOST_GUESSES);
        owners
    }

    fn newest_unread(&self) -> Option<u32> {
        self.state.read().unread.last().copied()
    }

    fn read_newest_barrier(&self, objects: &dyn Objects) -> Result<()> {
        let Some(barrier) = self.newest_unread() else { return Ok(()) };
        match objects.table(barrier)? {
            Some(table) => self.state.write().store.add_table(barrier, table)?,
            None => objects.read_all(barrier, &mut |rank, object| self.receive(barrier, rank, object))?,
        }
        self.state.write().unread.retain(|&unread| unread != barrier);
        Ok(())
    }

    /// Whether [`keys`](Self::keys) is known to work.
    pub fn lists_every_key(&self) -> bool {
        match self.backend.exchange() {
            Exchange::ByKey(keys) => keys.lists_every_key(),
            Exchange::Delivered | Exchange::ByRank(_) => true,
        }
    }

    pub fn is_sure_of_absence(&self) -> bool {
        match self.backend.exchange() {
            Exchange::ByKey(keys) => keys.is_sure_of_absence(),
            Exchange::Delivered | Exchange::ByRank(_) => true,
        }
    }

    /// Every key that has a value, some perhaps twice.
    pub fn keys(&self) -> Result<Vec<Vec<u8>>> {
        let mut keys = Vec::new();
        match self.backend.exchange() {
            Exchange::ByKey(launchers) if self.size > 1 => match launchers.list()? {
                Some(listed) => keys = listed,
                None => {
                    return Err(Error::unsupported(
                        "iterating over the job's keys",
                        "this launcher cannot list them",
                    ));
                }
            },
            Exchange::ByRank(objects) => {
                let _fetching = self.single_reads.lock();
                while self.newest_unread().is_some() {
                    self.read_newest_barrier(objects)?;
                }
            }
            _ => {}
        }
        keys.extend(self.state.read().store.keys());
        Ok(keys)
    }
}

/// One barrier of the whole job, which is passed and then finished.
pub struct Barrier<'a> {
    kvs: &'a Kvs,
    pub number: u32,
    /// The length of this rank's puts.
    carried: usize,
    failure: MutexGuard<'a, Option<Error>>,
}

impl Barrier<'_> {
    /// Sends this rank's puts, and waits for every rank.
    pub fn pass(&mut self) -> Result<()> {
        let Self { kvs, number, .. } = *self;
        let mut state = kvs.state.write();
        state.started = number;
        let object = state.puts.begin_barrier().to_vec();
        self.carried = object.len();
        drop(state);
        let passed =
            kvs.backend.barrier(number, &object, &mut |rank, object| kvs.receive(number, rank, object));
        *self.failure = passed.clone().err();
        passed
    }

    /// Makes the barrier's puts visible.
    pub fn finish(mut self) -> Result<()> {
        let completed = self.kvs.complete_groups(self.number).and_then(|()| self.take_in_puts());
        *self.failure = completed.clone().err();
        completed
    }

    fn take_in_puts(&self) -> Result<()> {
        let exchange = self.kvs.backend.exchange();
        let all_puts = if let Exchange::ByKey(keys) = exchange { keys.take_all_puts()? } else { None };
        let mut state = self.kvs.state.write();
        state.completed = self.number;
        state.puts.end_barrier(self.carried);
        match (all_puts, exchange) {
            (Some(AllPuts::Records(records)), _) => {
                state.merge(Stamp { barrier: self.number, rank: ANY_RANK }, &records)?
            }
            (Some(AllPuts::Table(table)), _) => state.store.add_table(self.number, table)?,
            (None, Exchange::Delivered) => {}
            (None, Exchange::ByRank(_)) => state.unread.push(self.number),
            (None, Exchange::ByKey(_)) => state.unread = vec![self.number],
        }
        Ok(())
    }
}
