//! Published names. A rank's wrapper serves them where it can, and otherwise the hub does.

use std::time::Duration;

use super::{Agent, CallId, Caller, Wait, nap};
use crate::link::message::HubRequest;
use crate::model::error::Result;
use crate::observe::advice;
use crate::protocol::agent::{NameRequest, Order, Response, WrapperRequest};
use crate::session::{limits, names};

#[derive(PartialEq)]
pub struct NameCall {
    request: NameRequest,
    step: Step,
    /// Until then a lookup is tried again and again, since no launcher can be asked to wait.
    waits_until: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Wrapper,
    Hub,
    SharedDir,
    Napping { until: Duration },
}

impl NameCall {
    pub fn next_deadline(&self) -> Option<Duration> {
        if let Step::Napping { until } = self.step { Some(until) } else { None }
    }
}

impl Agent {
    pub(super) fn begin_name_call(
        &mut self,
        caller: &Caller<'_>,
        request: NameRequest,
        time_to_wait: Duration,
    ) -> Result<Option<Response>> {
        let detail = names::describe(request.service())?;
        if let NameRequest::Publish { port, .. } = &request {
            limits::check_port(port)?;
        }
        let advice = if time_to_wait.is_zero() { advice::LAUNCHER_IS_SILENT } else { advice::NAME };
        let call =
            NameCall { request, step: Step::Wrapper, waits_until: self.now.saturating_add(time_to_wait) };
        self.block(caller, detail, advice, Wait::Name(call))?;
        self.take_name_step(caller.call, Step::Wrapper);
        Ok(None)
    }

    fn take_name_step(&mut self, call: CallId, step: Step) {
        let Some(waiting) = self.calls.get_mut(&call) else { return };
        let Wait::Name(name_call) = &mut waiting.wait else { return };
        name_call.step = step;
        let (rank, request) = (waiting.rank, name_call.request.clone());
        match step {
            Step::Wrapper => self.order(rank, Order::Ask { call, request: WrapperRequest::Name(request) }),
            Step::Hub => self.ask_hub(call, HubRequest::Name(request)),
            Step::SharedDir => {
                self.order(rank, Order::Ask { call, request: WrapperRequest::SharedName(request) })
            }
            Step::Napping { .. } => {}
        }
    }

    pub(super) fn name_step_ended(&mut self, call: CallId, result: Result<Response>) {
        let waiting = &self.calls[&call];
        let Wait::Name(name_call) = &waiting.wait else { return };
        match (name_call.step, result) {
            (Step::Wrapper, Ok(Response::Unserved)) => self.take_name_step(call, Step::Hub),
            (Step::Hub, Ok(Response::Done | Response::Value(None))) => {
                self.take_name_step(call, Step::SharedDir)
            }
            // Of all failures, only an absent name is quiet.
            (_, Err(error)) if !error.loud && self.now < name_call.waits_until => {
                let until = self.now + nap(self.now - waiting.schedule.since());
                self.take_name_step(call, Step::Napping { until });
            }
            (_, result) => self.respond(call, result),
        }
    }

    pub(super) fn look_up_names_again(&mut self) {
        let now = self.now;
        let is_due = |wait: &Wait| matches!(wait, Wait::Name(call) if call.next_deadline().is_some_and(|time| time <= now));
        for call in self.find_calls(|call| is_due(&call.wait)) {
            self.take_name_step(call, Step::Wrapper);
        }
    }
}
