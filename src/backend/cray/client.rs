//! A job joined through Cray's library.

use parking_lot::Mutex;

use super::apinfo::Apinfo;
use super::exchange::{self, Puts};
use crate::backend::vendor::pmi2;
use crate::backend::{Backend, Exchange, Sink};
use crate::model::error::Result;
use crate::model::job::{Job, Spawn};
use crate::model::layout::Layout;
use crate::sys::vendor::Collectives;

pub struct Client {
    /// Does all but the exchange.
    pub pmi2: pmi2::Client,
    pub collectives: Collectives,
    pub apinfo: Option<Apinfo>,
    /// `None` where the library has allgather.
    pub puts: Option<Mutex<Puts>>,
}

impl Backend for Client {
    fn job(&self) -> &Job {
        self.pmi2.job()
    }

    fn layout(&self) -> Result<Option<Layout>> {
        match &self.apinfo {
            Some(apinfo) => Ok(Some(apinfo.node_of_rank.iter().copied().collect())),
            None => self.pmi2.layout(),
        }
    }

    fn host_of(&self, rank: u32) -> Option<String> {
        let apinfo = self.apinfo.as_ref()?;
        let node = *apinfo.node_of_rank.get(rank as usize)?;
        apinfo.hosts.get(node as usize).cloned()
    }

    fn exchange(&self) -> Exchange<'_> {
        Exchange::Delivered
    }

    fn barrier(&self, number: u32, object: &[u8], delivered: Sink<'_>) -> Result<()> {
        let job = self.job();
        let pmi = self.pmi2.pmi();
        let Some(puts) = &self.puts else {
            return exchange::by_allgather(&self.collectives, job, object, delivered);
        };
        let mut puts = puts.lock();
        puts.send(&pmi, job, number, object)?;
        // A fence need not be a barrier, but none can end before it has every rank's first part.
        pmi.fence()?;
        self.collectives.barrier()?;
        for rank in 0..job.size {
            delivered(rank, &puts.receive(&pmi, job, number, rank)?)?;
        }
        Ok(())
    }

    fn publish(&self, service: &[u8], port: &[u8]) -> Result<()> {
        self.pmi2.publish(service, port)
    }

    fn unpublish(&self, service: &[u8]) -> Result<()> {
        self.pmi2.unpublish(service)
    }

    fn lookup(&self, service: &[u8]) -> Result<Vec<u8>> {
        self.pmi2.lookup(service)
    }

    fn spawn(&self, spawn: &Spawn) -> Result<()> {
        self.pmi2.spawn(spawn)
    }

    fn abort(&self, code: i32, message: &[u8]) {
        self.pmi2.abort(code, message);
    }

    fn finalize(&self) -> Result<()> {
        self.pmi2.finalize()
    }
}
