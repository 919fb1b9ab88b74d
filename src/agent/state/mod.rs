//! All that an agent knows and decides. It does no I/O and reads no clock: events come in through methods,
//! and what is to be done comes out as [`Action`]s.

mod barriers;
mod ranks;
mod stalls;
mod store;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use self::barriers::{Barrier, Purpose};
pub use self::ranks::Departure;
use self::ranks::{Failure, Rank};
use self::stalls::Schedule;
use self::store::Store;
use crate::model::error::{Error, Result, Status};
use crate::model::text::quoted;
use crate::observe::advice;
use crate::protocol::agent::{JobInfo, LinkRequest, Order, Progress, RankInfo, Request, Response};

/// For each rank.
pub const MOST_WAITING_CALLS: usize = 256;
/// Ranks that link the library put their node attributes into a file, so a wait has to look again and again.
const SHORTEST_NAP: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_millis(100);

pub type CallId = u64;

#[derive(Debug, PartialEq)]
pub enum Action {
    /// The call has to wait. A barrier of the job has its number.
    Blocked {
        call: CallId,
        barrier: Option<u32>,
    },
    Respond {
        call: CallId,
        result: Result<Response>,
    },
    Order {
        rank: u32,
        order: Order,
    },
    /// With that of `rank`, all the node's wrappers have been killed, and none is left to end the job.
    EndJobUnaided {
        rank: u32,
        message: String,
    },
}

#[derive(Default)]
pub struct Agent {
    job: JobInfo,
    /// Those whose wrappers have come.
    ranks: BTreeMap<u32, Rank>,
    store: Store,
    /// Oldest first.
    barriers: Vec<Barrier>,
    /// Set once other jobs read this one's keys, which its links offer them at each barrier.
    is_connected: bool,
    calls: BTreeMap<CallId, WaitingCall>,
    last_call: CallId,
    pending_failure: Option<Failure>,
    is_ending: bool,
    now: Duration,
    actions: VecDeque<Action>,
}

struct WaitingCall {
    rank: u32,
    function: String,
    /// Follows the function's name in a report, as in `#2`.
    detail: String,
    advice: &'static str,
    wait: Wait,
    schedule: Schedule,
}

#[derive(PartialEq)]
enum Wait {
    /// No call: the program has begun PMI, and may be waiting for its neighbours to do so.
    StartUp,
    Barrier,
    /// For the launcher's value, which holds for the whole node until the barrier after `barriers`.
    Key {
        key: Vec<u8>,
        barriers: u32,
    },
    Keys,
    /// `next_look` is `None` while the link is looking.
    Attribute {
        name: Vec<u8>,
        next_look: Option<Duration>,
    },
    PutAttribute,
    /// For any other answer of the link's.
    Link,
    /// The program has failed before init, and the link asks whether other nodes wait for it.
    OtherNodes,
    /// For something that the event loop does.
    Outside,
}

impl Agent {
    pub fn job(&self) -> &JobInfo {
        &self.job
    }

    pub fn rank(&self, rank: u32) -> Option<&RankInfo> {
        Some(&self.ranks.get(&rank)?.info)
    }

    /// `now` counts from any moment, and never goes back.
    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When [`tick`](Self::tick) has something to do. `None` at rest.
    pub fn next_deadline(&self) -> Option<Duration> {
        let mut deadlines = vec![self.pending_failure.as_ref().map(|failure| failure.deadline)];
        for rank in self.ranks.values() {
            deadlines.push(rank.abort_deadline());
        }
        for call in self.calls.values() {
            deadlines.push(call.schedule.next_deadline());
            if let Wait::Attribute { next_look, .. } = call.wait {
                deadlines.push(next_look);
            }
        }
        deadlines.into_iter().flatten().min()
    }

    /// `is_stopped` tells whether a rank's wrapper is stopped, as by Ctrl-Z. It is asked only about a stall.
    pub fn tick(&mut self, is_stopped: &dyn Fn(u32) -> bool) {
        self.end_job_if_due();
        self.look_for_attributes(self.now);
        self.report_stalls(is_stopped);
    }

    /// A request of the program of `rank`, which has called `function`.
    pub fn request(&mut self, rank: u32, function: &str, request: Request) -> CallId {
        let call = self.new_call();
        let caller = Caller { call, rank, function };
        match self.begin(&caller, request) {
            Ok(Some(response)) => self.actions.push_back(Action::Respond { call, result: Ok(response) }),
            Ok(None) => {}
            Err(error) => self.actions.push_back(Action::Respond { call, result: Err(error) }),
        }
        call
    }

