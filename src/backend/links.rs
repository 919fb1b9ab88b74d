//! A job whose launcher has no PMI. The agents carry all that crosses nodes, so a wrapper's session only has to
//! know where the ranks are.

use std::sync::Arc;

use super::provider::{Evidence, Joining, Provider};
use super::{Backend, Exchange, Sink, cannot_spawn, needs_run};
use crate::launcher::{self, Family};
use crate::model::error::Result;
use crate::model::job::{Job, Spawn};
use crate::model::layout::Layout;
use crate::protocol::agent::Host;
use crate::settings::Settings;

pub const NAME: &str = "links";

/// It is in the table so that `PMISHIM_BACKEND` can name it, and so that the library's failure names the cure.
pub struct Links;

impl Provider for Links {
    fn name(&self) -> &'static str {
        NAME
    }

    fn evidence(&self, _: &Settings) -> Evidence {
        let can_link = |claim: &launcher::Claim| {
            matches!(claim.family, Family::ByHand | Family::Slurm | Family::Torchrun)
        };
        Evidence::Missing(if launcher::claims().iter().any(can_link) {
            "only `pmishim run` can link this launcher's ranks. Put it before the program".into()
        } else {
            "neither srun nor torchrun has started this process, and PMISHIM_RANK is not set".into()
        })
    }

    fn connect(&self, _: Joining<'_>) -> Result<Arc<dyn Backend>> {
        Err(needs_run("starting"))
    }
}

/// `hosts` hold every rank once.
pub fn join(job: Job, hosts: &[Host]) -> Arc<dyn Backend> {
    let mut node_of_rank = vec![0; job.size as usize];
    for (node, host) in hosts.iter().enumerate() {
        for &rank in &host.ranks {
            node_of_rank[rank as usize] = node as u32;
        }
    }
    let host_names = hosts.iter().map(|host| host.name.clone()).collect();
    Arc::new(LinkedJob { job, node_of_rank, host_names })
}

struct LinkedJob {
    job: Job,
    node_of_rank: Vec<u32>,
    host_names: Vec<Option<String>>,
}

impl Backend for LinkedJob {
    fn job(&self) -> &Job {
        &self.job
    }

    fn layout(&self) -> Result<Option<Layout>> {
        Ok(Some(self.node_of_rank.iter().copied().collect()))
    }

    fn host_of(&self, rank: u32) -> Option<String> {
        self.host_names[*self.node_of_rank.get(rank as usize)? as usize].clone()
    }

    fn exchange(&self) -> Exchange<'_> {
        Exchange::Delivered
    }

    fn barrier(&self, _: u32, _: &[u8], _: Sink<'_>) -> Result<()> {
        Err(needs_run("a barrier"))
    }

    fn publish(&self, _: &[u8], _: &[u8]) -> Result<()> {
        Err(needs_run("a name service"))
    }

    fn unpublish(&self, _: &[u8]) -> Result<()> {
        Err(needs_run("a name service"))
    }

    fn lookup(&self, _: &[u8]) -> Result<Vec<u8>> {
        Err(needs_run("a name service"))
    }

    fn spawn(&self, _: &Spawn) -> Result<()> {
        Err(cannot_spawn("this launcher has no PMI"))
    }

    /// The agents end the job.
    fn abort(&self, _: i32, _: &[u8]) {}

    fn finalize(&self) -> Result<()> {
        Ok(())
    }
}
