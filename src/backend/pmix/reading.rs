//! Reads other ranks' objects, once for each node where that is possible.

use std::fs::File;
use std::io::{BufReader, Read};

use super::client::Client;
use crate::backend::{Objects, Sink};
use crate::error::{Error, Result};

impl Client {
    /// Has one rank of the node do `work`, which writes its result, and gives every rank that result.
    pub(super) fn shared(
        &self,
        name: &str,
        work: impl FnOnce(&mut dyn FnMut(&[u8])) -> Result<()>,
    ) -> Result<Option<BufReader<File>>> {
        Ok(self.node_dir.as_ref().map(|node_dir| node_dir.once(name, work)).transpose()?.flatten())
    }
}

impl Objects for Client {
    fn read(&self, barrier: u32, rank: u32) -> Result<Vec<u8>> {
        self.object_of(barrier, rank)
    }

    /// With PMIx 5 every get is a round trip to the node's server, so one rank reads for all.
    fn read_all(&self, barrier: u32, sink: Sink<'_>) -> Result<()> {
        let mut ranks = 0..self.job.size;
        let file = self.shared(&format!("objects-{barrier}"), |write| {
            ranks.clone().try_for_each(|rank| {
                let object = self.object_of(barrier, rank)?;
                write(&(object.len() as u32).to_le_bytes());
                write(&object);
                Ok(())
            })
        })?;
        let Some(mut file) = file else {
            return ranks.try_for_each(|rank| sink(rank, &self.object_of(barrier, rank)?));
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
