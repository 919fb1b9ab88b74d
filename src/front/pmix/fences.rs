//! Fences and new groups.

use std::collections::{BTreeSet, HashMap};

use super::hosting::{Context, status_of};
use crate::model::error::Result;
use crate::model::group::GroupId;
use crate::model::ranks::RankSet;
use crate::model::record;
use crate::model::text::{short_hash, stable_hash};
use crate::protocol::agent::{FENCE_KEY_PREFIX, FromClient, Function, Puts, Request, Response, has_ended};
use crate::session::missing_contribution;
use crate::sys::pmix::InfoList;
use crate::sys::pmix::replies::{DataReply, InfoReply};
use crate::sys::pmix::types::{self, Proc};

pub struct Fences {
    context: &'static Context,
    /// How many collectives each set of ranks has had. All of its nodes count alike.
    counts: HashMap<GroupId, u32>,
    /// Those that have finalized since the last fence.
    finalized: BTreeSet<u32>,
}

/// One collective call among some ranks.
pub struct Collective {
    pub members: Vec<u32>,
    /// The first member on each node, in order.
    pub leaders: Vec<u32>,
    pub own_leader: u32,
    /// The same on all nodes, and never used again.
    name: String,
}

/// A collective that this node has entered.
enum Entered {
    /// Each rank, with its call.
    Job(Vec<(u32, u64)>),
    Leaders,
}

impl Fences {
    pub fn new(context: &'static Context) -> Self {
        Self { context, counts: HashMap::new(), finalized: BTreeSet::new() }
    }

    pub fn note_finalize(&mut self, rank: u32) {
        self.finalized.insert(rank);
    }

    /// `None` if `ranks` are not the job's, or none of them is on this node.
    pub fn next_collective(&mut self, ranks: &[u32], tag: &[u8]) -> Option<Collective> {
        let job = &self.context.job;
        let members = job.members(ranks)?;
        let leaders = job.leaders(&members);
        let own_leader = *leaders.iter().find(|&&rank| job.is_local(rank))?;
        let id = GroupId::new(&members, tag);
        let count = self.counts.entry(id).or_default();
        *count += 1;
        let name = format!("{}.{}-{count}", self.context.generation, short_hash(&id.to_bytes()));
        Some(Collective { members, leaders, own_leader, name })
    }

    /// `data` is this node's, if the fence collects.
    pub fn fence(&mut self, ranks: &[u32], data: Option<Vec<u8>>, is_whole: bool, reply: DataReply) {
        let context = self.context;
        let Some(fence) = self.next_collective(ranks, b"") else {
            return reply.send(types::ERR_BAD_PARAM, Vec::new());
        };
        let finalized = std::mem::take(&mut self.finalized);
        // In a job that keeps going, the agent tells a death from a rank that has merely left.
        if !is_whole && !context.job.keeps_going {
            _ = context.agent.send(&FromClient::Deserted { reason: desertion(&fence, &finalized) });
            return;
        }
        let is_jobs = fence.members.len() == context.job.size() as usize;
        let style: &[u8] = if data.is_some() { b"collect" } else { b"none" };
        let function = Function::traced("PMIx_Fence", &[("data", style.into())]);
        let entered = fence.enter(context, &function, data.as_ref());
        context.in_background(move || {
            match entered.and_then(|entered| fence.finish(context, entered, function, data)) {
                // Open MPI would go on without the data, or print a page that does not name the cause.
                Err(_) if is_jobs => context.end_job(1, "a barrier failed".to_owned()),
                all => reply.send(status_of(&all), all.unwrap_or_default()),
            }
        });
    }

    /// `data` is what this node's members have brought, as packed infos.
    pub fn construct_group(&mut self, name: Vec<u8>, ranks: Vec<u32>, data: Vec<u8>, reply: InfoReply) {
        let context = self.context;
        let Some(group) = self.next_collective(&ranks, &name) else {
            return reply.send(types::ERR_BAD_PARAM, InfoList::default());
        };
        let function = Function::traced("PMIx_Group_construct", &[("group", name[..].into())]);
        let entered = group.enter(context, &function, Some(&data));
        context.in_background(move || {
            let mut results = InfoList::default();
            let met = entered
                .and_then(|entered| group.finish(context, entered, function, Some(data)))
                .and_then(|all| Ok(context.server.unpack_group_data(&all, &mut results)?));
            // Open MPI keeps the small numbers for itself.
            results.size("pmix.grp.ctxid", (stable_hash(group.name.as_bytes()) as usize >> 2) | 1 << 40);
            results.procs(
                "pmix.grp.mbrs",
                ranks.iter().map(|&rank| Proc::new(&context.job.namespace, rank)).collect(),
            );
            reply.send(status_of(&met), results);
        });
    }
}

