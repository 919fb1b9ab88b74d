//! An agent with one rank, and no sockets.

use pmishim::agent::service::{Action, Output, Service};
use pmishim::front::wire::Conversation;
use pmishim::protocol::agent::{Arrival, JobInfo, Order, RankInfo, Response};

/// The link answers every request as if it had found nothing.
pub fn replies_to(mut requests: &[u8]) -> Vec<Vec<u8>> {
    let job = JobInfo { size: 1, local_ranks: vec![0], local_size: 1, ..JobInfo::default() };
    let rank = RankInfo { has_joined: true, is_traced: true, value_max: 1024, ..RankInfo::default() };
    let mut service = Service::default();
    service.agent.arrive(Arrival { job, rank });
    let mut conversation = Conversation::new(true);
    let mut replies = Vec::new();
    loop {
        service.serve_wire(1, 0, &mut conversation, &mut requests);
        let outputs = service.take_outputs();
        if outputs.is_empty() {
            return replies;
        }
        for output in outputs {
            match output {
                Output::Reply { bytes, .. } => replies.push(bytes),
                Output::Action(Action::Order { order: Order::Ask { call, .. }, .. }) => {
                    service.agent.wrapper_responded(call, Ok(Response::Value(None)));
                }
                _ => {}
            }
        }
    }
}
