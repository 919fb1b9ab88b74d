//! Finds out which ranks each node has.

use super::Assignment;
use crate::model::error::{Error, Result};
use crate::protocol::agent::{self, Caller, Function, Host, Request, WrapperRequest};
use crate::session::missing_contribution;
use crate::sys::process;

pub fn find_hosts(agent: &Caller, assignment: &Assignment) -> Result<Vec<Host>> {
    let call = |request| agent.call(assignment.first_client, Function::untraced("PMIx_Init"), request);
    let hosts = call(Request::Wrapper(WrapperRequest::Hosts))?.hosts()?;
    let own_ranks = &assignment.job.local_ranks;
    if hosts.iter().any(|host| host.ranks == *own_ranks) {
        return Ok(hosts);
    }
    // Flux and Hydra drop a mapping of over 1024 bytes. So the servers tell each other.
    let key = |first_rank: u32| format!("\0pmix.host.{}.{first_rank}", assignment.generation).into_bytes();
    let own = Host { name: Some(process::hostname()), ranks: own_ranks.clone() };
    call(Request::Put { key: key(own_ranks[0]), value: agent::encode(&own) })?;
    let (mut batch, mut barriers) = (agent.batch(), Vec::new());
    for &rank in own_ranks {
        barriers.push(batch.start(rank, Function::untraced("PMIx_Init"), Request::Barrier));
    }
    batch.send()?;
    for barrier in barriers {
        agent.finish(barrier)?;
    }

    let mut hosts = Vec::new();
    let mut is_placed = vec![false; assignment.job.size as usize];
    for rank in 0..assignment.job.size {
        if is_placed[rank as usize] {
            continue;
        }
        // The lowest rank that is left is the first of its node.
        let value = call(Request::Get { key: key(rank), owner: Some(rank) })?.value()?;
        let host =
            agent::take::<Host>(&mut &value.ok_or_else(|| missing_contribution(rank))?[..]).ok().flatten();
        let Some(host) = host.filter(|host| {
            host.ranks.first() == Some(&rank) && host.ranks.iter().all(|&rank| rank < assignment.job.size)
        }) else {
            return Err(Error::failed("exchanged data is damaged: a node names no ranks of the job"));
        };
        for &rank in &host.ranks {
            is_placed[rank as usize] = true;
        }
        hosts.push(host);
    }
    Ok(hosts)
}
