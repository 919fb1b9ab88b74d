//! Whether the programs are in `MPI_Init` or `MPI_Finalize`. No request says so, so the wrappers look at their stacks.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Agent, Caller, Errand, Wait};
use crate::model::error::Result;
use crate::protocol::agent::{MpiCall, Response, Stage, WrapperRequest};

const TIME_TO_LOOK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct MpiCalls {
    /// The ranks whose wrappers are looking, and until when they are awaited.
    awaited: BTreeSet<u32>,
    deadline: Duration,
    /// When a PMIx client has last sent anything, until that has been looked into.
    last_request: Option<Duration>,
    /// The same, during the look.
    examined_request: Option<Duration>,
}

impl Agent {
    /// libpmix tells of a fence only when all the node's ranks are in it. So after a client's last request the agent
    /// looks once whether that was the fence of `MPI_Finalize`.
    pub fn pmix_client_spoke(&mut self) {
        self.mpi_calls.last_request = Some(self.now);
    }

    fn time_to_look_for_finalize(&self) -> Option<Duration> {
        self.mpi_calls.last_request?.checked_add(self.ranks.values().find_map(|rank| rank.info.stall)?)
    }

    pub(super) fn mpi_calls_deadline(&self) -> Option<Duration> {
        let look = Some(self.mpi_calls.deadline).filter(|_| self.is_finding_mpi_calls());
        look.into_iter().chain(self.time_to_look_for_finalize()).min()
    }

    pub(super) fn is_finding_mpi_calls(&self) -> bool {
        !self.mpi_calls.awaited.is_empty()
    }

    pub(super) fn find_mpi_calls(&mut self, stopped: &[u32]) {
        if self.is_finding_mpi_calls() {
            return;
        }
        let begun = self.ranks.values().filter(|rank| rank.is_in_pmi()).map(|rank| rank.info.number);
        self.mpi_calls.awaited = begun.filter(|rank| !stopped.contains(rank)).collect();
        self.mpi_calls.deadline = self.now + TIME_TO_LOOK;
        for rank in self.mpi_calls.awaited.clone() {
            self.send_on_errand(rank, Errand::FindMpiCall, WrapperRequest::FindMpiCall);
        }
    }

    pub(super) fn mpi_call_found(&mut self, rank: u32, result: Result<Response>) {
        self.mpi_calls.awaited.remove(&rank);
        if let (Some(rank), Ok(Response::MpiCall(call))) = (self.ranks.get_mut(&rank), result) {
            rank.mpi_call = call;
        }
    }

    pub(super) fn update_mpi_calls(&mut self, is_stopped: &dyn Fn(u32) -> bool) {
        if self.time_to_look_for_finalize().is_some_and(|time| time <= self.now) {
            self.mpi_calls.examined_request = self.mpi_calls.last_request.take();
            self.find_mpi_calls(&self.stopped_ranks(is_stopped));
        }
        if self.mpi_calls.deadline <= self.now {
            self.mpi_calls.awaited.clear();
        }
        if !self.is_finding_mpi_calls()
            && let Some(since) = self.mpi_calls.examined_request.take()
        {
            self.watch_mpi_finalize(since);
        }
    }

    fn watch_mpi_finalize(&mut self, since: Duration) {
        if !self.find_calls(|call| matches!(call.wait, Wait::MpiFinalize | Wait::Barrier)).is_empty() {
            return;
        }
        let mut running =
            self.ranks.values().filter(|rank| rank.is_running() && rank.stage == Stage::Initialized);
        let Some(rank) = running.find(|rank| rank.mpi_call == MpiCall::Finalize) else { return };
        let rank = rank.info.number;
        let caller = Caller { call: self.new_call(), rank, function: "MPI_Finalize" };
        self.add_call(&caller, String::new(), "", Wait::MpiFinalize);
        if let Some(call) = self.calls.get_mut(&caller.call) {
            call.schedule.restart(since);
        }
    }
}
