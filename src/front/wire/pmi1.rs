//! Translates each PMI-1 request. It is traced and watched as the PMI function that it stands for.

use std::io;

use super::ServedRank;
use crate::front::call::{ClientCall, OnFailure, ReplyBytes, Step};
use crate::model::error::{Error, Result, Status};
use crate::model::job::Spawn;
use crate::model::layout::MAPPING_KEY;
use crate::model::text::{self, quoted};
use crate::protocol::agent::{
    self, Abort, Datum, Function, Host, Interface, NameRequest, Request, Response, WrapperRequest,
};
use crate::protocol::wire1::{self, Message};
use crate::session::{Space, absent_key, alias_of, limits};

/// Older clients build a whole put in 1024 bytes.
const LONGEST_KVSNAME: usize = 63;

pub fn translate(request: &Message, served: ServedRank<'_>) -> io::Result<ClientCall> {
    let field = |name| request.field(name).unwrap_or_default();
    let call = match field("cmd") {
        b"initack" => introduce(served),
        b"get_maxes" => maxes(served),
        b"get_appnum" => {
            let appnum = served.rank.appnum.map_or(-1, i64::from);
            number("PMI_Get_appnum", "appnum", "appnum", appnum)
        }
        b"get_universe_size" => {
            number("PMI_Get_universe_size", "universe_size", "size", served.job.universe_size.into())
        }
        b"get_my_kvsname" => kvsname(served),
        b"get_ranks2hosts" => ranks_to_hosts(),
        b"put" => put(field("kvsname"), field("key"), request.value().unwrap_or_default(), served),
        b"get" => get(field("kvsname"), field("key"), served),
        b"barrier_in" => match request.field("group") {
            Some(group) => group_barrier(group, served)?,
            None => barrier(),
        },
        b"publish_name" => publish(field("service"), field("port")),
        b"unpublish_name" => unpublish(field("service")),
        b"lookup_name" => lookup(field("service")),
        b"finalize" => confirmed(Function::untraced("PMI_Finalize"), "finalize_ack", Request::Finalize),
        b"abort" => abort(request),
        _ => {
            return Err(io::Error::other(format!(
                "it sent {}, which is no PMI-1 request",
                request.excerpt()
            )));
        }
    };
    Ok(call)
}

