//! One call of a client, from its request to its reply, as steps that the agent takes in turn.

use crate::model::error::{Error, Result, Status};
use crate::protocol::agent::{self, Datum, Function, Request, Response, ToClient, WrapperRequest};
use crate::session::absent_key;

/// With its protocol's framing. Empty if the client gets none.
pub type ReplyBytes = Vec<u8>;
/// Goes on with the agent's response.
pub type Continuation = Box<dyn FnOnce(Response) -> Result<Step>>;

pub struct ClientCall {
    pub function: Function,
    /// Whether the client's later requests are served while this one waits.
    pub is_concurrent: bool,
    pub first_step: Result<Step>,
    pub on_failure: OnFailure,
}

pub enum Step {
    Ask(Request, Continuation),
    /// `outputs` are for the trace.
    Reply {
        bytes: ReplyBytes,
        outputs: Vec<(&'static str, Datum)>,
    },
}

pub enum OnFailure {
    Reply(Box<dyn FnOnce(&Error) -> ReplyBytes>),
    /// For a barrier whose client takes any reply for success, as MPICH does.
    EndJob,
}

impl Step {
    pub fn ask(request: Request, then: impl FnOnce(Response) -> Result<Self> + 'static) -> Result<Self> {
        Ok(Self::Ask(request, Box::new(then)))
    }

    pub fn ask_wrapper(
        request: WrapperRequest,
        then: impl FnOnce(Response) -> Result<Self> + 'static,
    ) -> Result<Self> {
        Self::ask(Request::Wrapper(request), then)
    }

    /// Replies with `bytes` once `request` has succeeded.
    pub fn confirm(request: Request, bytes: ReplyBytes) -> Result<Self> {
        Self::ask(request, |_| Self::reply(bytes, Vec::new()))
    }

    pub fn reply(bytes: ReplyBytes, outputs: Vec<(&'static str, Datum)>) -> Result<Self> {
        Ok(Self::Reply { bytes, outputs })
    }
}

impl ClientCall {
    /// For a client that sends the agent's own requests: our library, or the PMIx server.
    pub fn direct(id: Option<u64>, function: Function, request: Request) -> Self {
        let reply = move |result| id.map_or(Vec::new(), |id| agent::encode(&ToClient { id, result }));
        let is_get = matches!(request, Request::Get { .. });
        let first_step = Step::ask(request, move |response| match &response {
            // The trace shows that as the C function's error.
            Response::Value(None) if is_get => Err(absent_key()),
            Response::Value(Some(value)) => {
                let outputs = vec![("value", value[..].into())];
                Step::reply(reply(Ok(response)), outputs)
            }
            _ => Step::reply(reply(Ok(response)), Vec::new()),
        });
        let refusal = move |error: &Error| {
            if is_get && error.status == Status::InvalidKey {
                return reply(Ok(Response::Value(None)));
            }
            // The wrapper has already told the user of a failure that needs telling.
            reply(Err(Error { loud: false, ..error.clone() }))
        };
        Self { function, is_concurrent: true, first_step, on_failure: OnFailure::Reply(Box::new(refusal)) }
    }
}
