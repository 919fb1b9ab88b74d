//! Each rank's arrival, its program's init, finalize and end, and what that end means for the job.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Action, Agent, Caller, Wait, has_ended};
use crate::link::message::{EndedRank, NodeNews};
use crate::model::error::{Error, Status};
use crate::model::exit::OWN_FAILURE;
use crate::model::ranks::RankSet;
use crate::observe::advice;
use crate::protocol::agent::{
    Abort, Arrival, Ending, Host, Interface, MpiCall, Order, Progress, RankInfo, Stage,
};

/// How long an abort waits for the program's status. The client exits at once, but a script may go on.
const EXIT_LIMIT: Duration = Duration::from_secs(2);
/// Open MPI aborts with `MPI_ERR_UNKNOWN` when it cannot reach a peer, and may notice a death sooner than that rank's
/// wrapper does.
const OPEN_MPIS_OWN_ERROR: i32 = 14;
const TIME_FOR_A_PEERS_DEATH: Duration = Duration::from_millis(250);
/// When a rank vanishes, its own status or its launcher may tell more than we can.
const TIME_FOR_A_BETTER_CAUSE: Duration = Duration::from_secs(1);

pub struct Rank {
    pub info: RankInfo,
    pub stage: Stage,
    life: Life,
    /// Whether its latest client is that of the launcher's own PMIx server.
    pub is_launchers_client: bool,
    /// Whether its program has connected, and is served only once the job's placement is known.
    awaits_placement: bool,
    /// At the last look.
    pub mpi_call: MpiCall,
    pub barriers_reached: u32,
    pub barriers_passed: u32,
    /// What its status record says.
    pub shown: Progress,
    /// When to bring that up to date.
    pub progress_due: Option<Duration>,
}

enum Life {
    Running,
    /// The program's exit status is to be the abort's code, if it has given none.
    Aborting {
        abort: Abort,
        deadline: Duration,
    },
    /// The wrapper waits to hear what that means for the job.
    Ended(Ending),
    Left(Ending),
    /// The wrapper has its order to end the job, and is yet to say that it does.
    OrderedToEnd,
    /// The wrapper has been killed, or is ending the job.
    Gone,
}

/// Why the job is to be ended, unless something else ends it before the deadline.
pub struct Failure {
    code: i32,
    message: String,
    pub deadline: Duration,
}

/// A rank that has come and left. An agent hands these on if it ends before its node's other ranks have come.
#[derive(Serialize, Deserialize)]
pub struct Departure {
    info: RankInfo,
    stage: Stage,
    ending: Ending,
}

impl Rank {
    fn new(info: RankInfo, stage: Stage, life: Life) -> Self {
        Self {
            info,
            stage,
            life,
            is_launchers_client: false,
            awaits_placement: false,
            mpi_call: MpiCall::NoMpi,
            barriers_reached: 0,
            barriers_passed: 0,
            shown: Progress::default(),
            progress_due: None,
        }
    }

    /// A client's exit handlers may still call PMI after its abort.
    pub fn is_running(&self) -> bool {
        matches!(self.life, Life::Running | Life::Aborting { .. })
    }

    pub fn has_wrapper(&self) -> bool {
        !matches!(self.life, Life::Left(_) | Life::OrderedToEnd | Life::Gone)
    }

    pub fn has_begun(&self) -> bool {
        self.stage != Stage::BeforeInit || self.awaits_placement
    }

    pub fn is_in_pmi(&self) -> bool {
        self.is_running() && self.has_begun() && self.stage != Stage::Finalized
    }

    pub fn is_waiting_to_leave(&self) -> bool {
        matches!(self.life, Life::Ended(_))
    }

    pub fn ending(&self) -> Option<Ending> {
        match self.life {
            Life::Ended(ending) | Life::Left(ending) => Some(ending),
            _ => None,
        }
    }

    fn early_failure(&self) -> Option<Ending> {
        self.ending().filter(|ending| self.stage == Stage::BeforeInit && !ending.status().success())
    }

