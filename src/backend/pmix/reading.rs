//! Reads other ranks' objects, once for each node where that is possible.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::Arc;

use parking_lot::Mutex;

use super::barrier::{FULL_BARRIERS, LEADER_KEY, batch_key, object_key};
use super::connection::Connection;
use crate::backend::{Objects, Sink};
use crate::model::error::{Error, Result};
use crate::model::record;
use crate::node::shared_work::{Draft, Work};

/// The node's file of objects has each rank, its object's length and the object, and then this for a rank.
const END_OF_OBJECTS: u32 = u32::MAX;

pub struct Reader {
    connection: Arc<Connection>,
    /// The leaders of the ranks that have been read after a batched barrier.
    leaders: Mutex<HashMap<u32, Option<u32>>>,
}

impl Reader {
    pub fn new(connection: Arc<Connection>) -> Self {
        Self { connection, leaders: Mutex::default() }
    }

    /// The rank whose batch stands for `rank` in `barrier`, if one does.
    fn leader_of(&self, barrier: u32, rank: u32) -> Result<Option<u32>> {
        if barrier <= FULL_BARRIERS {
            return Ok(None);
        }
        let mut leaders = self.leaders.lock();
        if let Some(&leader) = leaders.get(&rank) {
            return Ok(leader);
        }
        let leader = rank_in(&self.connection.get(rank, LEADER_KEY)?);
        leaders.try_reserve(1)?;
        leaders.insert(rank, leader);
        Ok(leader)
    }

    /// The object of `rank`, whose record in a batch holds `batched`.
    fn unbatch(&self, barrier: u32, rank: u32, batched: &[u8]) -> Result<Vec<u8>> {
        if batched.is_empty() {
            self.connection.get(rank, &object_key(barrier))
        } else {
            Ok(batched.to_vec())
        }
    }

    /// The ranks in `leader`'s batch, each with what the batch holds for it.
    fn read_batch(&self, barrier: u32, leader: u32) -> Result<Vec<(u32, Vec<u8>)>> {
        let mut records = Vec::new();
        for record in record::read(&self.connection.get(leader, &batch_key(barrier))?) {
            let (rank, batched) = record?;
            let rank = rank_in(rank)
                .ok_or_else(|| Error::failed("exchanged data is damaged: a batch names no rank"))?;
            records.push((rank, batched.to_vec()));
        }
        Ok(records)
    }

    fn read_all_from_server(&self, barrier: u32, sink: Sink<'_>) -> Result<()> {
        let key = object_key(barrier);
        for rank in 0..self.connection.job.size {
            match self.leader_of(barrier, rank)? {
                None => sink(rank, &self.connection.get(rank, &key)?)?,
                Some(leader) if leader == rank => {
                    for (member, batched) in self.read_batch(barrier, leader)? {
                        sink(member, &self.unbatch(barrier, member, &batched)?)?;
                    }
                }
                // Shows the neighbours who wait for this that it is getting on.
                Some(_) => sink(rank, &[])?,
            }
        }
        Ok(())
    }

    fn write_for_node(&self, barrier: u32, draft: &mut Draft<'_>) -> Result<()> {
        self.read_all_from_server(barrier, &mut |rank, object| {
            draft.write(&rank.to_le_bytes());
            draft.write(&(object.len() as u32).to_le_bytes());
            draft.write(object);
            Ok(())
        })?;
        draft.write(&END_OF_OBJECTS.to_le_bytes());
        Ok(())
    }
}

impl Objects for Reader {
    fn read(&self, barrier: u32, rank: u32) -> Result<Vec<u8>> {
        let Some(leader) = self.leader_of(barrier, rank)? else {
            return self.connection.get(rank, &object_key(barrier));
        };
        for (member, batched) in self.read_batch(barrier, leader)? {
            if member == rank {
                return self.unbatch(barrier, rank, &batched);
            }
        }
        Ok(Vec::new())
    }

    /// With PMIx 5 every get is a round trip to the node's server, so one rank reads for all.
    fn read_all(&self, barrier: u32, sink: Sink<'_>) -> Result<()> {
        let file = match self.connection.node.share_work(&format!("objects-{barrier}")) {
            Work::Done(file) => Some(file),
            Work::Mine(mut draft) => {
                self.write_for_node(barrier, &mut draft)?;
                draft.finish()
            }
            Work::Unshared => None,
        };
        match file {
            Some(file) => read_nodes_file(file, sink),
            None => self.read_all_from_server(barrier, sink),
        }
    }

    /// A node's single reads stay under a quarter of what reading all costs it.
    fn single_reads_worthwhile(&self) -> usize {
        match self.connection.node.ranks() {
            Some(ranks) if ranks.len() > 1 => (self.connection.job.size as usize / (4 * ranks.len())).max(1),
            _ => usize::MAX,
        }
    }
}

fn rank_in(bytes: &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.first_chunk()?))
}

fn read_nodes_file(mut file: impl Read, sink: Sink<'_>) -> Result<()> {
    let mut object = Vec::new();
    loop {
        let rank = read_number(&mut file)?;
        if rank == END_OF_OBJECTS {
            return Ok(());
        }
        let length = read_number(&mut file)? as usize;
        object.clear();
        object.try_reserve(length)?;
        object.resize(length, 0);
        file.read_exact(&mut object).map_err(unreadable)?;
        sink(rank, &object)?;
    }
}

fn read_number(file: &mut impl Read) -> Result<u32> {
    let mut bytes = [0; 4];
    file.read_exact(&mut bytes).map_err(unreadable)?;
    Ok(u32::from_le_bytes(bytes))
}

fn unreadable(error: io::Error) -> Error {
    Error::failed(format!("cannot read the data that this node's ranks share: {error}"))
}
