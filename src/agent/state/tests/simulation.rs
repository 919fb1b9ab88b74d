//! A whole job in one process. Messages are encoded and decoded as on a link, but nothing is encrypted.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use super::STALL;
use crate::agent::state::{Action, Agent, CallId, Target};
use crate::agent::tree::{LinkId, Traffic};
use crate::backend::not_published;
use crate::link::message::Message;
use crate::link::{Card, DialFailure, Secret};
use crate::model::error::Result;
use crate::model::record;
use crate::protocol::agent::*;

/// How the launcher lets agents meet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Launcher {
    NameService,
    FirstHost,
    ExchangeOnly,
    NoPmi,
}

#[derive(Default)]
pub struct Node {
    pub agent: Agent,
    /// Those that its PMIx clients have been told of.
    pub deaths: Vec<u32>,
    is_listening: bool,
    /// It neither hears nor wakes, and its sockets stay open.
    pub is_frozen: bool,
    is_gone: bool,
    deadline: Option<Duration>,
    /// The other end of each link.
    peers: HashMap<LinkId, usize>,
    responses: HashMap<CallId, Result<Response>>,
}

enum Event {
    Message(LinkId, Message),
    HungUp(LinkId),
    Placed(u32),
    Dialed(u64, Result<LinkId, DialFailure>),
    Responded(CallId, Result<Response>),
}

#[derive(Clone, Copy)]
pub struct Call(usize, CallId);

pub struct Job {
    launcher: Launcher,
    pub per_node: u32,
    pub nodes: Vec<Node>,
    pub timeout: Option<Duration>,
    /// What a dial of each of these nodes runs into.
    pub obstacles: HashMap<usize, DialFailure>,
    pub mpi_calls: HashMap<u32, MpiCall>,
    /// Whether a script is above each `pmishim run`.
    pub has_scripts: bool,
    pub keeps_going: bool,
    /// If set, events that need not keep their order do not.
    pub seed: Option<u64>,
    /// The wrappers' orders that the simulation does not carry out, each with its rank.
    pub orders: Vec<(u32, Order)>,
    pub surveys: Vec<Survey>,
    pub messages: u64,
    pub launchers_barriers: u32,
    now: Duration,
    events: VecDeque<(usize, Event)>,
    deadlines: BTreeSet<(Duration, usize)>,
    last_link: LinkId,
    published_card: Option<Vec<u8>>,
    launchers_store: HashMap<Vec<u8>, Vec<u8>>,
    in_launchers_barrier: Vec<(usize, CallId, Vec<u8>)>,
}

impl Job {
    /// No wrapper has come yet.
    pub fn new(launcher: Launcher, nodes: usize, per_node: u32) -> Self {
        Self {
            launcher,
            per_node,
            nodes: (0..nodes).map(|_| Node::default()).collect(),
            timeout: None,
            obstacles: HashMap::new(),
            mpi_calls: HashMap::new(),
            has_scripts: false,
            keeps_going: false,
            seed: None,
            orders: Vec::new(),
            surveys: Vec::new(),
            messages: 0,
            launchers_barriers: 0,
            now: Duration::ZERO,
            events: VecDeque::new(),
            deadlines: BTreeSet::new(),
            last_link: 0,
            published_card: None,
            launchers_store: HashMap::new(),
            in_launchers_barrier: Vec::new(),
        }
    }

    /// Every rank has begun PMI and passed one barrier, and the agents have had time to link.
    pub fn started(mut self) -> Self {
        self.arrive(0..self.nodes.len());
        self.init(0..self.size());
        let calls = self.barrier(0..self.size());
        self.sleep(2);
        assert!(calls.iter().all(|&call| self.has_succeeded(call)));
        self.orders.clear();
        self
    }

    pub fn size(&self) -> u32 {
        self.nodes.len() as u32 * self.per_node
    }

    fn node_of(&self, rank: u32) -> usize {
        (rank / self.per_node) as usize
    }

