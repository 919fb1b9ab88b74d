//! Gets of data that no fence has brought. The rank's own node is asked for it.

use super::hosting::{Context, status_of};
use crate::model::error::Result;
use crate::protocol::agent::{FromClient, Function, Request};
use crate::session::absent_key;
use crate::sys::pmix::replies::DataReply;
use crate::sys::workers::Workers;

/// A client can ask for every rank's data at once, and the agent lets only so many calls wait.
const MOST_AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Gets {
    lanes: [Workers; MOST_AT_ONCE],
}

impl Gets {
    pub fn get(&self, context: &'static Context, rank: u32, reply: DataReply) {
        context.check_started(self.lanes[rank as usize % MOST_AT_ONCE].run_in_turn(move || {
            let data = ask_other_node(context, rank);
            reply.send(status_of(&data), data.unwrap_or_default());
        }));
    }
}

fn ask_other_node(context: &Context, rank: u32) -> Result<Vec<u8>> {
    if rank >= context.job.size() {
        return Err(absent_key());
    }
    // libpmix does not say who asks.
    let function = Function::traced("PMIx_Get", &[("rank", rank.into())]);
    let request = Request::RankData { rank, generation: context.generation };
    context
        .call_as_any_rank(context.job.local_ranks()[0], &function, &request)?
        .value()?
        .ok_or_else(absent_key)
}

/// For another node. The answer goes once the rank has committed.
pub fn give(context: &'static Context, fetch: u64, rank: u32) {
    context
        .server
        .request_data(rank, move |data| _ = context.agent.send(&FromClient::RankData { fetch, data }));
}
