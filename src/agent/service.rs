//! Takes each call of a client through its steps, and has it traced. Like the state, it does no I/O.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

pub use super::state::Action;
use super::state::{Agent, CallId};
use crate::front::call::{ClientCall, Continuation, OnFailure, Step};
use crate::front::wire::{Conversation, ServedRank};
use crate::model::error::Result;
use crate::model::exit::OWN_FAILURE;
use crate::protocol::agent::{CallOutcome, CallRecord, Function, Order, Request};

/// Stands for one connection.
pub type ClientId = u64;

pub enum Output {
    Reply {
        client: ClientId,
        bytes: Vec<u8>,
    },
    /// Any that is not about a client's call.
    Action(Action),
}

#[derive(Default)]
pub struct Service {
    pub agent: Agent,
    calls: HashMap<CallId, (OpenCall, Continuation)>,
    /// Clients whose next request has to wait for the reply to their last.
    held: HashSet<ClientId>,
    outputs: Vec<Output>,
}

struct OpenCall {
    client: ClientId,
    rank: u32,
    function: Function,
    is_concurrent: bool,
    on_failure: OnFailure,
    began: Duration,
    barrier: Option<u32>,
    is_entry_traced: bool,
}

impl Service {
    /// Serves the requests at the front of `input`, which the program of `rank` has sent, as far as it can.
    pub fn serve_wire(
        &mut self,
        client: ClientId,
        rank: u32,
        conversation: &mut Conversation,
        input: &mut &[u8],
    ) {
        while !self.is_held(client) || Conversation::is_urgent(input) {
            let Some(info) = self.agent.rank(rank) else { return };
            let served = ServedRank {
                job: self.agent.job(),
                rank: info,
                barriers_reached: self.agent.barriers_reached(rank),
            };
            match conversation.next_call(input, served) {
                Ok(Some(call)) => self.start(client, rank, call),
                Ok(None) => return,
                Err(error) => {
                    self.held.insert(client);
                    *input = &[];
                    return self.agent.end_job_at(
                        rank,
                        OWN_FAILURE,
                        format!("cannot serve the program: {error}"),
                    );
                }
            }
        }
    }

    pub fn is_held(&self, client: ClientId) -> bool {
        self.held.contains(&client)
    }

    pub fn start(&mut self, client: ClientId, rank: u32, call: ClientCall) {
        // The next program on a socket must get no reply that was meant for the last.
        if matches!(call.first_step, Ok(Step::Ask(Request::Init, _))) {
            self.forget(client);
        }
        let ClientCall { function, is_concurrent, first_step, on_failure } = call;
        if !is_concurrent {
            self.held.insert(client);
        }
        let began = self.agent.now();
        let call = OpenCall {
            client,
            rank,
            function,
            is_concurrent,
            on_failure,
            began,
            barrier: None,
            is_entry_traced: false,
        };
        self.take_step(call, first_step);
        self.follow_agent();
    }

    pub fn forget(&mut self, client: ClientId) {
        self.calls.retain(|_, (call, _)| call.client != client);
        self.held.remove(&client);
    }

    pub fn take_outputs(&mut self) -> Vec<Output> {
        self.follow_agent();
        std::mem::take(&mut self.outputs)
    }

    fn follow_agent(&mut self) {
        while let Some(action) = self.agent.next_action() {
            match action {
                Action::Blocked { call, barrier } => self.trace_entry(call, barrier),
                Action::Respond { call, result } => {
                    if let Some((call, then)) = self.calls.remove(&call) {
                        self.take_step(call, result.and_then(then));
                    }
                }
                action => self.outputs.push(Output::Action(action)),
            }
        }
    }

    fn take_step(&mut self, call: OpenCall, step: Result<Step>) {
        let mut outcome =
            CallOutcome { outputs: Vec::new(), error: None, duration: self.agent.now() - call.began };
        let mut reply = Vec::new();
        match step {
            Ok(Step::Ask(request, then)) => {
                let id = self.agent.request(call.rank, &call.function.name, request);
                self.calls.insert(id, (call, then));
                return;
            }
            Ok(Step::Reply { bytes, outputs }) => {
                reply = bytes;
                outcome.outputs = outputs.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
            }
            Err(error) => outcome.error = Some(error),
        }
        let error = outcome.error.clone();
        if self.is_traced(&call) || error.as_ref().is_some_and(|error| error.loud) {
            let record =
                CallRecord { function: call.function, barrier: call.barrier, outcome: Some(outcome) };
            self.trace(call.rank, record);
        }
        match (error, call.on_failure) {
            (Some(error), OnFailure::Reply(refusal)) => reply = refusal(&error),
            (Some(error), OnFailure::EndJob) => {
                return self.agent.end_job_at(call.rank, 1, format!("a barrier failed: {error}"));
            }
            (None, _) => {}
        }
        if !call.is_concurrent {
            self.held.remove(&call.client);
        }
        self.outputs.push(Output::Reply { client: call.client, bytes: reply });
    }

    fn trace(&mut self, rank: u32, record: CallRecord) {
        self.outputs.push(Output::Action(Action::Order { rank, order: Order::Trace(record) }));
    }

    fn is_traced(&self, call: &OpenCall) -> bool {
        call.function.args.is_some() && self.agent.rank(call.rank).is_some_and(|rank| rank.is_traced)
    }

    /// So that the last line of a hung job names the call.
    fn trace_entry(&mut self, id: CallId, barrier: Option<u32>) {
        let Some((mut call, then)) = self.calls.remove(&id) else { return };
        if !call.is_entry_traced && self.is_traced(&call) {
            call.is_entry_traced = true;
            call.barrier = barrier;
            let record = CallRecord { function: call.function.clone(), barrier, outcome: None };
            self.trace(call.rank, record);
        }
        self.calls.insert(id, (call, then));
    }
}