    pub fn arrive(&mut self, nodes: impl IntoIterator<Item = usize>) {
        for node in nodes {
            let first = node as u32 * self.per_node;
            let linking = Linking {
                first_host: matches!(self.launcher, Launcher::FirstHost | Launcher::NoPmi)
                    .then(|| "n0".to_owned()),
                has_name_service: self.launcher == Launcher::NameService,
                node_number: node as u32,
                arrival_limit: (self.launcher == Launcher::NoPmi).then_some(Duration::from_secs(600)),
                ..Linking::default()
            };
            let local_ranks: Vec<u32> = (first..first + self.per_node).collect();
            let (size, local_size) = (self.size(), self.per_node);
            let job = JobInfo {
                size,
                local_size,
                local_ranks,
                is_sure_of_absence: true,
                keeps_going: self.keeps_going,
                ender: if linking.replaces_launcher() { Ender::Agents } else { Ender::Launcher },
                linking,
                ..JobInfo::default()
            };
            let (stall, timeout) = (Some(Duration::from_secs(STALL)), self.timeout);
            self.last_link += 1;
            let (id, may_run_again) = (self.last_link, self.has_scripts);
            self.with_agent(node, |agent| {
                (agent.host, agent.id) = (format!("n{node}"), id);
                for &number in &job.local_ranks {
                    let rank = RankInfo {
                        number,
                        has_joined: true,
                        is_first: number == 0,
                        may_run_again,
                        stall,
                        timeout,
                        ..RankInfo::default()
                    };
                    agent.arrive(Arrival { job: job.clone(), rank });
                }
            });
        }
    }

    pub fn init(&mut self, ranks: impl IntoIterator<Item = u32>) {
        for rank in ranks {
            if self.launcher == Launcher::NoPmi {
                self.with_agent(self.node_of(rank), |agent| agent.await_placement(rank));
            } else {
                self.call(rank, Request::Init);
            }
        }
        if self.launcher == Launcher::NoPmi {
            self.sleep(1);
        }
    }

    pub fn call(&mut self, rank: u32, request: Request) -> Call {
        let node = self.node_of(rank);
        Call(node, self.with_agent(node, |agent| agent.request(rank, "F", request)))
    }

    pub fn barrier(&mut self, ranks: impl IntoIterator<Item = u32>) -> Vec<Call> {
        ranks.into_iter().map(|rank| self.call(rank, Request::Barrier)).collect()
    }

    pub fn response(&self, Call(node, call): Call) -> Option<&Result<Response>> {
        self.nodes[node].responses.get(&call)
    }

    pub fn has_succeeded(&self, call: Call) -> bool {
        matches!(self.response(call), Some(Ok(_)))
    }

    #[track_caller]
    pub fn failure(&self, call: Call) -> String {
        self.response(call).expect("it is still waiting").clone().unwrap_err().to_string()
    }

    pub fn ask(&mut self, rank: u32, request: Request) -> Result<Response> {
        let call = self.call(rank, request);
        self.sleep(0);
        self.response(call).expect("it is still waiting").clone()
    }

    pub fn end(&mut self, rank: u32, wait_status: i32) {
        self.with_agent(self.node_of(rank), |agent| {
            agent.program_ended(rank, Ending { wait_status, is_victim: false })
        });
    }

    /// As the event loop does once its wrappers have gone.
    pub fn leave(&mut self, node: usize) {
        self.nodes[node].agent.leave_tree();
        self.carry_out_actions(node);
        self.kill(node);
    }

    /// The node's programs end, and its tasks' next `pmishim run` comes `seconds` later.
    pub fn run_again(&mut self, node: usize, wait_status: i32, seconds: u64) {
        let first = node as u32 * self.per_node;
        (first..first + self.per_node).for_each(|rank| self.end(rank, wait_status));
        self.leave(node);
        self.sleep(seconds);
        self.nodes[node] = Node { deadline: self.nodes[node].deadline, ..Node::default() };
        self.arrive([node]);
    }

    /// Only the node itself learns of it.
    pub fn reset_links(&mut self, node: usize) {
        let links = std::mem::take(&mut self.nodes[node].peers).into_keys();
        self.events.extend(links.map(|link| (node, Event::HungUp(link))));
    }

    pub fn kill(&mut self, node: usize) {
        self.cut_links(node);
        self.nodes[node].is_gone = true;
    }

    /// Both ends of each learn of it.
    pub fn cut_links(&mut self, node: usize) {
        for (link, peer) in std::mem::take(&mut self.nodes[node].peers) {
            self.events.extend([(peer, Event::HungUp(link)), (node, Event::HungUp(link))]);
        }
    }

    pub fn with_agent<T>(&mut self, node: usize, action: impl FnOnce(&mut Agent) -> T) -> T {
        self.nodes[node].agent.set_time(self.now);
        let result = action(&mut self.nodes[node].agent);
        loop {
            self.nodes[node].agent.tick(&|_| false);
            if !self.carry_out_actions(node) {
                break;
            }
        }
        let deadline = self.nodes[node].agent.next_deadline();
        if let Some(old) = std::mem::replace(&mut self.nodes[node].deadline, deadline) {
            self.deadlines.remove(&(old, node));
        }
        self.deadlines.extend(deadline.map(|deadline| (deadline, node)));
        result
    }

