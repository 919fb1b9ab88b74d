//! All that an agent knows and decides. It does no I/O and reads no clock: events come in through methods,
//! and what is to be done comes out as [`Action`]s.

mod answers;
mod barriers;
mod dead_ranks;
mod errands;
mod leaving;
mod links;
mod mpi_calls;
mod names;
mod other_jobs;
mod progress;
mod ranks;
mod root_search;
mod stalls;
mod store;
mod surveys;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use self::answers::Answers;
use self::barriers::{Barrier, Purpose};
use self::leaving::Leaving;
use self::links::Links;
use self::mpi_calls::MpiCalls;
use self::names::NameCall;
use self::other_jobs::{Guests, Meeting};
pub use self::ranks::Departure;
use self::ranks::{Failure, Rank};
use self::root_search::RootSearch;
pub use self::root_search::Target;
use self::stalls::Schedule;
use self::store::Store;
use self::surveys::Surveys;
use super::tree::{LinkId, Traffic};
use crate::link::message::{AgentId, HubRequest};
use crate::model::error::{Error, Result};
use crate::model::ranks::RankSet;
use crate::model::text::quoted;
use crate::observe::advice;
use crate::protocol::agent::{
    Host, JobInfo, NameRequest, Order, RankInfo, Request, Response, Survey, WrapperRequest, has_ended,
};

/// For each rank.
pub const MOST_WAITING_CALLS: usize = 256;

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
    Traffic(Traffic),
    /// On the first host, at a port that the other nodes can work out.
    Listen {
        is_first_host: bool,
    },
    Dial {
        attempt: u64,
        target: Target,
    },
    /// Another node asks for what `rank` has committed to the PMIx server of `generation`.
    FetchRankData {
        fetch: u64,
        rank: u32,
        generation: u32,
    },
    /// The job goes on without it. It may be of another node.
    RankDied {
        rank: u32,
    },
    Status {
        id: CallId,
        survey: Survey,
    },
}

#[derive(Default)]
pub struct Agent {
    pub host: String,
    pub id: AgentId,
    job: JobInfo,
    /// Those whose wrappers have come.
    ranks: BTreeMap<u32, Rank>,
    /// Where the job's ranks are, if the hub has had to find that out.
    placement: Option<Vec<Host>>,
    store: Store,
    /// Oldest first.
    barriers: Vec<Barrier>,
    /// The numbers of two of the job's barriers: the latest that has gone to the launcher, and the last that may,
    /// once the hub has asked for that.
    barriers_given_to_launcher: u32,
    last_launchers_barrier: Option<u32>,
    calls: BTreeMap<CallId, WaitingCall>,
    /// Each with the rank whose wrapper has it.
    errands: BTreeMap<CallId, (u32, Errand)>,
    last_call: CallId,
    links: Links,
    search: RootSearch,
    guests: Guests,
    surveys: Surveys,
    answers: Answers,
    mpi_calls: MpiCalls,
    leaving: Leaving,
    known_dead: RankSet,
    pending_failure: Option<Failure>,
    is_ending: bool,
    now: Duration,
    actions: VecDeque<Action>,
}

enum Errand {
    OfferCard,
    FindCard { is_in_exchange: bool },
    FindMpiCall,
    Inspect { answer: CallId },
    GuestsGet(LinkId),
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

impl WaitingCall {
    fn title(&self) -> String {
        format!("{} {}", self.function, self.detail)
    }

    fn is_programs_call(&self) -> bool {
        !matches!(self.wait, Wait::StartUp | Wait::Placement | Wait::MpiFinalize)
    }
}

#[derive(PartialEq)]
enum Wait {
    /// No call: the program has begun PMI, and may be waiting for its neighbours to do so.
    StartUp,
    /// No call either: the program has connected, and the job's other `pmishim run` are yet to come.
    Placement,
    /// Nor this: the program waits inside libpmix.
    MpiFinalize,
    Barrier,
    /// For the launcher's value, which holds for the whole node until the barrier after `barriers`.
    Key {
        key: Vec<u8>,
        barriers: u32,
    },
    Keys,
    /// `next_look` is `None` while the wrapper is looking.
    Attribute {
        name: Vec<u8>,
        next_look: Option<Duration>,
    },
    PutAttribute,
    Name(NameCall),
    Meeting(Meeting),
    /// For the agent's port, before the wrapper is asked.
    Connect {
        job: Vec<u8>,
    },
    /// For any other answer of the wrapper's or the hub's.
    Answer,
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
        if let Some(hub) = self.links.tree.hub_mut() {
            hub.set_time(now);
        }
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.links.tree.next_traffic().map(Action::Traffic).or_else(|| self.actions.pop_front())
    }

