//! Puts, barriers and gets, with one behaviour over every kind of exchange.
//!
//! Puts wait here until the barrier. Gets are answered from memory wherever the answer cannot have
//! changed since the last barrier, and fetch as little as they can otherwise.

use std::collections::HashSet;

use parking_lot::{Mutex, RwLock};

use super::store::{Stamp, Store};
use crate::backend::{Backend, Exchange, Objects};
use crate::model::error::{Error, Result};
use crate::model::ranks::RankSet;
use crate::model::record;
use crate::observe::watchdog::{Scope, Watch};

/// A thousand times what an MPI library puts.
const OUTGOING_LIMIT: usize = 128 << 20;
/// Hydra changes it between barriers.
const DEAD_PROCESSES_KEY: &[u8] = b"PMI_dead_processes";

pub struct Kvs {
    rank: u32,
    size: u32,
    state: RwLock<State>,
    /// Held for a whole barrier. After a failed one the ranks' counts may differ, so the error stays.
    turn: Mutex<Result<()>>,
    /// The barrier and the ranks whose objects for it have been read one by one.
    read_singly: Mutex<(u32, HashSet<u32>)>,
}

#[derive(Default)]
struct State {
    store: Store,
    outgoing: Vec<u8>,
    /// The ranks whose puts a group barrier has brought since the last barrier. They may have put more.
    seen_in_part: Vec<u32>,
    started: u32,
    completed: u32,
    /// The barriers, oldest first, with puts that the store may lack. What the launcher or a parent put
    /// counts as barrier 0.
    unread: Vec<u32>,
}

impl State {
    fn merge(&mut self, stamp: Stamp, object: &[u8]) -> Result<()> {
        record::read(object)
            .try_for_each(|record| record.and_then(|(key, value)| self.store.merge(stamp, key, Some(value))))
    }
}

impl Kvs {
    pub fn new(backend: &dyn Backend) -> Result<Self> {
        let mut state = State {
            unread: Vec::from_iter(matches!(backend.exchange(), Exchange::ByKey(_)).then_some(0)),
            ..State::default()
        };
        state.merge(Stamp { barrier: 0, rank: 0 }, backend.preput())?;
        let job = backend.job();
        Ok(Self {
            rank: job.rank,
            size: job.size,
            state: RwLock::new(state),
            turn: Mutex::new(Ok(())),
            read_singly: Mutex::default(),
        })
    }