    pub fn abort_deadline(&self) -> Option<Duration> {
        if let Life::Aborting { deadline, .. } = self.life { Some(deadline) } else { None }
    }
}

impl Agent {
    /// A wrapper has come, or has joined its launcher after all.
    pub fn arrive(&mut self, arrival: Arrival) {
        if arrival.rank.has_joined || self.job.local_ranks.is_empty() {
            self.job = arrival.job;
        }
        let is_first = arrival.rank.is_first || self.ranks.values().any(|rank| rank.info.is_first);
        match self.ranks.get_mut(&arrival.rank.number) {
            Some(rank) if rank.has_wrapper() => rank.info = arrival.rank,
            _ => {
                _ = self
                    .ranks
                    .insert(arrival.rank.number, Rank::new(arrival.rank, Stage::BeforeInit, Life::Running))
            }
        }
        if self.lacks_mapping() {
            self.job.local_ranks = self.ranks.keys().copied().collect();
            self.job.local_size = self.ranks.len() as u32;
        }
        if is_first {
            self.become_root();
        }
    }

    /// If so, another wrapper of `rank` belongs to the task's next job.
    pub fn has_served(&self, rank: u32) -> bool {
        self.ranks.get(&rank).is_some_and(Rank::has_begun)
    }

    pub(super) fn as_ended(&self, rank: &Rank) -> Option<EndedRank> {
        Some(EndedRank {
            rank: rank.info.number,
            ending: rank.ending()?,
            has_used_pmi: rank.stage != Stage::BeforeInit,
            is_launchers_concern: self.is_launchers_concern(rank.info.number),
            may_run_again: rank.info.may_run_again,
        })
    }

    /// Whether the launcher sees for itself how far the program has come, and so acts on its end.
    pub(super) fn is_launchers_concern(&self, rank: u32) -> bool {
        let rank = &self.ranks[&rank];
        !self.job.linking.replaces_launcher() && (!rank.info.has_joined || rank.is_launchers_client)
    }

    pub(super) fn node_news(&self) -> NodeNews {
        let ranks = || self.ranks.values();
        let is_committed = |rank: &Rank| {
            (rank.has_begun() && !rank.is_launchers_client)
                || (rank.ending().is_some() && !rank.info.may_run_again)
        };
        let will_commit = |rank: &Rank| is_committed(rank) || (rank.is_running() && !rank.has_begun());
        NodeNews {
            ranks: self.ranks.keys().copied().collect(),
            have_all_begun: self.has_met_whole_node()
                && ranks().all(|rank| rank.has_begun() || !rank.is_running()),
            is_committed: self.has_met_whole_node() && ranks().all(is_committed),
            will_commit: self.has_met_whole_node() && ranks().all(will_commit),
            is_in_pmi: self.is_pmi_in_use(),
            is_running: ranks().any(|rank| rank.is_running() || matches!(rank.life, Life::OrderedToEnd)),
            ended: ranks().filter_map(|rank| self.as_ended(rank)).collect(),
            dead: self.ranks.keys().copied().filter(|&rank| self.is_dead(rank)).collect(),
            last_launchers_barrier: self.last_launchers_barrier,
            has_passed_a_barrier: ranks().any(|rank| rank.barriers_passed > 0),
        }
    }

    /// The program of `rank` has connected, in a job whose launcher does not say where ranks are.
    pub fn await_placement(&mut self, rank: u32) {
        self.ranks.get_mut(&rank).expect("the caller is known").awaits_placement = true;
        self.note_use_of_pmi();
        self.end_job_for_early_failures();
        if let Some(hosts) = self.placement.clone() {
            return self.order(rank, Order::Placement(hosts));
        }
        let caller = Caller { call: self.new_call(), rank, function: "start-up" };
        self.add_call(&caller, String::new(), advice::START_UP, Wait::Placement);
    }

