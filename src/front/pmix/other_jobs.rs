//! What a server knows of the jobs that its own has spawned, or connected to.
//!
//! Their ranks count as being on other nodes wherever they run, since each job has its own servers.

use std::collections::{HashMap, HashSet};
use std::ffi::c_int;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::fences::{Collective, Fences};
use super::hosting::{Context, status_of};
use crate::model::error::{Error, Result};
use crate::model::text::short_hash;
use crate::protocol::agent::{self, Function, Request, Response};
use crate::sys::pmix::replies::{DataReply, LookupReply};
use crate::sys::pmix::{InfoList, Peer, Published, types};

#[derive(Default)]
pub struct OtherJobs {
    /// What each rank had committed when we last met it.
    data: Mutex<HashMap<Peer, Vec<u8>>>,
    registered: Mutex<HashSet<Vec<u8>>>,
    /// This node's halves of exchanges, by the key of the other half.
    halves: Mutex<HashMap<Vec<u8>, Published>>,
}

/// What jobs that meet tell each other of each member.
#[derive(Serialize, Deserialize)]
struct Member {
    namespace: Vec<u8>,
    rank: u32,
    job_size: u32,
    data: Vec<u8>,
}

pub struct Half {
    own: Published,
    other_key: Vec<u8>,
}

impl OtherJobs {
    pub fn get(&self, peer: &Peer, reply: DataReply) {
        match self.data.lock().get(peer) {
            Some(data) => reply.send(types::SUCCESS, data.clone()),
            None => reply.send(types::ERR_NOT_FOUND, Vec::new()),
        }
    }

    /// A barrier of `peers`, which are of several jobs. It brings the data of them all.
    pub fn meet(
        &'static self,
        context: &'static Context,
        fences: &mut Fences,
        mut peers: Vec<Peer>,
        reply: impl FnOnce(c_int) + Send + 'static,
    ) {
        peers.sort_unstable();
        let own_peers = peers.iter().filter(|peer| peer.namespace == context.job.namespace);
        let own_ranks: Vec<u32> = own_peers.map(|peer| peer.rank).collect();
        let Some(own_part) = fences.next_collective(&own_ranks, b"\0jobs") else {
            return reply(types::ERR_BAD_PARAM);
        };
        context.in_background(move || {
            let members = exchange_members(context, &own_part, &peers);
            reply(status_of(&members.and_then(|members| self.learn(context, &members))));
        });
    }

    fn learn(&self, context: &Context, mut members: &[u8]) -> Result<()> {
        let damaged = |_| Error::failed("another job's data is damaged");
        while let Some(Member { namespace, rank, job_size, data }) =
            agent::take(&mut members).map_err(damaged)?
        {
            if namespace == context.job.namespace || namespace.len() > 255 {
                continue;
            }
            // Held until libpmix knows the job, so that no other meeting with it ends before.
            let mut registered = self.registered.lock();
            if registered.insert(namespace.clone()) {
                let mut facts = InfoList::default();
                facts.uint32("pmix.job.size", job_size);
                context.server.register_other_job(&namespace, &facts)?;
            }
            self.data.lock().insert(Peer { namespace, rank }, data);
        }
        Ok(())
    }

    /// The roots of two groups of Open MPI exchange values by each publishing one for a single reader, and
    /// waiting for the other's. Few launchers have such names, and a rank may not remove another's. So the first
    /// half is kept here, and the two meet when the second comes. Returns false for any other name.
    pub fn keep_half(&self, published: &Published) -> bool {
        let Some(other_key) = other_sides_key(&published.key) else { return false };
        self.halves.lock().insert(other_key, published.clone());
        true
    }

    /// `None` unless a lookup of `keys` is the second half of an exchange.
    pub fn take_half(&self, keys: &[Vec<u8>]) -> Option<Half> {
        let [key] = keys else { return None };
        Some(Half { own: self.halves.lock().remove(key)?, other_key: key.clone() })
    }
}

impl Half {
    pub fn exchange(self, context: &Context, rank: u32, reply: LookupReply) {
        let Self { own, other_key } = self;
        let place = u32::from(other_key < own.key);
        let name = short_hash((&other_key).min(&own.key));
        let request = Request::MeetJobs { name, place, count: 2, object: own.value };
        let mut found = Vec::new();
        if let Ok(Response::Values(mut values)) =
            context.agent.call(rank, Function::traced("PMIx_Lookup", &[]), request)
        {
            found.push(Published {
                key: other_key,
                value: values.remove(1 - place as usize),
                is_text: own.is_text,
            });
        }
        reply.send(context.server.proc(types::RANK_WILDCARD), &found);
    }
}

/// Those keys are `PORT:accept` and `PORT:STEP:send:NUMBER`, and their opposites. A port is `RANK:NUMBER`.
fn other_sides_key(key: &[u8]) -> Option<Vec<u8>> {
    let mut words: Vec<&str> = std::str::from_utf8(key).ok()?.split(':').collect();
    if !words[0].contains('.') || words.get(1)?.parse::<u32>().is_err() {
        return None;
    }
    let side = match words.len() {
        3 => &mut words[2],
        5 => &mut words[3],
        _ => return None,
    };
    *side = match *side {
        "accept" => "connect",
        "connect" => "accept",
        "send" => "recv",
        "recv" => "send",
        _ => return None,
    };
    Some(words.join(":").into_bytes())
}

/// Returns the [`Member`]s of all jobs. The leaders of each job's nodes meet, then the first of each job, and
/// then the former again.
fn exchange_members(context: &Context, own_part: &Collective, peers: &[Peer]) -> Result<Vec<u8>> {
    let job = &context.job;
    let mut local_ranks = own_part.members.clone();
    local_ranks.retain(|&rank| job.is_local(rank));
    let mut local_members = Vec::new();
    for (rank, data) in context.server.committed_data(&local_ranks) {
        local_members.extend(agent::encode(&Member {
            namespace: job.namespace.clone(),
            rank,
            job_size: job.size(),
            data,
        }));
    }

    let mut identity = Vec::new();
    for peer in peers {
        identity.extend([&peer.rank.to_le_bytes()[..], &peer.namespace, b"\0"].concat());
    }
    let name = short_hash(&identity);
    let mut namespaces: Vec<&[u8]> = peers.iter().map(|peer| &peer.namespace[..]).collect();
    namespaces.dedup();
    let job_place = namespaces.partition_point(|&name| name < &job.namespace[..]);
    let (place, count) = (job_place as u32, namespaces.len() as u32);
    let function = Function::traced("PMIx_Connect", &[("jobs", count.into())]);

    let object = own_part.gather(context, function.clone(), ".in", local_members)?;
    let mut all_members = Vec::new();
    if own_part.own_leader == own_part.leaders[0] {
        let request = Request::MeetJobs { name, place, count, object };
        all_members = context.agent.call(own_part.own_leader, function.clone(), request)?.values()?.concat();
    }
    own_part.gather(context, function, ".out", all_members)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_open_mpis_keys_have_another_side() {
        assert_eq!(other_sides_key(b"7.0:12:accept").unwrap(), b"7.0:12:connect");
        assert_eq!(other_sides_key(b"7.0:12:nextcid:recv:3").unwrap(), b"7.0:12:nextcid:send:3");
        for key in ["", "accept", "svc:send", "a:b:accept", "7.0:12:accepted", "7.0:12:send:3"] {
            assert_eq!(other_sides_key(key.as_bytes()), None, "{key}");
        }
    }
}