    /// Returns whether there were any.
    fn carry_out_actions(&mut self, node: usize) -> bool {
        let mut has_any = false;
        while let Some(action) = self.nodes[node].agent.next_action() {
            has_any = true;
            match action {
                Action::Respond { call, result } => {
                    assert!(self.nodes[node].responses.insert(call, result).is_none())
                }
                Action::Order { rank, order: Order::Ask { call, request } } => {
                    self.be_wrapper(node, rank, call, request)
                }
                Action::Order { order: Order::Progress(_) | Order::Stage(_), .. }
                | Action::Blocked { .. } => {}
                Action::Order { rank, order: Order::Placement(_) } => {
                    self.events.push_back((node, Event::Placed(rank)))
                }
                Action::Order { rank, order } => self.orders.push((rank, order)),
                Action::Traffic(traffic) => self.carry(node, traffic),
                Action::Listen { .. } => {
                    let secret = Secret { key: [0; 32], tag: [0; 16] };
                    let card =
                        Card { host: format!("n{node}"), addresses: Vec::new(), port: node as u16, secret };
                    self.nodes[node].is_listening = true;
                    self.nodes[node].agent.listening(Ok(card));
                }
                Action::Dial { attempt, target } => self.dial(node, attempt, &target),
                Action::FetchRankData { fetch, rank, .. } => self.nodes[node]
                    .agent
                    .rank_data_fetched(fetch, Some(format!("data of {rank}").into_bytes())),
                Action::RankDied { rank } => self.nodes[node].deaths.push(rank),
                Action::Status { survey, .. } => self.surveys.push(survey),
                Action::EndJobUnaided { .. } => panic!("no wrapper was killed"),
            }
        }
        has_any
    }

    fn be_wrapper(&mut self, node: usize, rank: u32, call: CallId, request: WrapperRequest) {
        let result = match request {
            WrapperRequest::Barrier { puts } => return self.enter_launchers_barrier(node, call, puts),
            WrapperRequest::Get { key, .. } => Ok(Response::Value(self.launchers_store.get(&key).cloned())),
            WrapperRequest::OfferCard { card, .. } => Ok(Response::Value(self.published_card.replace(card))),
            WrapperRequest::FindCard { is_in_exchange: false } => {
                Ok(Response::Value(self.published_card.clone()))
            }
            WrapperRequest::FindCard { .. } => {
                Ok(Response::Value(self.launchers_store.get(CARD_KEY).cloned()))
            }
            WrapperRequest::Name(_) => Ok(Response::Unserved),
            WrapperRequest::SharedName(NameRequest::Lookup { service }) => Err(not_published(&service, None)),
            WrapperRequest::FindMpiCall => {
                Ok(Response::MpiCall(self.mpi_calls.get(&rank).copied().unwrap_or_default()))
            }
            _ => Ok(Response::Done),
        };
        self.events.push_back((node, Event::Responded(call, result)));
    }

    fn enter_launchers_barrier(&mut self, node: usize, call: CallId, puts: Vec<u8>) {
        assert_ne!(self.launcher, Launcher::NoPmi);
        self.in_launchers_barrier.push((node, call, puts));
        if self.in_launchers_barrier.len() < self.size() as usize {
            return;
        }
        self.launchers_barriers += 1;
        for (node, call, puts) in std::mem::take(&mut self.in_launchers_barrier) {
            self.launchers_store
                .extend(record::read(&puts).flatten().map(|(key, value)| (key.into(), value.into())));
            self.events.push_back((node, Event::Responded(call, Ok(Response::Done))));
        }
    }

    fn dial(&mut self, node: usize, attempt: u64, target: &Target) {
        let peer = if let Target::Card(card) = target { usize::from(card.port) } else { 0 };
        let result = match self.obstacles.get(&node) {
            _ if !self.nodes[peer].is_listening || self.nodes[peer].is_gone => {
                Err(DialFailure::Unreachable("refused".into()))
            }
            // A card has a secret of its own.
            Some(DialFailure::OtherKey) if matches!(target, Target::Card(_)) => Ok(self.connect(node, peer)),
            Some(obstacle) => Err(obstacle.clone()),
            None => Ok(self.connect(node, peer)),
        };
        self.events.push_back((node, Event::Dialed(attempt, result)));
    }

    fn connect(&mut self, node: usize, peer: usize) -> LinkId {
        self.last_link += 1;
        self.nodes[node].peers.insert(self.last_link, peer);
        self.nodes[peer].peers.insert(self.last_link, node);
        self.last_link
    }