    pub(super) fn awaits_placement(&self) -> bool {
        self.calls.values().any(|call| call.wait == Wait::Placement)
    }

    /// A rank that has come may work as long as it likes before it begins PMI.
    pub(super) fn update_arrival_limits(&mut self) {
        let have_all_come = self.links.is_linked && self.links.job.have_all_come;
        let limit = self.job.linking.arrival_limit.filter(|_| !have_all_come);
        for call in self.calls.values_mut().filter(|call| call.wait == Wait::Placement) {
            if self.ranks[&call.rank].info.timeout.is_none() {
                call.schedule.limit_from(self.now, limit);
            }
        }
    }

    pub(super) fn take_placement(&mut self, hosts: Vec<Host>) {
        for call in self.find_calls(|call| call.wait == Wait::Placement) {
            self.order(self.calls[&call].rank, Order::Placement(hosts.clone()));
            self.remove_call(call, true);
        }
        self.placement = Some(hosts);
    }

    pub fn departures(&self) -> Vec<Departure> {
        let mut departures = Vec::new();
        for rank in self.ranks.values() {
            if let Some(ending) = rank.ending() {
                departures.push(Departure { info: rank.info.clone(), stage: rank.stage, ending });
            }
        }
        departures
    }

    pub fn remember_departures(&mut self, departures: Vec<Departure>) {
        for Departure { info, stage, ending } in departures {
            self.ranks.insert(info.number, Rank::new(info, stage, Life::Left(ending)));
        }
    }

    /// If so, the node's ranks are those that have come by the end of the launcher's first barrier.
    pub fn lacks_mapping(&self) -> bool {
        self.job.linking.is_node_unknown && !self.job.linking.replaces_launcher()
    }

    pub fn has_met_whole_node(&self) -> bool {
        if self.lacks_mapping() {
            return self.ranks.values().any(|rank| rank.barriers_passed > 0);
        }
        self.ranks.len() >= self.job.local_size as usize
    }

    /// Whether the launcher has said all that it will about each of the node's ranks.
    pub fn knows_whole_node(&self) -> bool {
        let is_known = |rank: &Rank| rank.info.has_joined || !rank.is_running();
        self.has_met_whole_node()
            && (self.job.linking.replaces_launcher() || self.ranks.values().all(is_known))
    }

    /// The first that has another /dev/shm than the node's first rank, as in a container of its own.
    pub fn isolated_rank(&self) -> Option<u32> {
        let first = &self.ranks.values().next()?.info;
        Some(self.ranks.values().find(|rank| rank.info.shared_memory != first.shared_memory)?.info.number)
    }

    pub fn stage(&self, rank: u32) -> Stage {
        self.ranks.get(&rank).map_or(Stage::BeforeInit, |rank| rank.stage)
    }

    pub fn barriers_reached(&self, rank: u32) -> u32 {
        self.ranks.get(&rank).map_or(0, |rank| rank.barriers_reached)
    }

    /// Whether the job is ending badly, so that wrappers may be unable to clean up.
    pub fn is_failing(&self) -> bool {
        self.is_ending || self.pending_failure.is_some()
    }

    fn set_stage(&mut self, rank: u32, stage: Stage) {
        // Attributes last from init to finalize, so nothing more can come of these waits.
        for call in self.find_calls(|call| call.rank == rank && matches!(call.wait, Wait::Attribute { .. })) {
            self.respond(call, Err(Error::quiet(Status::Init, "PMI is not initialized")));
        }
        for call in self.find_calls(|call| call.rank == rank && !call.is_programs_call()) {
            self.remove_call(call, true);
        }
        let state = self.ranks.get_mut(&rank).expect("the caller is known");
        (state.stage, state.is_launchers_client, state.mpi_call) = (stage, false, MpiCall::NoMpi);
        self.order(rank, Order::Stage(stage));
    }

    pub(super) fn init(&mut self, rank: u32) {
        self.note_use_of_pmi();
        self.begin_start_up(rank);
    }

