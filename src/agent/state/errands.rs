//! What the agent asks of a wrapper for itself, and not for a program's call.

use super::{Agent, CallId, Errand, Wait, has_ended};
use crate::model::error::Result;
use crate::protocol::agent::{Order, Response, WrapperRequest};

impl Agent {
    pub(super) fn send_on_errand(&mut self, rank: u32, errand: Errand, request: WrapperRequest) {
        let call = self.new_call();
        self.errands.insert(call, (rank, errand));
        self.order(rank, Order::Ask { call, request });
    }

    /// One whose wrapper can ask the launcher. If it is in a barrier there, the answer may have to wait for that.
    pub(super) fn rank_with_session(&self) -> Option<u32> {
        let is_in_barrier =
            |rank| self.calls.values().any(|call| call.rank == rank && call.wait == Wait::Barrier);
        let joined = self.ranks.values().filter(|rank| rank.has_wrapper() && rank.info.has_joined);
        joined.map(|rank| rank.info.number).min_by_key(|&rank| is_in_barrier(rank))
    }

    /// The answer to an [`Order::Ask`].
    pub fn wrapper_responded(&mut self, call: CallId, result: Result<Response>) {
        let Some((rank, errand)) = self.errands.remove(&call) else {
            return self.call_answered(call, result);
        };
        match errand {
            Errand::OfferCard => {}
            Errand::FindCard { is_in_exchange } => self.card_sought(is_in_exchange, result),
            Errand::FindMpiCall => self.mpi_call_found(rank, result),
            Errand::Inspect { answer } => self.inspected(answer, result),
            Errand::GuestsGet(link) => self.reply_to_guest(link, result),
        }
    }

    pub(super) fn cancel_errands(&mut self, rank: u32) {
        let own = self.errands.iter().filter(|(_, (owner, _))| *owner == rank);
        for call in own.map(|(&call, _)| call).collect::<Vec<_>>() {
            self.wrapper_responded(call, Err(has_ended(rank)));
        }
    }
}