    /// When [`tick`](Self::tick) has something to do. `None` at rest.
    pub fn next_deadline(&self) -> Option<Duration> {
        let mut deadlines = vec![
            self.pending_failure.as_ref().map(|failure| failure.deadline),
            self.links.next_deadline(),
            self.search.next_deadline(self.now),
            self.surveys.next_deadline(),
            self.answers.next_deadline(self.now),
            self.mpi_calls_deadline(),
            self.leaving_deadline(),
        ];
        for rank in self.ranks.values() {
            deadlines.extend([rank.abort_deadline(), rank.progress_due]);
        }
        for call in self.calls.values() {
            deadlines.push(call.schedule.next_deadline());
            match &call.wait {
                Wait::Attribute { next_look, .. } => deadlines.push(*next_look),
                Wait::Name(name_call) => deadlines.push(name_call.next_deadline()),
                _ => {}
            }
        }
        deadlines.into_iter().flatten().min()
    }

    /// Does all that follows from the events so far, and from the time. It must come after any of these.
    ///
    /// `is_stopped` tells whether a rank's wrapper is stopped, as by Ctrl-Z.
    pub fn tick(&mut self, is_stopped: &dyn Fn(u32) -> bool) {
        loop {
            self.end_job_if_due();
            self.look_for_attributes(self.now);
            self.look_up_names_again();
            self.update_other_jobs();
            self.update_start_up();
            self.update_arrival_limits();
            self.update_mpi_calls(is_stopped);
            self.update_stalls(is_stopped);
            self.update_surveys();
            self.update_answers(is_stopped);
            self.update_barriers();
            self.update_dead_ranks();
            self.update_progress();
            self.update_leaving();
            self.update_links();
            self.update_search();
            // The root's hub answers at once.
            if !self.hear_hub() {
                return;
            }
        }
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
                return self.ask_wrapper(caller, wait, WrapperRequest::Get { key, owner });
            }
            Request::Keys => return self.ask_wrapper(caller, Wait::Keys, WrapperRequest::Keys),
            Request::Barrier => return self.enter_job_barrier(caller, Purpose::JobsPuts),
            Request::Exchange { size_limit } => {
                return self.enter_job_barrier(caller, Purpose::Exchange { size_limit });
            }
            Request::PutsToShare => return Ok(Some(Response::Puts(self.store.take_puts_to_share()))),
            Request::GroupBarrier { members, tag } => {
                return self.enter_group_barrier(caller, members, tag, Purpose::GroupsPuts, Vec::new());
            }
            Request::Allgather { members, tag, object } => {
                return self.enter_group_barrier(caller, members, tag, Purpose::Allgather, object);
            }
            Request::AwaitAttribute { name } => {
                let wait = Wait::Attribute { name: name.clone(), next_look: None };
                return self.ask_wrapper(caller, wait, WrapperRequest::NodeAttribute { name });
            }
            Request::Wrapper(request @ WrapperRequest::PutNodeAttribute { .. }) => {
                return self.ask_wrapper(caller, Wait::PutAttribute, request);
            }
            Request::Wrapper(request) => return self.ask_wrapper(caller, Wait::Answer, request),
            Request::Name(request) => return self.begin_name_call(caller, request, Duration::ZERO),
            Request::AwaitName { service, limit } => {
                return self.begin_name_call(caller, NameRequest::Lookup { service }, limit);
            }
            Request::RankData { rank, generation } => {
                self.block(caller, format!("for the data of rank {rank}"), advice::RANK_DATA, Wait::Answer)?;
                self.ask_hub(caller.call, HubRequest::RankData { rank, generation });
                return Ok(None);
            }
            Request::Connect { job } => {
                self.block(caller, String::new(), advice::LAUNCHER_IS_SILENT, Wait::Connect { job })?;
                return Ok(None);
            }
            Request::MeetJobs { name, place, count, object } => {
                return self.meet_jobs(caller, name, place, count, object);
            }
        }
        Ok(Some(Response::Done))
    }

    /// For a call that has to wait, unless it is a barrier of the job.
    fn block(&mut self, caller: &Caller<'_>, detail: String, advice: &'static str, wait: Wait) -> Result<()> {
        self.check_room(caller.rank)?;
        self.add_call(caller, detail, advice, wait);
        self.actions.push_back(Action::Blocked { call: caller.call, barrier: None });
        Ok(())
    }

    fn ask_wrapper(
        &mut self,
        caller: &Caller<'_>,
        wait: Wait,
        request: WrapperRequest,
    ) -> Result<Option<Response>> {
        let (detail, advice) = describe(&request);
        let is_long = matches!(wait, Wait::Attribute { .. })
            || matches!(request, WrapperRequest::Spawn { .. } | WrapperRequest::VisitMeeting { .. });
        self.block(caller, detail, advice, wait)?;
        self.order(caller.rank, Order::Ask { call: caller.call, request });
        if is_long {
            self.show_progress(caller.rank);
        }
        Ok(None)
    }

    /// What the wrapper or the hub has answered for `call`.
    fn call_answered(&mut self, call: CallId, result: Result<Response>) {
        let Some(waiting) = self.calls.get_mut(&call) else { return };
        let rank = waiting.rank;
        match (&mut waiting.wait, result) {
            (Wait::Barrier, result) => self.launchers_barrier_ended(call, result),
            (Wait::Name(_), result) => self.name_step_ended(call, result),
            (Wait::Meeting(_), result) => self.meeting_step_ended(call, result),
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
                *next_look = Some(self.now + nap(self.now - waiting.schedule.since()));
            }
            (Wait::PutAttribute, result) => {
                self.respond(call, result);
                self.look_for_attributes(Duration::MAX);
            }
            (_, result) => self.respond(call, result),
        }
    }

    /// Ranks that link the library put their node attributes into a file, so a wait has to look again and again.
    fn look_for_attributes(&mut self, due_by: Duration) {
        for (&call, waiting) in &mut self.calls {
            if let Wait::Attribute { name, next_look } = &mut waiting.wait
                && next_look.take_if(|time| *time <= due_by).is_some()
            {
                let order =
                    Order::Ask { call, request: WrapperRequest::NodeAttribute { name: name.clone() } };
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
        let is_ranks_own = |call: &&WaitingCall| call.rank == rank && call.is_programs_call();
        if self.calls.values().filter(is_ranks_own).count() >= MOST_WAITING_CALLS {
            return Err(Error::failed(format!(
                "{MOST_WAITING_CALLS} requests are waiting, which is the limit"
            )));
        }
        Ok(())
    }

    fn add_call(&mut self, caller: &Caller<'_>, detail: String, advice: &'static str, wait: Wait) {
        let info = &self.ranks[&caller.rank].info;
        let schedule = Schedule::new(self.now, info.stall, info.timeout);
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
        self.forget_hub_request(call);
        self.end_stall(call, waiting.schedule, succeeded);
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

    fn order(&mut self, rank: u32, order: Order) {
        // The wrapper is woken anyway, and may be about to end.
        if self.ranks.get(&rank).is_some_and(|rank| rank.progress_due.is_some()) {
            self.send_progress(rank);
        }
        self.actions.push_back(Action::Order { rank, order });
    }
}

/// Between two looks, for a wait of this `age`.
fn nap(age: Duration) -> Duration {
    (age / 8).clamp(Duration::from_millis(1), Duration::from_millis(100))
}

/// Who makes a request.
struct Caller<'a> {
    call: CallId,
    rank: u32,
    function: &'a str,
}

/// What a stall report says that the request waits for, and its likely cause.
fn describe(request: &WrapperRequest) -> (String, &'static str) {
    let launcher = advice::LAUNCHER_IS_SILENT;
    match request {
        WrapperRequest::Get { key, .. } | WrapperRequest::GetFromJob { key, .. } => {
            (format!("for key {}", quoted(key)), launcher)
        }
        WrapperRequest::NodeAttribute { name } => (format!("for {}", quoted(name)), advice::ATTRIBUTE),
        WrapperRequest::Spawn { .. } => (String::new(), advice::SPAWN),
        WrapperRequest::VisitMeeting { .. } => ("for another job".to_owned(), advice::OTHER_JOB),
        _ => (String::new(), launcher),
    }
}
