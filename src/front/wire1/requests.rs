//! A function for each PMI-1 request. Each runs as the PMI function that it stands for, so it is traced and
//! watched like one.

use std::collections::BTreeMap;

use crate::front::Service;
use crate::model::error::{Error, Result, Status};
use crate::model::job::Spawn;
use crate::model::layout::Layout;
use crate::observe::call::Call;
use crate::protocol::extension;
use crate::protocol::wire1::{self, Message};
use crate::session::{Process, Session, limits};

/// With its newline.
pub type Reply = Vec<u8>;

/// Older MPICH reads `info` in the name service's replies, and `msg` in any failure.
fn reply(command: &str, status: Status, fields: &[(&str, &[u8])]) -> Reply {
    let code = (status as i32).to_string();
    let mut all: Vec<(&str, &[u8])> = vec![("rc", code.as_bytes())];
    if matches!(command, "publish_result" | "unpublish_result" | "lookup_result") {
        all.push(("info", if status == Status::Success { b"ok" } else { b"fail" }));
    }
    if status != Status::Success {
        all.push(("msg", b"failed"));
    }
    all.extend(fields);
    wire1::line(command, &all)
}

pub fn success(command: &str, fields: &[(&str, &[u8])]) -> Reply {
    reply(command, Status::Success, fields)
}

pub fn refusal(command: &str) -> Reply {
    reply(command, Status::Fail, &[])
}

fn reply_with_status(command: &str, result: Result<()>) -> Reply {
    match result {
        Ok(()) => success(command, &[]),
        Err(error) => reply(command, error.status, &[]),
    }
}

fn reply_with_field(command: &str, name: &str, result: Result<Vec<u8>>) -> Reply {
    match result {
        Ok(value) => success(command, &[(name, &value)]),
        Err(error) => reply(command, error.status, &[]),
    }
}

/// A rank that calls the library directly can put a newline, which would pass for a second reply.
fn one_line(call: &Call<'_>, name: &'static str, text: &[u8]) -> Result<Vec<u8>> {
    if text.contains(&b'\n') {
        return Err(Error::failed(format!(
            "the {name} holds a newline, which the wire protocol cannot carry"
        )));
    }
    call.returns(name, text);
    Ok(text.to_vec())
}

pub fn maxes(process: &Process) -> Reply {
    let value_max = process.observer.settings.value_max;
    _ = process.call("PMI_KVS_Get_value_length_max", &[], |_, call| {
        call.returns("length", value_max as u32);
        Ok(())
    });
    success(
        "maxes",
        &[
            ("kvsname_max", limits::NAME_MAX.to_string().as_bytes()),
            ("keylen_max", limits::KEY_MAX.to_string().as_bytes()),
            ("vallen_max", value_max.to_string().as_bytes()),
            (extension::OFFER_FIELD, extension::VERSION),
        ],
    )
}

pub fn appnum(process: &Process) -> Reply {
    let appnum = process.call("PMI_Get_appnum", &[], |session, call| {
        call.returns("appnum", session.job.appnum);
        Ok(session.job.appnum.to_string().into_bytes())
    });
    reply_with_field("appnum", "appnum", appnum)
}

pub fn universe_size(process: &Process) -> Reply {
    let size = process.call("PMI_Get_universe_size", &[], |session, call| {
        call.returns("size", session.job.universe_size);
        Ok(session.job.universe_size.to_string().into_bytes())
    });
    reply_with_field("universe_size", "size", size)
}

/// It must be one word, and short: older clients build a whole put in 1024 bytes. It need not be ASCII: a
/// Flux broker parses it as its job's id.
pub fn kvsname(process: &Process) -> Reply {
    let name = process.call("PMI_KVS_Get_my_name", &[], |session, call| {
        let is_word = session.job.name.iter().all(|&byte| byte > b' ' && byte != 0x7f && byte != b'\\');
        one_line(call, "kvsname", if is_word { session.kvsname(64) } else { session.alias() })
    });
    reply_with_field("my_kvsname", "kvsname", name)
}