    pub fn connect_to_launcher(&mut self, rank: u32) {
        self.begin_start_up(rank);
        self.ranks.get_mut(&rank).expect("the caller is known").is_launchers_client = true;
    }

    pub fn leave_launcher(&mut self, rank: u32) {
        if self.ranks.get(&rank).is_some_and(|rank| rank.is_launchers_client && rank.is_running()) {
            self.set_stage(rank, Stage::Finalized);
            self.ranks.get_mut(&rank).expect("the caller is known").is_launchers_client = true;
        }
    }

    pub fn note_pmix_client(&mut self) {
        self.leaving.has_served_pmix = true;
    }

    fn begin_start_up(&mut self, rank: u32) {
        self.set_stage(rank, Stage::Initialized);
        self.end_job_for_early_failures();
        if self.ranks.values().all(|rank| rank.barriers_reached == 0) {
            // MPICH 5's ranks wait for their neighbours in shared memory, and Open MPI's inside libpmix.
            let caller = Caller { call: self.new_call(), rank, function: "start-up" };
            self.add_call(&caller, String::new(), advice::START_UP, Wait::StartUp);
        }
    }

    /// No barrier of a client of the launcher's own server shows here, so its start-up lasts until the whole job's has.
    pub(super) fn update_start_up(&mut self) {
        let begun = self.ranks.values().filter(|rank| rank.stage != Stage::BeforeInit).count();
        let awaits_job = self.has_other_nodes() && self.ranks.values().any(|rank| rank.is_launchers_client);
        if begun >= self.job.local_size as usize && (!awaits_job || self.links.job.have_all_begun) {
            self.end_start_up();
        }
    }

    pub(super) fn end_start_up(&mut self) {
        for call in self.find_calls(|call| call.wait == Wait::StartUp) {
            self.remove_call(call, true);
        }
    }

    /// The job is left only when the program exits, so that a script may run another.
    pub(super) fn finalize(&mut self, rank: u32) {
        self.set_stage(rank, Stage::Finalized);
    }

    pub(super) fn abort(&mut self, rank: u32, abort: Abort) {
        let mut time = EXIT_LIMIT;
        if abort.interface == Interface::Pmix && abort.code == Some(OPEN_MPIS_OWN_ERROR) && self.job.size > 1
        {
            time = TIME_FOR_A_PEERS_DEATH;
        } else if abort.code.is_some() {
            return self.hand_over(rank, Order::Abort(abort));
        }
        let life = &mut self.ranks.get_mut(&rank).expect("the caller is known").life;
        if matches!(life, Life::Running) {
            *life = Life::Aborting { abort, deadline: self.now + time };
        }
    }

    fn complete_abort(&mut self, rank: u32, mut abort: Abort, status: i32) {
        abort.code.get_or_insert(if status == 0 && !abort.may_succeed { 1 } else { status });
        self.hand_over(rank, Order::Abort(abort));
    }

    pub fn program_ended(&mut self, number: u32, ending: Ending) {
        let Some(rank) = self.ranks.get_mut(&number).filter(|rank| rank.is_running()) else { return };
        let stage = if rank.is_in_pmi() { Stage::Initialized } else { rank.stage };
        if let Life::Aborting { abort, .. } = std::mem::replace(&mut rank.life, Life::Ended(ending)) {
            return self.complete_abort(number, abort, ending.shell_status());
        }
        self.cancel_calls(number);
        match (stage, ending.status().code()) {
            // Its parent waits for it.
            (Stage::BeforeInit, code) if self.job.is_spawned && code != Some(0) => {
                self.end_job_for_program(number, ending)
            }
            _ if self.job.size == 1 || self.is_launchers_concern(number) => self.let_leave(number, ending),
            (Stage::Initialized, _) if self.is_dead(number) => {}
            (Stage::Initialized, _) => self.end_job_for_program(number, ending),
            (Stage::Finalized, _) | (Stage::BeforeInit, Some(0)) => self.let_leave(number, ending),
            // Whether this is a PMI job at all shows only in what the other ranks do.
            (Stage::BeforeInit, _) if self.is_pmi_in_use() => self.end_job_for_program(number, ending),
            (Stage::BeforeInit, _) => {
                self.note_early_failure();
                self.let_leave(number, ending);
            }
        }
        self.end_job_if_deserted();
    }