/// Older MPICH reads `info` in the name service's replies, and `msg` in any failure.
fn reply(command: &str, status: Status, fields: &[(&str, &[u8])]) -> ReplyBytes {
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

fn success(command: &str, fields: &[(&str, &[u8])]) -> ReplyBytes {
    reply(command, Status::Success, fields)
}

/// A call whose reply is `command`, also if it fails.
fn call(function: Function, command: &'static str, first_step: Result<Step>) -> ClientCall {
    let on_failure = OnFailure::Reply(Box::new(move |error| reply(command, error.status, &[])));
    ClientCall { function, is_concurrent: false, first_step, on_failure }
}

/// The same, where the reply has nothing but the status of `request`.
fn confirmed(function: Function, command: &'static str, request: Request) -> ClientCall {
    call(function, command, Step::confirm(request, success(command, &[])))
}

/// A rank that calls the library directly can put a newline, which would pass for a second reply.
fn reply_with_text(command: &str, name: &'static str, text: &[u8]) -> Result<Step> {
    if text.contains(&b'\n') {
        return Err(Error::failed(format!(
            "the {name} holds a newline, which the wire protocol cannot carry"
        )));
    }
    Step::reply(success(command, &[(name, text)]), vec![(name, text.into())])
}

fn number(function: &str, command: &'static str, name: &'static str, number: i64) -> ClientCall {
    let bytes = success(command, &[(name, number.to_string().as_bytes())]);
    call(Function::traced(function, &[]), command, Step::reply(bytes, vec![(name, Datum::Number(number))]))
}

/// Hydra's handshake on `PMI_PORT`. Each rank has a port of its own, so the client's id says nothing new.
fn introduce(served: ServedRank<'_>) -> ClientCall {
    let (size, rank) = (served.job.size, served.rank.number);
    let lines = format!("cmd=initack\ncmd=set size={size}\ncmd=set rank={rank}\ncmd=set debug=0\n");
    call(Function::untraced("PMI_Init"), "initack", Step::reply(lines.into_bytes(), Vec::new()))
}

pub fn greet(request: &Message, accepts_version_1_2: bool) -> ClientCall {
    let greeting = |subversion: &[u8]| {
        Step::reply(
            success("response_to_init", &[("pmi_version", b"1"), ("pmi_subversion", subversion)]),
            Vec::new(),
        )
    };
    let first_step = if request.field("pmi_version").unwrap_or(b"1") != b"1" {
        Err(Error::failed(format!(
            "the program sent {}, and only versions 1 and 2 are served",
            request.excerpt()
        )))
    } else {
        Step::ask(Request::Init, move |_| greeting(if accepts_version_1_2 { b"2" } else { b"1" }))
    };
    call(Function::untraced("PMI_Init"), "response_to_init", first_step)
}

fn maxes(served: ServedRank<'_>) -> ClientCall {
    let value_max = served.rank.value_max as u32;
    let bytes = success(
        "maxes",
        &[
            ("kvsname_max", limits::NAME_MAX.to_string().as_bytes()),
            ("keylen_max", limits::KEY_MAX.to_string().as_bytes()),
            ("vallen_max", value_max.to_string().as_bytes()),
            (agent::OFFER_FIELD, agent::VERSION.as_bytes()),
        ],
    );
    let function = Function::traced("PMI_KVS_Get_value_length_max", &[]);
    call(function, "maxes", Step::reply(bytes, vec![("length", value_max.into())]))
}

/// It must be one short word. It need not be ASCII: a Flux broker parses it as its job's id.
fn kvsname(served: ServedRank<'_>) -> ClientCall {
    let name = &served.job.name;
    let is_word = name.iter().all(|&byte| byte > b' ' && byte != 0x7f && byte != b'\\');
    let name = if is_word && name.len() <= LONGEST_KVSNAME { name.clone() } else { alias_of(name) };
    call(
        Function::traced("PMI_KVS_Get_my_name", &[]),
        "my_kvsname",
        reply_with_text("my_kvsname", "kvsname", &name),
    )
}

/// An addition of Intel MPI's.
fn ranks_to_hosts() -> ClientCall {
    ClientCall {
        function: Function::traced("PMI_Get_ranks2hosts", &[]),
        is_concurrent: false,
        first_step: Step::ask_wrapper(WrapperRequest::Hosts, |hosts| {
            Step::reply(list_hosts(&hosts.hosts()?), Vec::new())
        }),
        on_failure: OnFailure::Reply(Box::new(|_| list_hosts(&[]))),
    }
}

/// The first line gives the length of the second, which has `LENGTH NAME RANK,RANK, ` for each node.
fn list_hosts(hosts: &[Host]) -> ReplyBytes {
    let mut list = String::new();
    for (number, host) in hosts.iter().enumerate() {
        let name = host.name.clone().unwrap_or(format!("node-{number}")).replace(char::is_whitespace, "_");
        list += &format!("{} {name} ", name.len());
        for rank in &host.ranks {
            list += &format!("{rank},");
        }
        list.push(' ');
    }
    format!("put_ranks2hosts {} {}\n{list}\n", list.len() + 1, hosts.len()).into_bytes()
}

pub fn put_request(space: &Space, key: &[u8], value: &[u8], served: ServedRank<'_>) -> Result<Request> {
    limits::check_key(key)?;
    limits::check_value(value, served.rank.value_max)?;
    Ok(Request::Put { key: space.stored_key(key).into_owned(), value: value.to_vec() })
}

pub fn get_request(
    kvsname: &[u8],
    key: &[u8],
    owner: Option<u32>,
    served: ServedRank<'_>,
) -> Result<Request> {
    limits::check_key(key)?;
    match Space::named(kvsname, &alias_of(&served.job.name)) {
        Space::Job if key == MAPPING_KEY => {
            Ok(Request::Wrapper(WrapperRequest::JobAttribute { name: key.to_vec() }))
        }
        _ if key == limits::NONEXISTENT_KEY => Err(absent_key()),
        space => Ok(Request::Get { key: space.stored_key(key).into_owned(), owner }),
    }
}

fn put(kvsname: &[u8], key: &[u8], value: &[u8], served: ServedRank<'_>) -> ClientCall {
    let args = [("kvsname", kvsname.into()), ("key", key.into()), ("value", value.into())];
    let request = put_request(&Space::named(kvsname, &alias_of(&served.job.name)), key, value, served);
    let first_step = request.and_then(|request| Step::confirm(request, success("put_result", &[])));
    call(Function::traced("PMI_KVS_Put", &args), "put_result", first_step)
}

fn get(kvsname: &[u8], key: &[u8], served: ServedRank<'_>) -> ClientCall {
    let then =
        |found: Response| reply_with_text("get_result", "value", &found.value()?.ok_or_else(absent_key)?);
    let first_step = get_request(kvsname, key, None, served).and_then(|request| Step::ask(request, then));
    call(
        Function::traced("PMI_KVS_Get", &[("kvsname", kvsname.into()), ("key", key.into())]),
        "get_result",
        first_step,
    )
}

fn barrier() -> ClientCall {
    let call = confirmed(Function::traced("PMI_Barrier", &[]), "barrier_out", Request::Barrier);
    ClientCall { on_failure: OnFailure::EndJob, ..call }
}

/// PMI 1.2, as MPICH 5 has it: `group=0,4,8:TAG`, `group=WORLD:TAG` or `group=NODE:TAG`.
fn group_barrier(group: &[u8], served: ServedRank<'_>) -> io::Result<ClientCall> {
    let Some((members, number)) = parse_group(group, served) else {
        let excerpt = quoted(&group[..group.len().min(200)]);
        return Err(io::Error::other(format!(
            "it sent a barrier of {excerpt}, which is no group with a tag"
        )));
    };
    let bytes = wire1::line("barrier_out", &[("tag", number.to_string().as_bytes())]);
    // MPICH sends 0 for no tag.
    let tag = if number == 0 { Vec::new() } else { number.to_string().into_bytes() };
    Ok(ClientCall {
        function: Function::traced("PMI_Barrier_group", &[("group", group.into())]),
        is_concurrent: true,
        first_step: Step::confirm(Request::GroupBarrier { members, tag }, bytes),
        on_failure: OnFailure::EndJob,
    })
}

fn parse_group(group: &[u8], served: ServedRank<'_>) -> Option<(Vec<u32>, i64)> {
    let (list, tag) = std::str::from_utf8(group).ok()?.split_once(':')?;
    let mut members = Vec::new();
    match list {
        "WORLD" => members.extend(0..served.job.size),
        "NODE" => members.extend(&served.job.local_ranks),
        _ => {
            for rank in list.split(',') {
                members.push(text::number::<u32>(rank.as_bytes())?);
            }
        }
    }
    Some((members, text::number(tag.as_bytes())?))
}

fn publish(service: &[u8], port: &[u8]) -> ClientCall {
    let function =
        Function::traced("PMI_Publish_name", &[("service", service.into()), ("port", port.into())]);
    let request = NameRequest::Publish { service: service.to_vec(), port: port.to_vec() };
    confirmed(function, "publish_result", Request::Name(request))
}

fn unpublish(service: &[u8]) -> ClientCall {
    let function = Function::traced("PMI_Unpublish_name", &[("service", service.into())]);
    confirmed(
        function,
        "unpublish_result",
        Request::Name(NameRequest::Unpublish { service: service.to_vec() }),
    )
}

fn lookup(service: &[u8]) -> ClientCall {
    let first_step = Step::ask(Request::Name(NameRequest::Lookup { service: service.to_vec() }), |port| {
        reply_with_text("lookup_result", "port", &port.value()?.unwrap_or_default())
    });
    call(Function::traced("PMI_Lookup_name", &[("service", service.into())]), "lookup_result", first_step)
}

pub fn spawn(spawn: Spawn) -> ClientCall {
    let function = Function::traced("PMI_Spawn_multiple", &[("count", (spawn.programs.len() as u32).into())]);
    confirmed(
        function,
        "spawn_result",
        Request::Wrapper(WrapperRequest::Spawn { spawn, interface: Interface::Pmi1 }),
    )
}

/// Hydra's clients call the text `message`, and Flux's `error_msg`.
fn abort(request: &Message) -> ClientCall {
    let message = request.rest_after("message").or_else(|| request.rest_after("error_msg"));
    abort_call(Abort {
        interface: Interface::Pmi1,
        code: Some(request.number("exitcode").unwrap_or(1)),
        may_succeed: true,
        message: message.unwrap_or_default().to_vec(),
    })
}

/// The wrapper traces it, as it ends the job.
pub fn abort_call(abort: Abort) -> ClientCall {
    ClientCall::direct(None, Function::untraced("PMI_Abort"), Request::Abort(abort))
}