/// libpmix drops a rank that hangs up from the fence that its neighbours are in, and lets them through.
fn desertion(fence: &Collective, finalized: &BTreeSet<u32>) -> String {
    let deserters: RankSet = fence.members.iter().copied().filter(|rank| finalized.contains(rank)).collect();
    let who = if deserters.is_empty() { "a rank of this node".to_owned() } else { deserters.named() };
    format!("{who} left without entering PMIx_Fence, in which other ranks wait")
}

impl Collective {
    /// Every rank enters a barrier of the whole job, here and now, so that such barriers keep their order.
    fn enter(&self, context: &Context, function: &Function, data: Option<&Vec<u8>>) -> Result<Entered> {
        if self.members.len() < context.job.size() as usize {
            return Ok(Entered::Leaders);
        }
        let mut batch = context.agent.batch();
        let shares_data = data.is_some() && self.leaders.len() > 1;
        if let (Some(data), true) = (data, shares_data) {
            let put = Request::Put { key: self.node_key(self.own_leader), value: data.clone() };
            if context.job.keeps_going {
                context.call_as_any_rank(self.own_leader, &Function::untraced(&function.name), &put)?;
            } else {
                batch.tell(self.own_leader, Function::untraced(&function.name), put);
            }
        }
        let mut calls = Vec::new();
        for &rank in context.job.local_ranks() {
            // In a job that keeps going, any of them may be dead.
            let brings_data = shares_data && (rank == self.own_leader || context.job.keeps_going);
            let request =
                if brings_data { Request::Exchange { size_limit: u32::MAX } } else { Request::Barrier };
            calls.push((rank, batch.start(rank, function.clone(), request)));
        }
        batch.send()?;
        Ok(Entered::Job(calls))
    }

    /// Gives each node's `object` to all of them. Returns those joined, in the order of the leaders.
    pub fn gather(
        &self,
        context: &Context,
        function: Function,
        step: &str,
        object: Vec<u8>,
    ) -> Result<Vec<u8>> {
        if self.leaders.len() == 1 {
            return Ok(object);
        }
        let tag = format!("{}{step}", self.name).into_bytes();
        let request = Request::Allgather { members: self.leaders.clone(), tag, object };
        Ok(context.agent.call(self.own_leader, function, request)?.values()?.concat())
    }

    /// Returns the data of all nodes. Each node's names its own ranks, so they need no framing.
    fn finish(
        &self,
        context: &Context,
        entered: Entered,
        function: Function,
        data: Option<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let Entered::Job(calls) = entered else {
            return self.gather(context, function, "", data.unwrap_or_default());
        };
        let mut puts = None;
        for (rank, call) in calls {
            match context.agent.finish(call) {
                Ok(Response::Puts(Puts::Here(records))) => puts = Some(records),
                Err(error) if context.job.keeps_going && error == has_ended(rank) => {}
                outcome => _ = outcome?,
            }
        }
        let Some(mut all) = data else { return Ok(Vec::new()) };
        let brought: HashMap<&[u8], &[u8]> =
            record::read(puts.as_deref().unwrap_or_default()).collect::<Result<_>>()?;
        for &leader in self.leaders.iter().filter(|&&leader| leader != self.own_leader) {
            let key = self.node_key(leader);
            let theirs = if puts.is_some() {
                brought.get(&key[..]).map(|theirs| theirs.to_vec())
            } else {
                let get = Request::Get { key, owner: Some(leader) };
                context
                    .call_as_any_rank(self.own_leader, &Function::untraced(&function.name), &get)?
                    .value()?
            };
            match theirs {
                Some(theirs) => all.extend(theirs),
                None if context.job.keeps_going => {}
                None => return Err(missing_contribution(leader)),
            }
        }
        Ok(all)
    }

    fn node_key(&self, leader: u32) -> Vec<u8> {
        format!("{FENCE_KEY_PREFIX}{}.{leader}", self.name).into_bytes()
    }
}
