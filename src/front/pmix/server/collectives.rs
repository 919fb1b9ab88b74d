//! Turns what clients want from other nodes into requests to wrappers, and their answers into replies.

use std::collections::{BTreeMap, HashMap};
use std::ffi::c_int;

use super::job::Job;
use super::wrappers::Wrappers;
use crate::front::pmix::channel::Message;
use crate::model::text::{short_hash, stable_hash};
use crate::sys::pmix::replies::{DataReply, InfoReply, LookupReply, StatusReply};
use crate::sys::pmix::types::{self, Proc};
use crate::sys::pmix::{InfoList, Server, Upcall};

#[derive(Default)]
pub struct Collectives {
    pending: HashMap<u32, Pending>,
    last_id: u32,
    /// How many collectives each set of ranks has had. All of its nodes count alike.
    counts: HashMap<String, u32>,
    /// For each local rank, a hash of its data as other nodes know it, and whether they have to get it.
    shared: HashMap<u32, (u128, bool)>,
}

enum Pending {
    /// With this node's data, to which the answer's is added.
    Data(DataReply, Vec<u8>),
    Group {
        reply: InfoReply,
        members: Vec<u32>,
        context: usize,
    },
    Status(StatusReply),
    Lookup(LookupReply),
}

/// One collective call among some ranks.
struct Meeting {
    members: Vec<u32>,
    /// The same on all nodes, and never used again.
    name: String,
}

impl Collectives {
    pub fn begin(&mut self, job: &Job, server: &Server, wrappers: &Wrappers, upcall: Upcall) {
        match upcall {
            Upcall::Fence { ranks, data, reply } => {
                let Some(meeting) = self.next_meeting(job, &ranks, b"") else {
                    return reply.send(types::ERR_BAD_PARAM, Vec::new());
                };
                self.offer_rank_data(job, server, wrappers, &meeting, data.is_some());
                let pending = Pending::Data(reply, data.clone().unwrap_or_default());
                self.meet(job, wrappers, &meeting, Message::new("fence"), data, pending);
            }
            Upcall::Group { name, ranks, reply } => {
                let Some(meeting) = self.next_meeting(job, &ranks, &name) else {
                    return reply.send(types::ERR_BAD_PARAM, InfoList::default());
                };
                // Open MPI keeps the small numbers for itself.
                let context = (stable_hash(meeting.name.as_bytes()) as usize >> 2) | 1 << 40;
                let request = Message::new("fence").with("group", name);
                self.meet(
                    job,
                    wrappers,
                    &meeting,
                    request,
                    None,
                    Pending::Group { reply, members: ranks, context },
                );
            }
            Upcall::Get { rank, reply } => match wrappers.present().first() {
                Some(&asked) if rank < job.size() => {
                    let request = Message::new("get").with_number("rank", rank);
                    self.ask(job, wrappers, asked, request, Pending::Data(reply, Vec::new()));
                }
                _ => reply.send(types::ERR_NOT_FOUND, Vec::new()),
            },
            Upcall::Publish { rank, texts, reply } => {
                let mut request = Message::new("publish");
                for (key, text) in texts {
                    request = request.with("key", key).with("text", text);
                }
                self.ask(job, wrappers, rank, request, Pending::Status(reply));
            }
            Upcall::Lookup { rank, keys, reply } => {
                self.ask(job, wrappers, rank, with_keys("lookup", &keys), Pending::Lookup(reply));
            }
            Upcall::Unpublish { rank, keys, reply } => {
                self.ask(job, wrappers, rank, with_keys("unpublish", &keys), Pending::Status(reply));
            }
            Upcall::Connected { .. }
            | Upcall::Finalized { .. }
            | Upcall::Abort { .. }
            | Upcall::Spawn { .. } => {}
        }
    }

    /// `None` if `ranks` are not the job's, or none of them is on this node.
    fn next_meeting(&mut self, job: &Job, ranks: &[u32], group: &[u8]) -> Option<Meeting> {
        let mut members = Vec::new();
        for &rank in ranks {
            match rank {
                types::RANK_WILDCARD => members.extend(0..job.size()),
                types::RANK_LOCAL_NODE | types::RANK_LOCAL_PEERS => members.extend(job.local_ranks()),
                _ if rank < job.size() => members.push(rank),
                _ => return None,
            }
        }
        members.sort_unstable();
        members.dedup();
        members.iter().find(|&&rank| job.node_of(rank) == job.own_node)?;
        let identity = short_hash(&[format!("{members:?}").as_bytes(), group].concat());
        let count = self.counts.entry(identity.clone()).or_default();
        *count += 1;
        Some(Meeting { members, name: format!("{identity}-{count}") })
    }