    /// The PMIx server may have made some of them in this rank's name, and waits for them still.
    fn cancel_calls(&mut self, rank: u32) {
        for call in self.find_calls(|call| call.rank == rank && call.wait != Wait::Barrier) {
            self.respond(call, Err(has_ended(rank)));
        }
    }

    pub(super) fn is_pmi_in_use(&self) -> bool {
        self.ranks.values().any(Rank::is_in_pmi)
    }

    pub(super) fn let_leave(&mut self, rank: u32, ending: Ending) {
        let is_last = self.ranks.values().filter(|rank| rank.has_wrapper()).count() == 1;
        if let Some(failure) = self.pending_failure.take_if(|_| is_last && !ending.is_victim) {
            self.end_job(failure.code, Some(failure.message));
        }
        if is_last && self.is_needed_by_job() {
            self.leaving.lingering = Some(rank);
        } else {
            self.dismiss(rank);
        }
    }

    pub(super) fn dismiss(&mut self, rank: u32) {
        if let Life::Ended(ending) = self.ranks[&rank].life {
            self.set_life(rank, Life::Left(ending));
            self.order(rank, Order::Leave);
        }
    }

    fn end_job_for_program(&mut self, rank: u32, ending: Ending) {
        let status = ending.status();
        let message =
            format!("the program ended ({status}) before PMI_Finalize, so other ranks could wait for ever");
        let message = ending.explained(message);
        self.hand_over(rank, Order::EndJob { code: ending.shell_status().max(1), message });
    }

    /// For a rank that begins PMI after others have failed without it.
    fn end_job_for_early_failures(&mut self) {
        let Some(first) = self.ranks.values().find_map(Rank::early_failure) else { return };
        let alike = self.ranks.values().filter(|rank| rank.early_failure() == Some(first));
        let ranks: RankSet = alike.map(|rank| rank.info.number).collect();
        self.end_job(first.shell_status(), first.without_pmi(&ranks));
    }

    pub(super) fn end_job_for_deserter(&mut self, rank: u32, barrier: &str) {
        let Some(ending) = self.ranks[&rank].ending() else {
            return self.end_job_soon(
                OWN_FAILURE,
                format!("`pmishim run` of rank {rank} was killed before {barrier}"),
            );
        };
        self.end_job(ending.shell_status().max(1), ending.without_entering(rank, barrier));
    }

    /// The wrapper has hung up. Unless it was told to, it has been killed, and its program with it.
    pub fn wrapper_gone(&mut self, number: u32) {
        match self.ranks.get(&number).map(|rank| &rank.life) {
            None | Some(Life::Left(_) | Life::Gone) => return,
            Some(Life::OrderedToEnd) => return self.set_life(number, Life::Gone),
            Some(_) => {}
        }
        if let Some(ending) = self.ranks[&number].ending().filter(|_| self.leaving.lingering == Some(number))
        {
            return self.set_life(number, Life::Left(ending));
        }
        if !self.ranks[&number].has_begun() && self.ranks[&number].is_running() && !self.is_pmi_in_use() {
            return self
                .set_life(number, Life::Left(Ending { wait_status: libc::SIGKILL, is_victim: false }));
        }
        self.set_life(number, Life::Gone);
        self.cancel_calls(number);
        let is_awaited = self.ranks[&number].stage != Stage::Finalized && !self.is_dead(number);
        if is_awaited && !self.is_launchers_concern(number) {
            let failure = Failure {
                code: OWN_FAILURE,
                message: was_killed(number),
                deadline: self.now + TIME_FOR_A_BETTER_CAUSE,
            };
            // The first to be killed is a better cause than a fence that it has left.
            self.pending_failure =
                self.pending_failure.take().filter(|first| first.code == OWN_FAILURE).or(Some(failure));
        }
        self.end_job_if_deserted();
        let is_unaided =
            !self.is_ending && !self.ranks.values().any(Rank::has_wrapper) && self.has_outsiders();
        if let (true, Some(failure)) = (is_unaided, &self.pending_failure) {
            self.actions.push_back(Action::EndJobUnaided { rank: number, message: failure.message.clone() });
            self.note_end_of_job(Some(number), OWN_FAILURE);
        }
    }

