//! Translates each PMI-2 request. It is traced and watched as the PMI function that it stands for.

use std::collections::HashSet;
use std::io;

use super::ServedRank;
use super::pmi1::{abort_call, get_request, put_request};
use crate::front::call::{ClientCall, OnFailure, Step};
use crate::model::error::{Error, Result, Status};
use crate::protocol::agent::{Abort, Function, Interface, NameRequest, Request, Response, WrapperRequest};
use crate::protocol::wire1;
use crate::protocol::wire2::{self, Dialect, Reply};
use crate::session::{Space, absent_key, alias_of, limits, missing_contribution, ring_key};

/// One client, from its greeting on.
pub struct Pmi2Session {
    dialect: Dialect,
    /// The jobs that it has asked to connect to. Any other id means its own.
    other_jobs: HashSet<Vec<u8>>,
}

pub fn greet() -> ClientCall {
    let fields: [(&str, &[u8]); 3] = [("rc", b"0"), ("pmi_version", b"2"), ("pmi_subversion", b"0")];
    ClientCall {
        function: Function::untraced("PMI2_Init"),
        is_concurrent: false,
        first_step: Step::confirm(Request::Init, wire1::line("response_to_init", &fields)),
        on_failure: OnFailure::EndJob,
    }
}

impl Pmi2Session {
    pub fn new() -> Self {
        Self { dialect: Dialect::Slurm, other_jobs: HashSet::new() }
    }

    pub fn translate(&mut self, message: &[u8], served: ServedRank<'_>) -> io::Result<ClientCall> {
        let mut request = wire2::Request::parse(message, self.dialect)?;
        match request.command.as_str() {
            "abort" => return Ok(abort(&request)),
            "fullinit" => self.dialect = Dialect::of_client(&request),
            "job-connect" => self.other_jobs.extend(request.field("jobid").map(Vec::from)),
            _ => {}
        }
        request.dialect = self.dialect;
        let exchange = Exchange { request: &request, reply: Reply::success(&request), served };
        Ok(ClientCall {
            function: function_of(&request),
            is_concurrent: waits_for_others(&request),
            first_step: request.check().and_then(|()| exchange.first_step(&self.other_jobs)),
            on_failure: OnFailure::Reply(Box::new(move |error| refusal(&request, error))),
        })
    }
}

fn waits_for_others(request: &wire2::Request) -> bool {
    match request.command.as_str() {
        "kvs-fence" | "ring" | "spawn" => true,
        "info-getnodeattr" => request.is_true("wait"),
        _ => false,
    }
}

/// The trace shows each field under the name that the C function gives it.
fn function_of(request: &wire2::Request) -> Function {
    let text = |name, field| (name, request.field(field).into());
    let number = |name, field, default| (name, request.number(field).unwrap_or(default).into());
    match request.command.as_str() {
        "fullinit" => Function::traced("PMI2_Init", &[]),
        "job-getid" => Function::traced("PMI2_Job_GetId", &[]),
        "kvs-put" => Function::traced("PMI2_KVS_Put", &[text("key", "key"), text("value", "value")]),
        "kvs-fence" => Function::traced("PMI2_KVS_Fence", &[]),
        "kvs-get" => Function::traced(
            "PMI2_KVS_Get",
            &[text("job", "jobid"), number("source", "srcid", -1), text("key", "key")],
        ),
        "ring" => Function::traced("PMIX_Ring", &[text("value", "ring-left")]),
        "info-putnodeattr" => {
            Function::traced("PMI2_Info_PutNodeAttr", &[text("name", "key"), text("value", "value")])
        }
        "info-getnodeattr" => {
            let wait = ("wait", u32::from(request.is_true("wait")).into());
            Function::traced("PMI2_Info_GetNodeAttr", &[text("name", "key"), wait])
        }
        "info-getjobattr" => Function::traced("PMI2_Info_GetJobAttr", &[text("name", "key")]),
        "name-publish" => {
            Function::traced("PMI2_Nameserv_publish", &[text("service", "name"), text("port", "port")])
        }
        "name-unpublish" => Function::traced("PMI2_Nameserv_unpublish", &[text("service", "name")]),
        "name-lookup" => Function::traced("PMI2_Nameserv_lookup", &[text("service", "name")]),
        "spawn" => Function::traced("PMI2_Job_Spawn", &[number("count", "ncmds", 0)]),
        "job-connect" => Function::traced("PMI2_Job_Connect", &[text("job", "jobid")]),
        "job-disconnect" => Function::traced("PMI2_Job_Disconnect", &[text("job", "jobid")]),
        "finalize" => Function::untraced("PMI2_Finalize"),
        _ => Function::untraced("the program's request"),
    }
}

