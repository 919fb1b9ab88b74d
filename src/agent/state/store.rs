//! The node's one copy of the job's keys and values, and each rank's puts since its last barrier.

use std::collections::HashMap;

use crate::link::message::AgentId;
use crate::model::error::{Error, Result};
use crate::model::group::{GroupId, PutStream, ReceivedPuts};
use crate::model::record;
use crate::protocol::agent::{FENCE_KEY_PREFIX, Puts};
use crate::session::limits::{self, DEAD_PROCESSES_KEY};

type Bytes = Vec<u8>;

#[derive(Default)]
pub struct Store {
    /// What every rank sees after `barriers` barriers. `None` is a key that the launcher lacks.
    values: HashMap<Bytes, Option<Bytes>>,
    barriers: u32,
    size: u64,
    ranks: HashMap<u32, RankView>,
    /// All of the latest barrier, until one rank takes them to share with the others.
    puts_to_share: Option<Bytes>,
    /// Those of the latest barrier. A PMIx server has its own copy of their data by the next.
    fence_keys: Vec<Bytes>,
}

#[derive(Default)]
struct RankView {
    /// What only this rank sees so far: its own puts, and those that groups have brought it.
    values: HashMap<Bytes, Bytes>,
    puts: PutStream,
    received: ReceivedPuts,
}

fn entry_size(key_length: usize, value: &Option<Bytes>) -> u64 {
    (key_length + value.as_ref().map_or(0, Vec::len)) as u64
}

impl Store {
    pub fn put(&mut self, rank: u32, key: Bytes, value: Bytes) -> Result<()> {
        let view = self.ranks.entry(rank).or_default();
        view.puts.append(&key, &value)?;
        view.values.insert(key, value);
        Ok(())
    }

    /// `None` if the launcher must be asked.
    pub fn get(&self, rank: u32, key: &[u8]) -> Option<Option<Bytes>> {
        if let Some(value) = self.ranks.get(&rank).and_then(|view| view.values.get(key)) {
            return Some(Some(value.clone()));
        }
        self.get_for_job(key)
    }

    /// The same without what only one rank sees.
    pub fn get_for_job(&self, key: &[u8]) -> Option<Option<Bytes>> {
        self.values.get(key).cloned()
    }

    pub fn keys(&self, rank: u32) -> Vec<Bytes> {
        let mut keys = Vec::new();
        for (key, value) in &self.values {
            if value.is_some() {
                keys.push(key.clone());
            }
        }
        if let Some(view) = self.ranks.get(&rank) {
            keys.extend(view.values.keys().cloned());
        }
        keys
    }

    /// Keeps the launcher's answer to a rank that had passed `barriers` barriers when it asked.
    pub fn remember(&mut self, barriers: u32, key: Bytes, value: Option<Bytes>) {
        if barriers == self.barriers && key != DEAD_PROCESSES_KEY && !self.values.contains_key(&key) {
            // Without room it is only asked for again.
            _ = self.insert(key, value);
        }
    }

    fn insert(&mut self, key: Bytes, value: Option<Bytes>) -> Result<()> {
        let key_length = key.len();
        let size = entry_size(key_length, &value);
        if self.size + size > limits::STORE_MAX {
            return Err(Error::no_memory("the job's keys and values pass the limit of 4 GiB on one node"));
        }
        self.size += size;
        if let Some(old) = self.values.insert(key, value) {
            self.size -= entry_size(key_length, &old);
        }
        Ok(())
    }

    /// The puts that the rank's next barrier of the job carries.
    pub fn begin_barrier(&mut self, rank: u32) -> Bytes {
        self.ranks.entry(rank).or_default().puts.begin_barrier().to_vec()
    }

    /// Every rank has reached barrier `number`. If ranks whose `puts` are not here
    /// `may_have_put`, no older value can be trusted.
    pub fn complete_barrier(&mut self, number: u32, puts: &[&[u8]], may_have_put: bool) -> Result<()> {
        (self.barriers, self.puts_to_share) = (number, None);
        for key in std::mem::take(&mut self.fence_keys) {
            if let Some(value) = self.values.remove(&key) {
                self.size -= entry_size(key.len(), &value);
            }
        }
        if may_have_put {
            self.values.clear();
            self.size = 0;
        }
        for object in puts {
            for put in record::read(object) {
                let (key, value) = put?;
                self.insert(key.to_vec(), Some(value.to_vec()))?;
                if key.starts_with(FENCE_KEY_PREFIX.as_bytes()) {
                    self.fence_keys.push(key.to_vec());
                }
            }
        }
        Ok(())
    }

    /// The whole job's `puts` for the barrier that has just been completed.
    pub fn offer(&mut self, puts: &[&[u8]], size_limit: u32, agent: AgentId) -> Puts {
        if puts.iter().map(|object| object.len()).sum::<usize>() <= size_limit as usize {
            return Puts::Here(puts.concat());
        }
        self.puts_to_share.get_or_insert_with(|| puts.concat());
        Puts::ToShare { name: format!("puts-{agent:x}-{}", self.barriers) }
    }

    pub fn take_puts_to_share(&mut self) -> Puts {
        self.puts_to_share.take().map_or(Puts::ByKey, Puts::Here)
    }

    /// The rank has come through a barrier that carried `length` bytes of its puts.
    pub fn pass_barrier(&mut self, rank: u32, length: usize) {
        let view = self.ranks.entry(rank).or_default();
        view.puts.end_barrier(length);
        view.received = ReceivedPuts::default();
        view.values.clear();
        // Its other threads have made these meanwhile.
        for (key, value) in record::read(view.puts.uncarried()).flatten() {
            view.values.insert(key.to_vec(), value.to_vec());
        }
    }

    pub fn object_for_group(&mut self, rank: u32, group: GroupId) -> Result<Bytes> {
        self.ranks.entry(rank).or_default().puts.object_for_group(group)
    }

    /// The rank has come through a barrier of `group`, whose `members` gave these `objects`.
    pub fn pass_group(
        &mut self,
        rank: u32,
        group: GroupId,
        members: &[u32],
        objects: &[Bytes],
    ) -> Result<()> {
        let view = self.ranks.entry(rank).or_default();
        for (&member, object) in members.iter().zip(objects) {
            if member == rank {
                view.puts.note_sent(group, object);
                continue;
            }
            for put in record::read(view.received.news(member, object)?) {
                let (key, value) = put?;
                view.values.insert(key.to_vec(), value.to_vec());
            }
        }
        Ok(())
    }
}