    /// Returns the response, if it is known at once.
    fn begin(&mut self, caller: &Caller<'_>, request: Request) -> Result<Option<Response>> {
        let rank = caller.rank;
        if !self.ranks.get(&rank).is_some_and(Rank::is_running) {
            return Err(has_ended(rank));
        }
        match request {
            Request::Init => self.init(rank),
            Request::Finalize => self.finalize(rank),
            Request::Put { key, value } => self.store.put(rank, key, value)?,
            Request::Abort(abort) => {
                self.abort(rank, abort);
                return Ok(None);
            }
            Request::Get { key, owner } => {
                if let Some(value) = self.store.get(rank, &key) {
                    return Ok(Some(Response::Value(value)));
                }
                let wait = Wait::Key { key: key.clone(), barriers: self.ranks[&rank].barriers_passed };
                return self.ask_link(caller, wait, LinkRequest::Get { key, owner });
            }
            Request::Keys => return self.ask_link(caller, Wait::Keys, LinkRequest::Keys),
            Request::Barrier => return self.enter_job_barrier(caller),
            Request::GroupBarrier { members, tag } => {
                return self.enter_group_barrier(caller, members, tag, Purpose::GroupsPuts, Vec::new());
            }
            Request::Allgather { members, tag, object } => {
                return self.enter_group_barrier(caller, members, tag, Purpose::Allgather, object);
            }
            Request::AwaitAttribute { name } => {
                let wait = Wait::Attribute { name: name.clone(), next_look: None };
                return self.ask_link(caller, wait, LinkRequest::NodeAttribute { name });
            }
            Request::Link(request @ LinkRequest::PutNodeAttribute { .. }) => {
                return self.ask_link(caller, Wait::PutAttribute, request);
            }
            Request::Link(request) => {
                self.is_connected |= matches!(request, LinkRequest::Connect { .. });
                return self.ask_link(caller, Wait::Link, request);
            }
        }
        Ok(Some(Response::Done))
    }

    fn ask_link(
        &mut self,
        caller: &Caller<'_>,
        wait: Wait,
        request: LinkRequest,
    ) -> Result<Option<Response>> {
        self.check_room(caller.rank)?;
        let (detail, advice) = describe(&request);
        let is_long = matches!(wait, Wait::Attribute { .. })
            || matches!(request, LinkRequest::Spawn { .. } | LinkRequest::MeetJobs { .. });
        self.add_call(caller, detail, advice, wait);
        self.actions.push_back(Action::Blocked { call: caller.call, barrier: None });
        self.order(caller.rank, Order::Link { call: caller.call, request });
        if is_long {
            self.show_progress(caller.rank);
        }
        Ok(None)
    }

    /// The link's answer to an [`Order::Link`].
    pub fn link_responded(&mut self, call: CallId, result: Result<Response>) {
        let Some(waiting) = self.calls.get_mut(&call) else { return };
        let rank = waiting.rank;
        match (&mut waiting.wait, result) {
            (Wait::Barrier, result) => self.launchers_barrier_ended(call, result),
            (Wait::OtherNodes, result) => {
                self.remove_call(call, true);
                self.conclude_early_failure(rank, result == Ok(Response::Flag(true)));
            }
            (Wait::Key { key, barriers }, Ok(Response::Value(value))) => {
                if value.is_some() || self.job.is_sure_of_absence {
                    self.store.remember(*barriers, std::mem::take(key), value.clone());
                }
                self.respond(call, Ok(Response::Value(value)));
            }
            (Wait::Keys, Ok(Response::Values(mut keys))) => {
                keys.extend(self.store.keys(rank));
                self.respond(call, Ok(Response::Values(keys)));
            }
            (Wait::Attribute { next_look, .. }, Ok(Response::Value(None))) => {
                let age = self.now - waiting.schedule.since();
                *next_look = Some(self.now + (age / 8).clamp(SHORTEST_NAP, LONGEST_NAP));
            }
            (Wait::PutAttribute, result) => {
                self.respond(call, result);
                self.look_for_attributes(Duration::MAX);
            }
            (_, result) => self.respond(call, result),
        }
    }

    fn look_for_attributes(&mut self, due_by: Duration) {
        for (&call, waiting) in &mut self.calls {
            if let Wait::Attribute { name, next_look } = &mut waiting.wait
                && next_look.take_if(|time| *time <= due_by).is_some()
            {
                let order = Order::Link { call, request: LinkRequest::NodeAttribute { name: name.clone() } };
                self.actions.push_back(Action::Order { rank: waiting.rank, order });
            }
        }
    }