fn refusal(request: &wire2::Request, error: &Error) -> Vec<u8> {
    // The trace shows an absent key as the C function's error, but on the wire it is none.
    if request.command == "kvs-get" && error.status == Status::InvalidKey {
        let mut reply = Reply::success(request);
        _ = reply.add("found", b"FALSE");
        return reply.into_bytes();
    }
    Reply::failure(request, error).into_bytes()
}

fn abort(request: &wire2::Request) -> ClientCall {
    abort_call(Abort {
        interface: Interface::Pmi2,
        code: request.number("exitcode"),
        // Slurm's client makes `isworld` of the same flag that it exits with.
        may_succeed: request.field("isworld") == Some(b"FALSE"),
        message: request.field("msg").or(request.field("message")).unwrap_or_default().to_vec(),
    })
}

/// A request, and the reply that is being filled in.
struct Exchange<'a> {
    request: &'a wire2::Request,
    reply: Reply,
    served: ServedRank<'a>,
}

impl Exchange<'_> {
    fn first_step(mut self, other_jobs: &HashSet<Vec<u8>>) -> Result<Step> {
        let request = self.request;
        let text = |field| request.required(field).map(Vec::from);
        match request.command.as_str() {
            "fullinit" => self.init(),
            "finalize" => self.confirm(Request::Finalize),
            "job-getid" => self.job_id(),
            "kvs-put" => {
                let put = put_request(&Space::Job, &text("key")?, &text("value")?, self.served)?;
                self.confirm(put)
            }
            "kvs-fence" => self.confirm(Request::Barrier),
            "kvs-get" => self.get(other_jobs),
            "ring" => self.ring(),
            "info-putnodeattr" => self.confirm(Request::Wrapper(WrapperRequest::PutNodeAttribute {
                name: text("key")?,
                value: text("value")?,
            })),
            "info-getnodeattr" if request.is_true("wait") => {
                self.attribute(Request::AwaitAttribute { name: text("key")? })
            }
            "info-getnodeattr" => {
                self.attribute(Request::Wrapper(WrapperRequest::NodeAttribute { name: text("key")? }))
            }
            "info-getjobattr" => {
                self.attribute(Request::Wrapper(WrapperRequest::JobAttribute { name: text("key")? }))
            }
            "name-publish" => self
                .confirm(Request::Name(NameRequest::Publish { service: text("name")?, port: text("port")? })),
            "name-unpublish" => {
                self.confirm(Request::Name(NameRequest::Unpublish { service: text("name")? }))
            }
            "name-lookup" => self.lookup(text("name")?),
            "spawn" => self.spawn(),
            "job-connect" => {
                self.reply.add("kvscopy", b"FALSE")?;
                self.confirm(Request::Connect { job: text("jobid")? })
            }
            "job-disconnect" => {
                self.confirm(Request::Wrapper(WrapperRequest::Disconnect { job: text("jobid")? }))
            }
            command => Err(Error::failed(format!("{command} is no PMI-2 request"))),
        }
    }

    fn confirm(self, request: Request) -> Result<Step> {
        Step::confirm(request, self.reply.into_bytes())
    }

    fn init(self) -> Result<Step> {
        let (mut reply, job, rank) = (self.reply, self.served.job, self.served.rank);
        let appnum = rank.appnum.map_or(-1, |appnum| appnum as i32);
        reply.add_number("pmi-version", 2)?;
        reply.add_number("pmi-subversion", 0)?;
        reply.add_number("rank", rank.number)?;
        reply.add_number("size", job.size)?;
        reply.add_number("appnum", appnum)?;
        if job.is_spawned {
            // Launchers do not say which job it was, and clients only look whether the field is there.
            reply.add("spawner-jobid", b"unknown")?;
        }
        reply.add("debugged", b"FALSE")?;
        reply.add("pmiverbose", b"FALSE")?;
        let outputs = vec![
            ("spawned", u32::from(job.is_spawned).into()),
            ("size", job.size.into()),
            ("rank", rank.number.into()),
            ("appnum", appnum.into()),
        ];
        Step::reply(reply.into_bytes(), outputs)
    }

    fn job_id(self) -> Result<Step> {
        let (mut reply, name) = (self.reply, self.served.job.name.clone());
        Step::ask_wrapper(WrapperRequest::IdFromParent, move |from_parent| {
            let mut id = from_parent.value()?.unwrap_or(name);
            // The alias is as good as the name, and every client can read it.
            if id.len() >= limits::NAME_MAX || reply.add("jobid", &id).is_err() {
                id = alias_of(&id);
                reply.add("jobid", &id)?;
            }
            Step::reply(reply.into_bytes(), vec![("id", id[..].into())])
        })
    }

    fn get(self, other_jobs: &HashSet<Vec<u8>>) -> Result<Step> {
        let job = self.request.field("jobid").unwrap_or_default().to_vec();
        let key = self.request.required("key")?.to_vec();
        let owner = self.request.number("srcid").and_then(|source| source.try_into().ok());
        let (reply, in_own_job) = (self.reply, get_request(&job, &key, owner, self.served)?);
        let get_in_own_job =
            |reply| Step::ask(in_own_job, |value| found(reply, &value.value()?.ok_or_else(absent_key)?));
        if !other_jobs.contains(&job) {
            return get_in_own_job(reply);
        }
        Step::ask_wrapper(WrapperRequest::GetFromJob { job, key }, |value| match value.value()? {
            Some(value) => found(reply, &value),
            None => get_in_own_job(reply),
        })
    }

    /// A put, a barrier and two gets, with the library's keys.
    fn ring(self) -> Result<Step> {
        let value = self.request.required("ring-left")?.to_vec();
        if self.request.number("ring-count") != Some(1) || self.request.required("ring-right")? != value {
            return Err(Error::failed("a ring request must stand for one rank, with one value"));
        }
        limits::check_value(&value, self.served.rank.value_max)?;
        let (rank, size, round) =
            (self.served.rank.number, self.served.job.size, self.served.barriers_reached);
        let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);
        let get = move |owner| Request::Get { key: ring_key(owner, round), owner: Some(owner) };
        let mut reply = self.reply;
        let finish = move |left_value: Response, right_value: Response| {
            let left = left_value.value()?.ok_or_else(|| missing_contribution(left))?;
            let right = right_value.value()?.ok_or_else(|| missing_contribution(right))?;
            reply.add_number("ring-count", rank)?;
            reply.add("ring-left", &left)?;
            reply.add("ring-right", &right)?;
            Step::reply(reply.into_bytes(), vec![("left", left[..].into()), ("right", right[..].into())])
        };
        let get_both =
            move |_| Step::ask(get(left), move |left| Step::ask(get(right), |right| finish(left, right)));
        Step::ask(Request::Put { key: ring_key(rank, round), value }, |_| {
            Step::ask(Request::Barrier, get_both)
        })
    }

    fn attribute(self, request: Request) -> Result<Step> {
        let mut reply = self.reply;
        Step::ask(request, move |value| match value.value()? {
            Some(value) => found(reply, &value),
            None => {
                reply.add("found", b"FALSE")?;
                Step::reply(reply.into_bytes(), vec![("found", 0.into())])
            }
        })
    }

    fn lookup(self, service: Vec<u8>) -> Result<Step> {
        let mut reply = self.reply;
        Step::ask(Request::Name(NameRequest::Lookup { service }), move |port| {
            let port = port.value()?.unwrap_or_default();
            // MPICH reads the first, and Slurm's client the second.
            reply.add("port", &port)?;
            reply.add("value", &port)?;
            Step::reply(reply.into_bytes(), vec![("port", port[..].into())])
        })
    }

    fn spawn(self) -> Result<Step> {
        let spawn = wire2::spawn::parse(self.request)?;
        let mut reply = self.reply;
        Step::ask_wrapper(WrapperRequest::Spawn { spawn, interface: Interface::Pmi2 }, move |id| {
            reply.add("jobid", &id.value()?.unwrap_or_default())?;
            Step::reply(reply.into_bytes(), Vec::new())
        })
    }
}

fn found(mut reply: Reply, value: &[u8]) -> Result<Step> {
    reply.add("found", b"TRUE")?;
    reply.add("value", value)?;
    Step::reply(reply.into_bytes(), vec![("value", value.into())])
}