    /// For a cause of the wrapper's own.
    pub fn wrapper_ends_job(&mut self, rank: u32, code: i32) {
        self.note_end_of_job(Some(rank), code);
        self.set_life(rank, Life::Gone);
    }

    /// The PMIx server has lost a member of a fence, which can never be passed now.
    pub fn fence_deserted(&mut self, message: String) {
        self.end_job_soon(1, message);
    }

    fn end_job_soon(&mut self, code: i32, message: String) {
        let deadline = self.now + TIME_FOR_A_BETTER_CAUSE;
        self.pending_failure.get_or_insert(Failure { code, message, deadline });
    }

    /// A script has begun the next program of `rank`, and none is connected any more. If the last one has crashed,
    /// the next would meet the other ranks' earlier programs in their barriers.
    pub fn check_last_program_finalized(&mut self, rank: u32) {
        if self.stage(rank) == Stage::Initialized && self.job.size > 1 && !self.is_launchers_concern(rank) {
            let message = "a program has begun after one that ended before PMI_Finalize, for which other ranks could wait";
            self.end_job_at(rank, 1, message.to_owned());
        }
    }

    pub(super) fn end_job_if_due(&mut self) {
        if let Some(failure) = self.pending_failure.take_if(|failure| failure.deadline <= self.now) {
            self.end_job(failure.code, Some(failure.message));
        }
        let is_due = |rank: &&Rank| rank.abort_deadline().is_some_and(|deadline| deadline <= self.now);
        if let Some(rank) = self.ranks.values().find(is_due)
            && let Life::Aborting { abort, .. } = &rank.life
        {
            self.complete_abort(rank.info.number, abort.clone(), 0);
        }
    }

    /// Only the first cause is told.
    pub fn end_job(&mut self, code: i32, message: Option<String>) {
        if let (false, Some(rank)) = (self.is_ending, self.ranks.values().find(|rank| rank.has_wrapper())) {
            let rank = rank.info.number;
            self.note_end_of_job(None, code);
            self.hand_over(rank, Order::EndJob { code, message });
        }
    }

    /// The same, for a cause that lies with `rank`.
    pub fn end_job_at(&mut self, rank: u32, code: i32, message: String) {
        if !self.is_ending && self.ranks.get(&rank).is_some_and(Rank::has_wrapper) {
            self.hand_over(rank, Order::EndJob { code, message: Some(message) });
        }
    }

    /// Gives a wrapper the `order` with which it ends the job and exits.
    pub(super) fn hand_over(&mut self, rank: u32, order: Order) {
        let code = match &order {
            Order::EndJob { code, .. } | Order::Abort(Abort { code: Some(code), .. }) => *code,
            _ => OWN_FAILURE,
        };
        self.note_end_of_job(Some(rank), code);
        self.set_life(rank, Life::OrderedToEnd);
        self.order(rank, order);
    }

    fn set_life(&mut self, rank: u32, life: Life) {
        self.ranks.get_mut(&rank).expect("the rank is known").life = life;
        self.cancel_errands(rank);
    }
}

/// Without `--kill-on-bad-exit`, srun lets the other ranks wait for ever.
fn was_killed(rank: u32) -> String {
    format!("`pmishim run` of rank {rank} was killed before PMI_Finalize, so other ranks could wait for ever")
}