    pub fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let state = &mut *self.state.write();
        let before = state.outgoing.len();
        if before + key.len() + value.len() > OUTGOING_LIMIT {
            return Err(Error::no_memory(
                "this rank's puts since the last barrier pass the limit of 128 MiB",
            ));
        }
        record::append(&mut state.outgoing, key, value)?;
        let stored = state.store.set(Stamp { barrier: state.started + 1, rank: self.rank }, key, Some(value));
        stored.inspect_err(|_| state.outgoing.truncate(before))
    }

    pub fn barriers_started(&self) -> u32 {
        self.state.read().started
    }

    /// `watch` is given the barrier's number.
    pub fn barrier(&self, backend: &dyn Backend, watch: impl FnOnce(u32) -> Watch) -> Result<()> {
        let mut turn = self.turn.lock();
        turn.clone()?;
        let number = self.barriers_started() + 1;
        let watch = Some(watch(number)).filter(|_| !backend.reports_stalls());
        let object = {
            let mut state = self.state.write();
            state.started = number;
            std::mem::take(&mut state.outgoing)
        };
        *turn = (backend.barrier(number, &object, &mut |rank, object| self.receive(number, rank, object)))
            .and_then(|()| {
                // Every rank has arrived, so a stall from here on is not for want of one.
                watch.iter().for_each(|watch| {
                    watch.update(|wait| (wait.scope, wait.advice) = (Scope::Node, super::LAUNCHER_IS_SILENT))
                });
                self.complete_groups(backend, number)
            });
        watch.into_iter().for_each(|watch| watch.end(turn.is_ok()));
        turn.clone()?;
        let mut state = self.state.write();
        state.completed = number;
        match backend.exchange() {
            Exchange::Delivered => {}
            Exchange::ByRank(_) => state.unread.push(number),
            Exchange::ByKey(_) => state.unread = vec![number],
        }
        Ok(())
    }

    /// The puts stay outgoing, since the rest of the job is still to get them.
    pub fn group_barrier(&self, backend: &dyn Backend, ranks: &[u32], tag: &[u8]) -> Option<Result<()>> {
        let (number, object) = {
            let mut state = self.state.write();
            state.seen_in_part.extend(ranks);
            (state.started + 1, state.outgoing.clone())
        };
        backend.group_barrier(ranks, tag, &object, &mut |rank, object| self.receive(number, rank, object))
    }

    fn complete_groups(&self, backend: &dyn Backend, barrier: u32) -> Result<()> {
        let ranks: RankSet = std::mem::take(&mut self.state.write().seen_in_part).into_iter().collect();
        let Exchange::ByRank(objects) = backend.exchange() else { return Ok(()) };
        ranks.iter().try_for_each(|rank| self.receive(barrier, rank, &objects.read(barrier, rank)?))
    }

    fn receive(&self, barrier: u32, rank: u32, object: &[u8]) -> Result<()> {
        if rank == self.rank || object.is_empty() {
            Ok(())
        } else {
            self.state.write().merge(Stamp { barrier, rank }, object)
        }
    }

    /// Gives `answer` the value of `key`, or `None` if it is absent. Gives `answer` back if the launcher
    /// must be asked first.
    #[inline]
    pub fn known<T, F: FnOnce(Option<&[u8]>) -> T>(
        &self,
        key: &[u8],
        answer: F,
    ) -> std::result::Result<T, F> {
        let state = self.state.read();
        let entry = state.store.get(key);
        let is_newest = entry.map(|entry| entry.stamp().barrier) >= state.unread.last().copied();
        if is_newest { Ok(answer(entry.and_then(|entry| entry.value()))) } else { Err(answer) }
    }

    /// Asks the launcher for `key`, which `hint` may have put.
    pub fn fetch(&self, backend: &dyn Backend, key: &[u8], hint: Option<u32>) -> Result<Option<Vec<u8>>> {
        let barrier = self.state.read().completed;
        match backend.exchange() {
            Exchange::Delivered => {}
            Exchange::ByRank(objects) => self.fetch_objects(objects, key, hint)?,
            Exchange::ByKey(keys) if key == DEAD_PROCESSES_KEY => return keys.get(key, barrier),
            Exchange::ByKey(keys) => {
                let value = keys.get(key, barrier)?;
                self.state.write().store.merge(Stamp { barrier, rank: 0 }, key, value.as_deref())?;
            }
        }
        Ok(self.state.read().store.get(key).and_then(|entry| entry.value()).map(<[u8]>::to_vec))
    }

    /// PMI-1 names no owner in a get, but clients write the owner's rank into the key. A right guess
    /// costs one read, whatever the job's size.
    fn fetch_objects(&self, objects: &dyn Objects, key: &[u8], hint: Option<u32>) -> Result<()> {
        let mut read_singly = self.read_singly.lock();
        let Some(barrier) = self.state.read().unread.last().copied() else { return Ok(()) };
        if read_singly.0 != barrier {
            *read_singly = (barrier, HashSet::new());
        }
        let is_known = || self.known(key, |_| ()).is_ok();
        let earlier_owner = self.state.read().store.get(key).map(|entry| entry.stamp().rank);
        let numbers = key.split(|byte| !byte.is_ascii_digit()).filter_map(crate::model::text::number::<u32>);
        for rank in hint
            .into_iter()
            .chain(earlier_owner)
            .chain(numbers)
            .filter(|&rank| rank < self.size && rank != self.rank)
            .take(3)
        {
            if is_known() || read_singly.1.len() >= objects.single_reads_worthwhile() {
                break;
            }
            if !read_singly.1.contains(&rank) {
                self.receive(barrier, rank, &objects.read(barrier, rank)?)?;
                read_singly.1.insert(rank);
            }
        }
        self.read_until(objects, is_known)
    }

    /// Reads every rank's objects, from the newest barrier back, until there is `enough` or no more.
    fn read_until(&self, objects: &dyn Objects, enough: impl Fn() -> bool) -> Result<()> {
        let newest = || self.state.read().unread.last().copied();
        while let Some(barrier) = newest().filter(|_| !enough()) {
            objects.read_all(barrier, &mut |rank, object| self.receive(barrier, rank, object))?;
            self.state.write().unread.retain(|&unread| unread != barrier);
        }
        Ok(())
    }

    /// Every key that has a value, if the exchange can list them.
    pub fn keys(&self, backend: &dyn Backend) -> Result<Option<Vec<Vec<u8>>>> {
        let mut keys = match backend.exchange() {
            Exchange::ByKey(keys) if self.size > 1 => match keys.list() {
                Some(listed) => listed?,
                None => return Ok(None),
            },
            Exchange::ByRank(objects) => {
                let _reading = self.read_singly.lock();
                self.read_until(objects, || false).map(|()| Vec::new())?
            }
            _ => Vec::new(),
        };
        keys.extend(
            self.state
                .read()
                .store
                .entries()
                .filter(|entry| entry.value().is_some())
                .map(|entry| entry.key().to_vec()),
        );
        Ok(Some(keys))
    }
}
