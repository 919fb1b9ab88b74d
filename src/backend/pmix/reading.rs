//! Reads other ranks' objects, once for each node where that is possible.

use std::fs::File;
use std::io::{BufReader, Read};

use super::barrier::{FULL_BARRIERS, LEADER_KEY, object_key, roll_key};
use super::client::Client;
use crate::backend::{Objects, Sink};
use crate::model::error::{Error, Result};
use crate::model::record;

impl Client {
    /// Has one rank of the node do `work`, which writes its result, and gives every rank that result.
    pub(super) fn shared(
        &self,
        name: &str,
        work: impl FnOnce(&mut dyn FnMut(&[u8])) -> Result<()>,
    ) -> Result<Option<BufReader<File>>> {
        Ok(self.node_dir.as_ref().map(|node_dir| node_dir.once(name, work)).transpose()?.flatten())
    }

    /// The rank whose roll stands for `rank` in `barrier`, if one does.
    fn leader_of(&self, barrier: u32, rank: u32) -> Result<Option<u32>> {
        if barrier <= FULL_BARRIERS {
            return Ok(None);
        }
        let mut leaders = self.leaders.lock();
        if !leaders.contains_key(&rank) {
            leaders.try_reserve(1)?;
            leaders.insert(rank, self.get(rank, LEADER_KEY)?.first_chunk().copied().map(u32::from_le_bytes));
        }
        Ok(leaders[&rank])
    }

    /// Gives `sink` the objects in `leader`'s roll, or `only` that of one rank.
    fn read_roll(&self, barrier: u32, leader: u32, only: Option<u32>, sink: Sink<'_>) -> Result<()> {
        record::read(&self.get(leader, &roll_key(barrier))?).try_for_each(|record| {
            let (rank, object) = record?;
            match rank.first_chunk().copied().map(u32::from_le_bytes) {
                None => Err(Error::failed("exchanged data is damaged: a roll names no rank")),
                Some(rank) if only.is_some_and(|only| only != rank) => Ok(()),
                Some(rank) if object.is_empty() => sink(rank, &self.get(rank, &object_key(barrier))?),
                Some(rank) => sink(rank, object),
            }
        })
    }

    fn read_all_alone(&self, barrier: u32, sink: Sink<'_>) -> Result<()> {
        let key = object_key(barrier);
        (0..self.job.size).try_for_each(|rank| match self.leader_of(barrier, rank)? {
            None => sink(rank, &self.get(rank, &key)?),
            Some(leader) if leader == rank => self.read_roll(barrier, leader, None, sink),
            // Shows the neighbours who wait for this that it is getting on.
            Some(_) => sink(rank, &[]),
        })
    }
}

impl Objects for Client {
    fn read(&self, barrier: u32, rank: u32) -> Result<Vec<u8>> {
        let Some(leader) = self.leader_of(barrier, rank)? else {
            return self.get(rank, &object_key(barrier));
        };
        let mut found = Vec::new();
        self.read_roll(barrier, leader, Some(rank), &mut |_, object| {
            found.try_reserve(object.len())?;
            found.extend(object);
            Ok(())
        })?;
        Ok(found)
    }

    /// With PMIx 5 every get is a round trip to the node's server, so one rank reads for all.
    fn read_all(&self, barrier: u32, sink: Sink<'_>) -> Result<()> {
        const END: u32 = u32::MAX;
        let file = self.shared(&format!("objects-{barrier}"), |write| {
            self.read_all_alone(barrier, &mut |rank, object| {
                write(&rank.to_le_bytes());
                write(&(object.len() as u32).to_le_bytes());
                write(object);
                Ok(())
            })?;
            write(&END.to_le_bytes());
            Ok(())
        })?;
        let Some(mut file) = file else { return self.read_all_alone(barrier, sink) };
        let unreadable =
            |error| Error::failed(format!("cannot read the data that this node's ranks share: {error}"));
        let number = |file: &mut BufReader<File>| {
            let mut bytes = [0; 4];
            file.read_exact(&mut bytes).map(|()| u32::from_le_bytes(bytes)).map_err(unreadable)
        };
        let mut object = Vec::new();
        while let Some(rank) = Some(number(&mut file)?).filter(|&rank| rank != END) {
            let length = number(&mut file)? as usize;
            object.clear();
            object.try_reserve(length)?;
            object.resize(length, 0);
            file.read_exact(&mut object).map_err(unreadable)?;
            sink(rank, &object)?;
        }
        Ok(())
    }

    /// A node's single reads stay under a quarter of what reading all costs it.
    fn single_reads_worthwhile(&self) -> usize {
        let neighbours = self.neighbours.as_ref().map_or(1, Vec::len);
        if neighbours == 1 { usize::MAX } else { (self.job.size as usize / (4 * neighbours)).max(1) }
    }
}
