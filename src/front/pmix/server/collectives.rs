//! Turns what clients want from other nodes into requests to wrappers, and their answers into replies.

use std::collections::{BTreeMap, HashMap};
use std::ffi::c_int;

use super::job::Job;
use super::other_jobs::{self, OtherJobs};
use super::wrappers::Wrappers;
use crate::front::pmix::channel::Message;
use crate::front::pmix::spawn;
use crate::model::text::{short_hash, stable_hash};
use crate::sys::pmix::replies::{DataReply, InfoReply, LookupReply, SpawnReply, StatusReply};
use crate::sys::pmix::types::{self, Proc};
use crate::sys::pmix::{InfoList, Peer, Published, Server, Upcall};

#[derive(Default)]
pub struct Collectives {
    pending: HashMap<u32, Pending>,
    last_id: u32,
    /// How many collectives each set of ranks has had. All of its nodes count alike.
    counts: HashMap<String, u32>,
    /// For each local rank, a hash of its data as other nodes know it, and whether they have to get it.
    shared: HashMap<u32, (u128, bool)>,
    other_jobs: OtherJobs,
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
    /// With the key that is looked up, and the kind of its value.
    Exchange(LookupReply, Published),
    Spawn(SpawnReply),
    /// The answer has the data of other jobs, and what follows it has no use for that.
    Jobs(Box<Pending>),
}

/// One collective call among some ranks.
struct Meeting {
    members: Vec<u32>,
    /// The same on all nodes, and never used again.
    name: String,
}

impl Meeting {
    /// The first member on each node, by node.
    fn leaders(&self, job: &Job) -> BTreeMap<u32, u32> {
        let mut leaders = BTreeMap::new();
        for &rank in &self.members {
            leaders.entry(job.node_of(rank)).or_insert(rank);
        }
        leaders
    }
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
            Upcall::FenceOfJobs { peers, reply } => {
                self.ask_to_meet_jobs(job, server, wrappers, peers, Pending::Data(reply, Vec::new()));
            }
            Upcall::Connect { peers, reply } => {
                self.ask_to_meet_jobs(job, server, wrappers, peers, Pending::Status(reply))
            }
            Upcall::Spawn { rank, applications, reply } => {
                self.ask(job, wrappers, rank, spawn::request(&applications), Pending::Spawn(reply));
            }
            Upcall::Get { peer, reply } if peer.namespace != job.namespace => {
                match self.other_jobs.data_of(&peer) {
                    Some(data) => reply.send(types::SUCCESS, data.to_vec()),
                    None => reply.send(types::ERR_NOT_FOUND, Vec::new()),
                }
            }
            Upcall::Get { peer, reply } => match wrappers.present().first() {
                Some(&asked) if peer.rank < job.size() => {
                    let request = Message::new("get").with_number("rank", peer.rank);
                    self.ask(job, wrappers, asked, request, Pending::Data(reply, Vec::new()));
                }
                _ => reply.send(types::ERR_NOT_FOUND, Vec::new()),
            },
            Upcall::Publish { rank, entries, is_for_one_reader, reply } => {
                if is_for_one_reader && entries.len() == 1 && self.other_jobs.keep_half(&entries[0]) {
                    return reply.send(types::SUCCESS);
                }
                let mut request = Message::new("publish");
                for entry in entries {
                    if !entry.is_text {
                        return reply.send(types::ERR_NOT_SUPPORTED);
                    }
                    request = request.with("key", entry.key).with("text", entry.value);
                }
                self.ask(job, wrappers, rank, request, Pending::Status(reply));
            }
            Upcall::Lookup { rank, keys, reply } => {
                if let [key] = &keys[..]
                    && let Some((request, is_text)) = self.other_jobs.exchange_request(key)
                {
                    let wanted = Published { key: key.clone(), value: Vec::new(), is_text };
                    return self.ask(job, wrappers, rank, request, Pending::Exchange(reply, wanted));
                }
                self.ask(job, wrappers, rank, with_keys("lookup", &keys), Pending::Lookup(reply));
            }
            Upcall::Unpublish { rank, keys, reply } => {
                self.ask(job, wrappers, rank, with_keys("unpublish", &keys), Pending::Status(reply));
            }
            Upcall::Connected { .. } | Upcall::Finalized { .. } | Upcall::Abort { .. } => {}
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
        let mut leaders = meeting.leaders(job);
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

    fn ask_to_meet_jobs(
        &mut self,
        job: &Job,
        server: &Server,
        wrappers: &Wrappers,
        peers: Vec<Peer>,
        pending: Pending,
    ) {
        let mut own_ranks = Vec::new();
        for peer in &peers {
            if peer.namespace == job.namespace {
                own_ranks.push(peer.rank);
            }
        }
        let Some(meeting) = self.next_meeting(job, &own_ranks, b"\0jobs") else {
            return pending.finish(job, types::ERR_BAD_PARAM, &[]);
        };
        let leaders: Vec<u32> = meeting.leaders(job).into_values().collect();
        let mut local_ranks = meeting.members;
        local_ranks.retain(|&rank| job.node_of(rank) == job.own_node);
        let request =
            other_jobs::meeting_request(job, server, peers, &local_ranks).with_numbers("leaders", &leaders);
        self.ask(job, wrappers, local_ranks[0], request, Pending::Jobs(Box::new(pending)));
    }

    fn ask(&mut self, job: &Job, wrappers: &Wrappers, rank: u32, request: Message, pending: Pending) {
        self.last_id += 1;
        if wrappers.send(rank, &request.with_number("id", self.last_id)) {
            self.pending.insert(self.last_id, pending);
        } else {
            pending.finish(job, types::ERR_UNREACH, &[]);
        }
    }

    pub fn complete(&mut self, job: &Job, server: &Server, answer: &Message) {
        let Some(pending) = self.pending.remove(&answer.number("id")) else { return };
        let mut status = answer.number("status") as c_int;
        if matches!(pending, Pending::Jobs(_)) && !self.other_jobs.learn(job, server, answer.bytes("value")) {
            status = types::ERROR;
        }
        pending.finish(job, status, &answer.all("value"));
    }
}

impl Pending {
    fn finish(self, job: &Job, status: c_int, values: &[&[u8]]) {
        match self {
            // Each node's blob names its own ranks, so they need no framing.
            Self::Data(reply, own) => reply.send(status, [own, values.concat()].concat()),
            Self::Status(reply) => reply.send(status),
            Self::Lookup(reply) => {
                let mut found = Vec::new();
                for [key, text] in values.as_chunks().0 {
                    found.push(Published { key: key.to_vec(), value: text.to_vec(), is_text: true });
                }
                reply.send(Proc::new(&job.namespace, types::RANK_WILDCARD), &found);
            }
            Self::Exchange(reply, wanted) => {
                let mut found = Vec::new();
                if let Some(value) = values.first() {
                    found.push(Published { value: value.to_vec(), ..wanted });
                }
                reply.send(Proc::new(&job.namespace, types::RANK_WILDCARD), &found);
            }
            Self::Spawn(reply) => reply.send(status, values.first().copied().unwrap_or_default()),
            Self::Jobs(next) => next.finish(job, status, &[]),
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
