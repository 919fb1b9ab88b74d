//! Serves the PMI-1 wire protocol to one client from a session, for `pmishim run`.
//!
//! Each request runs as the PMI function that it stands for, so it is traced and watched like one.

use std::io::{self, BufRead};

use crate::backend::Program;
use crate::model::error::{Error, Result, Status};
use crate::model::text::{percent_encode, quoted};
use crate::observe::call::{self, Call};
use crate::observe::trace::Arg;
use crate::protocol::wire1::{self as wire, Message};
use crate::session::{KEY_MAX, Session};

/// How far the client has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Silent,
    Initialized,
    Finalized,
}

/// What the server needs from the program around it.
pub trait Host {
    fn send(&mut self, reply: &[u8]) -> io::Result<()>;
    /// Called before the client hears of the new stage.
    fn reached(&mut self, stage: Stage);
    /// Changes a program that the client spawns, so that it is served as well.
    fn wrap(&self, program: Program) -> Program;
    fn abort(&mut self, code: i32, message: &[u8]);
}

type Fields = Vec<(&'static str, Vec<u8>)>;

/// Answers requests until the client hangs up.
pub fn serve(session: &Session, requests: &mut impl BufRead, host: &mut impl Host) -> io::Result<()> {
    let mut programs = Vec::new();
    while let Some(request) = wire::read_line(requests, wire::LINE_LIMIT)?.map(Message) {
        let (command, result) = match request.field("cmd") {
            Some(b"abort") => {
                let message = request.rest_after("message").or_else(|| request.rest_after("error_msg"));
                host.abort(request.number("exitcode").unwrap_or(1), message.unwrap_or_default());
                continue;
            }
            Some(command) => {
                answer(session, command, &request, host).ok_or_else(|| not_understood(&request))?
            }
            None if request.field("mcmd") == Some(b"spawn") => {
                let spawn = wire::read_spawn_request(requests)?;
                programs.push(host.wrap(spawn.program));
                if !spawn.is_last {
                    continue;
                }
                let programs = std::mem::take(&mut programs);
                let count = [("count", (programs.len() as u32).into())];
                (
                    "spawn_result",
                    plain("PMI_Spawn_multiple", &count, |call| session.spawn(call, &programs, &spawn.preput)),
                )
            }
            None if request.0.trim_ascii().is_empty() => continue,
            None => return Err(not_understood(&request)),
        };
        host.send(&reply(command, result))?;
    }
    Ok(())
}

fn not_understood(request: &Message) -> io::Error {
    io::Error::other(format!(
        "it sent {}, which is no PMI-1 request",
        quoted(&request.0[..request.0.len().min(200)])
    ))
}

/// The reply's command and fields, or `None` for an unknown request.
fn answer(
    session: &Session,
    command: &[u8],
    request: &Message,
    host: &mut impl Host,
) -> Option<(&'static str, Result<Fields>)> {
    let field = |name| request.field(name).unwrap_or_default();
    let (kvsname, key, service) = (field("kvsname"), field("key"), field("service"));
    let number = |function, name, value: i64| {
        call::run(function, &[], |call| {
            call.returns(name, crate::observe::trace::Value::Int(value));
            Ok(vec![(name, value.to_string().into_bytes())])
        })
    };
    Some(match command {
        b"init" => ("response_to_init", greet(request).inspect(|_| host.reached(Stage::Initialized))),
        b"get_maxes" => {
            ("maxes", call::run("PMI_KVS_Get_value_length_max", &[], |call| maxes(session, call)))
        }
        b"get_appnum" => ("appnum", number("PMI_Get_appnum", "appnum", session.job.appnum.into())),
        b"get_universe_size" => {
            ("universe_size", number("PMI_Get_universe_size", "size", session.job.universe_size.into()))
        }
        b"get_my_kvsname" => {
            // It must be one word, and short: older clients build a whole put in 1024 bytes.
            let is_word = session.job.name.iter().all(|byte| byte.is_ascii_graphic() && *byte != b'\\');
            let name = if is_word { session.kvsname(64) } else { session.alias() };
            (
                "my_kvsname",
                call::run("PMI_KVS_Get_my_name", &[], |call| Ok(text_field(call, "kvsname", name))),
            )
        }
        b"put" => {
            let value = request.value().unwrap_or_default();
            let args = [("kvsname", kvsname.into()), ("key", key.into()), ("value", value.into())];
            (
                "put_result",
                plain("PMI_KVS_Put", &args, |call| session.put(&session.space(call, kvsname)?, key, value)),
            )
        }
        b"get" => {
            let get = |call: &Call<'_>| {
                session.get(call, &session.space(call, kvsname)?, key, None, |value| {
                    one_line(call, "value", value)
                })
            };
            ("get_result", call::run("PMI_KVS_Get", &[("kvsname", kvsname.into()), ("key", key.into())], get))
        }
        b"barrier_in" => ("barrier_out", barrier(session, request, host)),
        b"publish_name" => {
            let args = [("service", service.into()), ("port", field("port").into())];
            (
                "publish_result",
                plain("PMI_Publish_name", &args, |call| session.publish(call, service, field("port"))),
            )
        }
        b"unpublish_name" => (
            "unpublish_result",
            plain("PMI_Unpublish_name", &[("service", service.into())], |call| {
                session.unpublish(call, service)
            }),
        ),
        b"lookup_name" => {
            let lookup = |call: &Call<'_>| one_line(call, "port", &session.lookup(call, service)?);
            ("lookup_result", call::run("PMI_Lookup_name", &[("service", service.into())], lookup))
        }
        b"finalize" => {
            // The job is left when the client exits, so that it may init again.
            host.reached(Stage::Finalized);
            ("finalize_ack", Ok(Vec::new()))
        }
        _ => return None,
    })
}

