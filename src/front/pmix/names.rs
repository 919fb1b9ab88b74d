//! Published names.

use std::time::{Duration, Instant};

use super::hosting::{Context, status_of};
use crate::protocol::agent::{Function, NameRequest, Request, Response};
use crate::sys::pmix::Published;
use crate::sys::pmix::replies::{LookupReply, StatusReply};
use crate::sys::pmix::types;

fn function(name: &str, key: &[u8]) -> Function {
    Function::traced(name, &[("key", key.into())])
}

pub fn publish(context: &Context, rank: u32, entries: Vec<Published>, reply: StatusReply) {
    if entries.iter().any(|entry| !entry.is_text) {
        return reply.send(types::ERR_NOT_SUPPORTED);
    }
    let mut result = Ok(Response::Done);
    for Published { key, value, .. } in entries {
        let function = function("PMIx_Publish", &key);
        result = result.and(context.agent.call(
            rank,
            function,
            Request::Name(NameRequest::Publish { service: key, port: value }),
        ));
    }
    reply.send(status_of(&result));
}

pub fn unpublish(context: &Context, rank: u32, keys: Vec<Vec<u8>>, reply: StatusReply) {
    let mut result = Ok(Response::Done);
    for key in keys {
        let function = function("PMIx_Unpublish", &key);
        result = result.and(context.agent.call(
            rank,
            function,
            Request::Name(NameRequest::Unpublish { service: key }),
        ));
    }
    reply.send(status_of(&result));
}

pub fn lookup(context: &Context, rank: u32, keys: Vec<Vec<u8>>, wait: Duration, reply: LookupReply) {
    let start = Instant::now();
    let mut found = Vec::new();
    for key in keys {
        let request =
            Request::AwaitName { service: key.clone(), limit: wait.saturating_sub(start.elapsed()) };
        if let Ok(Response::Value(Some(value))) =
            context.agent.call(rank, function("PMIx_Lookup", &key), request)
        {
            found.push(Published { key, value, is_text: true });
        }
    }
    reply.send(context.server.proc(types::RANK_WILDCARD), &found);
}