    fn carry(&mut self, node: usize, traffic: Traffic) {
        match traffic {
            Traffic::Send { links, bytes } => {
                for link in links {
                    let Some(&peer) = self.nodes[node].peers.get(&link) else { continue };
                    self.messages += 1;
                    self.events
                        .push_back((peer, Event::Message(link, postcard::from_bytes(&bytes[4..]).unwrap())));
                }
            }
            Traffic::Close(link) => self
                .events
                .extend(self.nodes[node].peers.remove(&link).map(|peer| (peer, Event::HungUp(link)))),
        }
    }

    /// Returns whether there was one.
    pub fn deliver_one_event(&mut self) -> bool {
        let mut index = 0;
        if let (Some(seed), false) = (&mut self.seed, self.events.is_empty()) {
            *seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let channel = |(node, event): &(usize, Event)| match event {
                Event::Message(link, _) | Event::HungUp(link) => (*node, Some(*link)),
                _ => (*node, None),
            };
            let chosen = channel(&self.events[(*seed >> 33) as usize % self.events.len()]);
            index = self.events.iter().position(|event| channel(event) == chosen).unwrap();
        }
        let Some((node, event)) = self.events.remove(index) else { return false };
        if let Event::HungUp(link) = event {
            self.nodes[node].peers.remove(&link);
        }
        let is_closed =
            matches!(&event, Event::Message(link, _) if !self.nodes[node].peers.contains_key(link));
        if !self.nodes[node].is_gone && !self.nodes[node].is_frozen && !is_closed {
            self.with_agent(node, |agent| match event {
                Event::Message(link, message) => agent.receive(link, message),
                Event::HungUp(link) => agent.link_ended(link, "it has hung up"),
                Event::Placed(rank) => _ = agent.request(rank, "F", Request::Init),
                Event::Dialed(attempt, result) => agent.dialed(attempt, result),
                Event::Responded(call, result) => agent.wrapper_responded(call, result),
            });
        }
        true
    }

    /// Messages take no time.
    pub fn sleep(&mut self, seconds: u64) {
        self.wake_nodes(Duration::from_secs(seconds), true);
    }

    /// Messages stay on their way.
    pub fn pass_time(&mut self, time: Duration) {
        self.wake_nodes(time, false);
    }

    fn wake_nodes(&mut self, time: Duration, delivers: bool) {
        let end = self.now + time;
        loop {
            while delivers && self.deliver_one_event() {}
            let Some(&(deadline, node)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= end)
            else {
                break;
            };
            self.deadlines.pop_first();
            self.now = self.now.max(deadline);
            if !self.nodes[node].is_gone && !self.nodes[node].is_frozen {
                self.with_agent(node, |_| {});
                assert!(self.nodes[node].deadline.is_none_or(|next| next > self.now), "node {node} spins");
            }
        }
        self.now = end;
    }

    pub fn is_at_rest(&self) -> bool {
        self.deadlines.is_empty()
    }

    /// The most links from the root to a node, and the most that one node has.
    pub fn depth_and_degree(&self) -> (usize, usize) {
        let mut depths = BTreeMap::from([(0, 0)]);
        let mut unvisited = VecDeque::from([0]);
        while let Some(node) = unvisited.pop_front() {
            for &peer in self.nodes[node].peers.values() {
                if !depths.contains_key(&peer) {
                    depths.insert(peer, depths[&node] + 1);
                    unvisited.push_back(peer);
                }
            }
        }
        assert_eq!(depths.len(), self.nodes.len());
        (depths.into_values().max().unwrap(), self.nodes.iter().map(|node| node.peers.len()).max().unwrap())
    }

    pub fn reports(&mut self) -> Vec<(u32, StallReport)> {
        let stalls = self.orders.extract_if(.., |(_, order)| matches!(order, Order::Stalled(_)));
        stalls
            .filter_map(
                |(rank, order)| if let Order::Stalled(report) = order { Some((rank, *report)) } else { None },
            )
            .collect()
    }

    /// How the ranks' ends have been settled, in words.
    pub fn verdicts(&mut self) -> Vec<String> {
        let words = |(rank, order)| match order {
            Order::Leave => Some(format!("{rank} leaves")),
            Order::EndJob { code, message } => {
                Some(format!("{rank} ends with {code}: {}", message.unwrap_or_default()))
            }
            _ => None,
        };
        std::mem::take(&mut self.orders).into_iter().filter_map(words).collect()
    }
}
