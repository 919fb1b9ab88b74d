//! Reads other ranks' objects, once for each node where that is possible.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::barrier::{FULL_BARRIERS, LEADER_KEY, batch_key, batch_sender, object_key};
use super::connection::Connection;
use crate::backend::{Objects, Sink};
use crate::model::error::{Error, Result};
use crate::model::record;
use crate::node::exchange::{NodeExchange, Object};
use crate::node::shared_work::Work;
use crate::node::table::{self, Table, TableWriter};

pub struct Reader {
    connection: Arc<Connection>,
    nodes: Mutex<Nodes>,
}

/// What is known of the ranks that have been read after a batched barrier.
#[derive(Default)]
struct Nodes {
    /// The first rank of each one's node, or `None` if it sends no batches.
    leader_of_rank: HashMap<u32, Option<u32>>,
    ranks_of_leader: HashMap<u32, Vec<u32>>,
}

impl Reader {
    pub fn new(connection: Arc<Connection>) -> Self {
        Self { connection, nodes: Mutex::default() }
    }

    /// The rank whose batch stands for `rank` in `barrier`, if one does.
    fn sender_for(&self, barrier: u32, rank: u32) -> Result<Option<u32>> {
        if barrier <= FULL_BARRIERS || self.connection.is_one_node() {
            return Ok(None);
        }
        let mut nodes = self.nodes.lock();
        let Some(leader) = self.leader_of(&mut nodes, rank)? else { return Ok(None) };
        // A leader's own entry brings its node's ranks.
        self.leader_of(&mut nodes, leader)?;
        match nodes.ranks_of_leader.get(&leader) {
            Some(ranks) => Ok(Some(batch_sender(ranks, barrier))),
            None => {
                Err(Error::failed("exchanged data is damaged: a node's first rank does not name its node"))
            }
        }
    }

    fn leader_of(&self, nodes: &mut Nodes, rank: u32) -> Result<Option<u32>> {
        if let Some(&leader) = nodes.leader_of_rank.get(&rank) {
            return Ok(leader);
        }
        let named: Vec<u32> = self.connection.get(rank, LEADER_KEY)?.chunks(4).filter_map(rank_in).collect();
        let leader = named.first().copied();
        nodes.leader_of_rank.try_reserve(1)?;
        nodes.leader_of_rank.insert(rank, leader);
        if leader == Some(rank) {
            nodes.ranks_of_leader.insert(rank, named);
        }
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

    fn batch(&self, barrier: u32, sender: u32) -> Result<Vec<u8>> {
        if self.connection.node.ranks().is_some_and(|ranks| ranks.contains(&sender)) {
            let (number, batch) = &*self.connection.own_batch.lock();
            if *number == barrier {
                return Ok(batch.clone());
            }
        }
        self.connection.get(sender, &batch_key(barrier))
    }

    /// The ranks in `sender`'s batch, each with what the batch holds for it.
    fn read_batch(&self, barrier: u32, sender: u32) -> Result<Vec<(u32, Vec<u8>)>> {
        let mut records = Vec::new();
        for record in record::read(&self.batch(barrier, sender)?) {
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
            match self.sender_for(barrier, rank)? {
                None => sink(rank, &self.connection.get(rank, &key)?)?,
                Some(sender) if sender == rank => {
                    for (member, batched) in self.read_batch(barrier, sender)? {
                        sink(member, &self.unbatch(barrier, member, &batched)?)?;
                    }
                }
                // Shows the neighbours who wait for this that it is getting on.
                Some(_) => sink(rank, &[])?,
            }
        }
        Ok(())
    }

    /// `None` unless the barrier was a local one.
    fn local_objects(&self, barrier: u32) -> Option<(&NodeExchange, Vec<Object>)> {
        let exchange = self.connection.exchange.get()?;
        Some((exchange, exchange.objects_of(barrier)?))
    }

    fn read_local(&self, exchange: &NodeExchange, barrier: u32, object: &Object) -> Result<Vec<u8>> {
        match exchange.read(object).map_err(|error| self.connection.node.failure(&error))? {
            Some(bytes) => Ok(bytes),
            None => self.connection.get(object.rank, &object_key(barrier)),
        }
    }
}

impl Objects for Reader {
    fn read(&self, barrier: u32, rank: u32) -> Result<Vec<u8>> {
        if let Some((exchange, objects)) = self.local_objects(barrier) {
            return match objects.iter().find(|object| object.rank == rank) {
                Some(object) => self.read_local(exchange, barrier, object),
                None => Ok(Vec::new()),
            };
        }
        let Some(sender) = self.sender_for(barrier, rank)? else {
            return self.connection.get(rank, &object_key(barrier));
        };
        for (member, batched) in self.read_batch(barrier, sender)? {
            if member == rank {
                return self.unbatch(barrier, rank, &batched);
            }
        }
        Ok(Vec::new())
    }

    fn read_all(&self, barrier: u32, sink: Sink<'_>) -> Result<()> {
        let Some((exchange, objects)) = self.local_objects(barrier) else {
            return self.read_all_from_server(barrier, sink);
        };
        for object in objects {
            sink(object.rank, &self.read_local(exchange, barrier, &object)?)?;
        }
        Ok(())
    }

    /// Also for little data, unless it is local: with PMIx 5 every get is a round trip to the node's server.
    fn table(&self, barrier: u32) -> Result<Option<Table>> {
        if let Some((_, objects)) = self.local_objects(barrier)
            && objects.iter().filter_map(Object::length).sum::<usize>() < table::WORTH_KEEPING
        {
            return Ok(None);
        }
        // The table that is there may be of a neighbour's other program.
        if self.connection.is_folder_unshared.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let file = match self.connection.node.share_work(&format!("table-{barrier}")) {
            Work::Done(file) => Some(file.into_inner()),
            Work::Mine(draft) => {
                let mut writer = TableWriter::new(draft);
                self.read_all(barrier, &mut |rank, object| writer.add(rank, object))?;
                writer.finish()?
            }
            Work::Unshared => None,
        };
        Ok(file.and_then(|file| Table::open(&file)))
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