    /// Watches something that `rank` waits for and that the event loop does, until [`end_watch`](Self::end_watch).
    pub fn watch(&mut self, rank: u32, function: &str, advice: &'static str) -> CallId {
        let call = self.new_call();
        self.add_call(&Caller { call, rank, function }, String::new(), advice, Wait::Outside);
        call
    }

    pub fn end_watch(&mut self, call: CallId) {
        self.remove_call(call, true);
    }

    fn new_call(&mut self) -> CallId {
        self.last_call += 1;
        self.last_call
    }

    fn check_room(&self, rank: u32) -> Result<()> {
        let is_ranks_own = |call: &&WaitingCall| call.rank == rank && call.wait != Wait::StartUp;
        if self.calls.values().filter(is_ranks_own).count() >= MOST_WAITING_CALLS {
            return Err(Error::failed(format!(
                "{MOST_WAITING_CALLS} requests are waiting, which is the limit"
            )));
        }
        Ok(())
    }

    fn add_call(&mut self, caller: &Caller<'_>, detail: String, advice: &'static str, wait: Wait) {
        let schedule = Schedule::new(self.now, &self.ranks[&caller.rank].info, wait == Wait::StartUp);
        let function = caller.function.to_owned();
        self.calls
            .insert(caller.call, WaitingCall { rank: caller.rank, function, detail, advice, wait, schedule });
    }

    fn respond(&mut self, call: CallId, result: Result<Response>) {
        if self.remove_call(call, result.is_ok()) {
            self.actions.push_back(Action::Respond { call, result });
        }
    }

    /// Returns whether it was still waiting.
    fn remove_call(&mut self, call: CallId, succeeded: bool) -> bool {
        let Some(waiting) = self.calls.remove(&call) else { return false };
        for speaker in waiting.schedule.speakers() {
            self.order(speaker, Order::StallEnded { call, succeeded });
        }
        if self.ranks[&waiting.rank].shown.call.is_some() || waiting.wait == Wait::Barrier {
            self.show_progress(waiting.rank);
        }
        true
    }

    fn find_calls(&self, is_wanted: impl Fn(&WaitingCall) -> bool) -> Vec<CallId> {
        let mut found = Vec::new();
        for (&call, waiting) in &self.calls {
            if is_wanted(waiting) {
                found.push(call);
            }
        }
        found
    }

    /// Brings the rank's status record up to date. That is spared for a short request of the launcher.
    fn show_progress(&mut self, rank: u32) {
        let oldest = self.calls.values().find(|call| call.rank == rank && call.wait != Wait::StartUp);
        let Some(state) = self.ranks.get_mut(&rank) else { return };
        state.shown = Progress {
            call: oldest.map(|call| (call.function.clone(), call.detail.clone())),
            call_age: oldest.map_or(Duration::ZERO, |call| self.now - call.schedule.since()),
            barriers_reached: state.barriers_reached,
            barriers_passed: state.barriers_passed,
        };
        let order = Order::Progress(state.shown.clone());
        self.order(rank, order);
    }

    fn order(&mut self, rank: u32, order: Order) {
        self.actions.push_back(Action::Order { rank, order });
    }
}

fn has_ended(rank: u32) -> Error {
    Error::quiet(Status::Fail, format!("rank {rank} has ended"))
}

/// Who makes a request.
struct Caller<'a> {
    call: CallId,
    rank: u32,
    function: &'a str,
}

/// What a stall report says that the request waits for, and its likely cause.
fn describe(request: &LinkRequest) -> (String, &'static str) {
    let launcher = advice::LAUNCHER_IS_SILENT;
    match request {
        LinkRequest::Get { key, .. } | LinkRequest::GetFromJob { key, .. } => {
            (format!("for key {}", quoted(key)), launcher)
        }
        LinkRequest::NodeAttribute { name } => (format!("for {}", quoted(name)), advice::ATTRIBUTE),
        LinkRequest::Publish { service, .. }
        | LinkRequest::Unpublish { service }
        | LinkRequest::Lookup { service } => (format!("for service {}", quoted(service)), launcher),
        LinkRequest::Spawn { .. } => (String::new(), advice::SPAWN),
        LinkRequest::MeetJobs { .. } => ("for another job".to_owned(), advice::OTHER_JOB),
        _ => (String::new(), launcher),
    }
}