fn greet(request: &Message) -> Result<Fields> {
    if request.field("pmi_version").is_some_and(|version| version != b"1") {
        log::error!(
            "the program asks for version 2 of the wire protocol, and only version 1 is served. For MPICH \
             set MPIR_CVAR_PMI_VERSION=1"
        );
        return Err(Error::quiet(Status::Fail, "only version 1 is served"));
    }
    Ok(vec![("pmi_version", b"1".to_vec()), ("pmi_subversion", b"1".to_vec())])
}

fn maxes(session: &Session, call: &Call<'_>) -> Result<Fields> {
    call.returns("length", session.value_max as u32);
    let limits = [("kvsname_max", 256), ("keylen_max", KEY_MAX), ("vallen_max", session.value_max)];
    let node_dir = percent_encode(session.node_dir(call)?.as_os_str().as_encoded_bytes(), |byte| {
        byte.is_ascii_graphic() && !b"=\\".contains(&byte)
    });
    Ok(limits
        .map(|(name, limit)| (name, limit.to_string().into_bytes()))
        .into_iter()
        .chain([(wire::NODE_DIR_FIELD, node_dir)])
        .collect())
}

fn barrier(session: &Session, request: &Message, host: &mut impl Host) -> Result<Fields> {
    if request.field("group").is_some_and(|group| group != b"WORLD") {
        return Err(Error::quiet(Status::Fail, "groups belong to version 1.2"));
    }
    // MPICH takes any barrier_out for success, whatever its rc.
    plain("PMI_Barrier", &[], |call| session.barrier(call))
        .inspect_err(|_| host.abort(1, b"a barrier failed"))
}

fn plain(
    function: &'static str,
    args: &[Arg<'_>],
    body: impl FnOnce(&Call<'_>) -> Result<()>,
) -> Result<Fields> {
    call::run(function, args, body).map(|()| Vec::new())
}

fn text_field(call: &Call<'_>, name: &'static str, text: &[u8]) -> Fields {
    call.returns(name, text);
    vec![(name, text.to_vec())]
}

/// A rank that calls the library directly can put a newline, which would pass for a second reply.
fn one_line(call: &Call<'_>, name: &'static str, text: &[u8]) -> Result<Fields> {
    if text.contains(&b'\n') {
        return Err(Error::failed(format!(
            "the {name} holds a newline, which the wire protocol cannot carry"
        )));
    }
    Ok(text_field(call, name, text))
}

fn reply(command: &str, result: Result<Fields>) -> Vec<u8> {
    let (status, fields) =
        result.map_or_else(|error| (error.status, Vec::new()), |fields| (Status::Success, fields));
    let code = (status as i32).to_string();
    // Older MPICH reads `info` in the name service's replies, and `msg` in any failure.
    let outcome: &[(&str, &[u8])] =
        match (command.ends_with("publish_result") || command == "lookup_result", status) {
            (true, Status::Success) => &[("info", b"ok")],
            (true, _) => &[("info", b"fail"), ("msg", b"failed")],
            (false, Status::Success) => &[],
            (false, _) => &[("msg", b"failed")],
        };
    let fields = fields.iter().map(|(name, value)| (*name, &value[..]));
    wire::line(
        command,
        &[("rc", code.as_bytes())]
            .into_iter()
            .chain(outcome.iter().copied())
            .chain(fields)
            .collect::<Vec<_>>(),
    )
}