    /// After a fence that does not collect, other nodes fetch a rank's data when they need it. No launcher
    /// lets them ask this node, so the data is put before the barrier.
    fn offer_rank_data(
        &mut self,
        job: &Job,
        server: &Server,
        wrappers: &Wrappers,
        meeting: &Meeting,
        collects: bool,
    ) {
        if meeting.members.len() != job.size() as usize || job.local_ranks().len() == job.size() as usize {
            return;
        }
        for (rank, data) in server.committed_data(job.local_ranks()) {
            let hash = stable_hash(&data);
            let (known_hash, is_offered) = self.shared.entry(rank).or_default();
            if *known_hash == hash {
                continue;
            }
            if !collects {
                wrappers.send(rank, &Message::new("offer").with("data", data));
            } else if *is_offered {
                // The old offer would replace what this fence brings.
                wrappers.send(rank, &Message::new("offer"));
            }
            (*known_hash, *is_offered) = (hash, !collects);
        }
    }

    /// All wrappers pass a barrier of the whole job. Of some ranks, only each node's first one needs to.
    fn meet(
        &mut self,
        job: &Job,
        wrappers: &Wrappers,
        meeting: &Meeting,
        mut request: Message,
        data: Option<Vec<u8>>,
        pending: Pending,
    ) {
        let mut leaders: BTreeMap<u32, u32> = BTreeMap::new();
        for &rank in &meeting.members {
            leaders.entry(job.node_of(rank)).or_insert(rank);
        }
        let Some(leader) = leaders.remove(&job.own_node) else { return };
        let others: Vec<u32> = leaders.into_values().collect();
        request.add("name", &meeting.name);
        if data.is_some() {
            request.add("collect", "");
        }
        if meeting.members.len() == job.size() as usize {
            for &rank in &job.local_ranks()[1..] {
                wrappers.send(rank, &request);
            }
        } else if others.is_empty() {
            return pending.finish(job, types::SUCCESS, &[]);
        } else {
            request = request.with_numbers("members", &[&others[..], &[leader]].concat());
        }
        if let (Some(data), false) = (data, others.is_empty()) {
            request = request.with("data", data).with_numbers("other leaders", &others);
        }
        self.ask(job, wrappers, leader, request, pending);
    }

    fn ask(&mut self, job: &Job, wrappers: &Wrappers, rank: u32, request: Message, pending: Pending) {
        self.last_id += 1;
        if wrappers.send(rank, &request.with_number("id", self.last_id)) {
            self.pending.insert(self.last_id, pending);
        } else {
            pending.finish(job, types::ERR_UNREACH, &[]);
        }
    }

    pub fn complete(&mut self, job: &Job, answer: &Message) {
        if let Some(pending) = self.pending.remove(&answer.number("id")) {
            pending.finish(job, answer.number("status") as c_int, &answer.all("value"));
        }
    }
}

impl Pending {
    fn finish(self, job: &Job, status: c_int, values: &[&[u8]]) {
        match self {
            // Each node's blob names its own ranks, so they need no framing.
            Self::Data(reply, own) => reply.send(status, [own, values.concat()].concat()),
            Self::Status(reply) => reply.send(status),
            Self::Lookup(reply) => {
                let (pairs, _) = values.as_chunks();
                let found: Vec<_> = pairs.iter().map(|[key, text]| (key.to_vec(), text.to_vec())).collect();
                reply.send(Proc::new(&job.namespace, types::RANK_WILDCARD), &found);
            }
            Self::Group { reply, members, context } => {
                let mut results = InfoList::default();
                results.size("pmix.grp.ctxid", context);
                results.procs(
                    "pmix.grp.mbrs",
                    members.iter().map(|&rank| Proc::new(&job.namespace, rank)).collect(),
                );
                reply.send(status, results);
            }
        }
    }
}

fn with_keys(kind: &str, keys: &[Vec<u8>]) -> Message {
    let mut request = Message::new(kind);
    for key in keys {
        request.add("key", key);
    }
    request
}