/// An addition of Intel MPI's. The reply has a second line, whose length with its newline the first gives.
pub fn ranks_to_hosts(process: &Process) -> Reply {
    let hosts = process.call("PMI_Get_ranks2hosts", &[], |session, call| match session.layout(call)? {
        Some(layout) => Ok(describe_hosts(process, session, layout)),
        None => Ok(Vec::new()),
    });
    let hosts = hosts.unwrap_or_default();
    let list = hosts.concat();
    format!("put_ranks2hosts {} {}\n{list}\n", list.len() + 1, hosts.len()).into_bytes()
}

/// `LENGTH NAME RANK,RANK, ` for each node. One whose name the launcher does not give is called by its number.
fn describe_hosts(process: &Process, session: &Session, layout: &Layout) -> Vec<String> {
    let mut ranks_of_node: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
    for (rank, node) in layout.node_of_each_rank().enumerate() {
        ranks_of_node.entry(node).or_default().push(rank as u32);
    }
    let mut hosts = Vec::new();
    for (node, ranks) in ranks_of_node {
        let name = match session.host_of(ranks[0]) {
            Some(name) => name,
            None if ranks.contains(&session.job.rank) => process.observer.identity.host.clone(),
            None => format!("node-{node}"),
        };
        let name = name.replace(char::is_whitespace, "_");
        let mut host = format!("{} {name} ", name.len());
        for rank in ranks {
            host += &format!("{rank},");
        }
        hosts.push(host + " ");
    }
    hosts
}

pub fn put(process: &Process, request: &Message) -> Reply {
    let kvsname = request.field("kvsname").unwrap_or_default();
    let key = request.field("key").unwrap_or_default();
    let value = request.value().unwrap_or_default();
    let args = [("kvsname", kvsname.into()), ("key", key.into()), ("value", value.into())];
    let put = process
        .call("PMI_KVS_Put", &args, |session, call| session.put(&session.space(call, kvsname)?, key, value));
    reply_with_status("put_result", put)
}

pub fn get(process: &Process, request: &Message) -> Reply {
    let kvsname = request.field("kvsname").unwrap_or_default();
    let key = request.field("key").unwrap_or_default();
    let args = [("kvsname", kvsname.into()), ("key", key.into())];
    let value = process.call("PMI_KVS_Get", &args, |session, call| {
        one_line(call, "value", &session.get(call, &session.space(call, kvsname)?, key, None)?)
    });
    reply_with_field("get_result", "value", value)
}

/// `None` if the barrier failed, which must end the job: MPICH takes any `barrier_out` for success.
pub fn barrier(process: &Process) -> Option<Reply> {
    process.call("PMI_Barrier", &[], Session::barrier).ok()?;
    Some(success("barrier_out", &[]))
}

pub fn publish(process: &Process, request: &Message) -> Reply {
    let service = request.field("service").unwrap_or_default();
    let port = request.field("port").unwrap_or_default();
    let args = [("service", service.into()), ("port", port.into())];
    let published =
        process.call("PMI_Publish_name", &args, |session, call| session.publish(call, service, port));
    reply_with_status("publish_result", published)
}

pub fn unpublish(process: &Process, request: &Message) -> Reply {
    let service = request.field("service").unwrap_or_default();
    let args = [("service", service.into())];
    let unpublished =
        process.call("PMI_Unpublish_name", &args, |session, call| session.unpublish(call, service));
    reply_with_status("unpublish_result", unpublished)
}

pub fn lookup(process: &Process, request: &Message) -> Reply {
    let service = request.field("service").unwrap_or_default();
    let args = [("service", service.into())];
    let port = process.call("PMI_Lookup_name", &args, |session, call| {
        one_line(call, "port", &session.lookup(call, service)?)
    });
    reply_with_field("lookup_result", "port", port)
}

pub fn spawn(service: &Service, spawn: Spawn) -> Reply {
    reply_with_status("spawn_result", service.spawn(spawn))
}
