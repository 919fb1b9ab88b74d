//! A function for each PMI-2 request. Each runs as the PMI function that it stands for, so it is traced and
//! watched like one.

use std::sync::atomic::AtomicBool;

use crate::front::Service;
use crate::model::error::{Error, Result, Status};
use crate::observe::call::Call;
use crate::observe::trace::Arg;
use crate::protocol::wire2::{self, Reply, Request};
use crate::session::{Process, Session, Space, limits};

pub fn waits_for_others(request: &Request) -> bool {
    match request.command.as_str() {
        "kvs-fence" | "ring" | "spawn" => true,
        "info-getnodeattr" => request.is_true("wait"),
        _ => false,
    }
}

/// `is_cancelled` comes with a request that [`waits_for_others`].
pub fn answer(service: &Service, request: &Request, is_cancelled: Option<&AtomicBool>) -> Vec<u8> {
    let exchange = Exchange { process: &service.process, request };
    let result = match request.command.as_str() {
        "fullinit" => exchange.init(),
        "job-getid" => exchange.job_id(),
        "kvs-put" => exchange.put(),
        "kvs-fence" => exchange.fence(),
        "kvs-get" => exchange.get(),
        "ring" => exchange.ring(),
        "info-putnodeattr" => exchange.put_node_attribute(),
        "info-getnodeattr" => exchange.node_attribute(is_cancelled),
        "info-getjobattr" => exchange.job_attribute(),
        "name-publish" => exchange.publish(),
        "name-unpublish" => exchange.unpublish(),
        "name-lookup" => exchange.lookup(),
        "spawn" => exchange.spawn(service),
        "job-connect" => exchange.connect(),
        "job-disconnect" => exchange.disconnect(),
        command => {
            let error = Error::failed(format!("{command} is no PMI-2 request"));
            log::error!("the program's {error}");
            Err(error)
        }
    };
    match result {
        Ok(reply) => reply.into_bytes(),
        Err(error) => Reply::failure(request, &error).into_bytes(),
    }
}

struct Exchange<'a> {
    process: &'a Process,
    request: &'a Request,
}

impl<'a> Exchange<'a> {
    /// Runs `body`, which fills in the reply, as the PMI function `name`.
    fn call(
        &self,
        name: &'static str,
        args: &[Arg<'_>],
        body: impl FnOnce(&Session, &Call<'_>, &mut Reply) -> Result<()>,
    ) -> Result<Reply> {
        self.process.call(name, args, |session, call| {
            self.request.check()?;
            let mut reply = Reply::success(self.request);
            body(session, call, &mut reply)?;
            Ok(reply)
        })
    }

    /// A field as the trace shows it, under the name that the C function gives it.
    fn arg(&self, name: &'static str, field: &str) -> Arg<'a> {
        (name, self.request.field(field).into())
    }

    fn init(&self) -> Result<Reply> {
        self.call("PMI2_Init", &[], |session, call, reply| {
            let job = &session.job;
            call.returns("spawned", u32::from(job.spawned));
            call.returns("size", job.size);
            call.returns("rank", job.rank);
            call.returns("appnum", job.appnum);
            reply.add_number("pmi-version", 2)?;
            reply.add_number("pmi-subversion", 0)?;
            reply.add_number("rank", job.rank)?;
            reply.add_number("size", job.size)?;
            reply.add_number("appnum", job.appnum)?;
            if job.spawned {
                // Launchers do not say which job it was, and clients only look whether the field is there.
                reply.add("spawner-jobid", b"unknown")?;
            }
            reply.add("debugged", b"FALSE")?;
            reply.add("pmiverbose", b"FALSE")
        })
    }

    fn job_id(&self) -> Result<Reply> {
        self.call("PMI2_Job_GetId", &[], |session, call, reply| {
            if let Some(id) = session.id_from_parent(call)? {
                call.returns("id", &id[..]);
                return reply.add("jobid", &id);
            }
            // The alias is as good as the name, and every client can read it.
            let mut id = session.kvsname(limits::NAME_MAX);
            if reply.add("jobid", id).is_err() {
                id = session.alias();
                reply.add("jobid", id)?;
            }
            call.returns("id", id);
            Ok(())
        })
    }

    fn put(&self) -> Result<Reply> {
        self.call("PMI2_KVS_Put", &[self.arg("key", "key"), self.arg("value", "value")], |session, _, _| {
            session.put(&Space::Job, self.request.required("key")?, self.request.required("value")?)
        })
    }

    fn fence(&self) -> Result<Reply> {
        self.call("PMI2_KVS_Fence", &[], |session, call, _| session.barrier(call))
    }

    fn get(&self) -> Result<Reply> {
        let source = self.request.number("srcid").unwrap_or(-1);
        let args = [self.arg("job", "jobid"), ("source", source.into()), self.arg("key", "key")];
        let result = self.call("PMI2_KVS_Get", &args, |session, call, reply| {
            let job = self.request.field("jobid").unwrap_or_default();
            let key = self.request.required("key")?;
            if let Some(value) = session.get_from_job(call, job, key)? {
                return add_found(call, reply, &value);
            }
            let value = session.get(call, &session.space(call, job)?, key, source.try_into().ok())?;
            add_found(call, reply, &value)
        });
        match result {
            // The trace shows it as the C function's error, but on the wire it is none.
            Err(error) if error.status == Status::InvalidKey => {
                let mut reply = Reply::success(self.request);
                reply.add("found", b"FALSE")?;
                Ok(reply)
            }
            _ => result,
        }
    }

    fn ring(&self) -> Result<Reply> {
        self.call("PMIX_Ring", &[self.arg("value", "ring-left")], |session, call, reply| {
            let value = self.request.required("ring-left")?;
            if self.request.number("ring-count") != Some(1) || self.request.required("ring-right")? != value {
                return Err(Error::failed("a ring request must stand for one rank, with one value"));
            }
            let (left, right) = session.ring(call, value)?;
            reply.add_number("ring-count", session.job.rank)?;
            reply.add("ring-left", &left)?;
            reply.add("ring-right", &right)?;
            call.returns("left", &left[..]);
            call.returns("right", &right[..]);
            Ok(())
        })
    }

    fn put_node_attribute(&self) -> Result<Reply> {
        let args = [self.arg("name", "key"), self.arg("value", "value")];
        self.call("PMI2_Info_PutNodeAttr", &args, |session, call, _| {
            session.put_node_attribute(call, self.request.required("key")?, self.request.required("value")?)
        })
    }

    fn node_attribute(&self, is_cancelled: Option<&AtomicBool>) -> Result<Reply> {
        let args = [self.arg("name", "key"), ("wait", u32::from(is_cancelled.is_some()).into())];
        self.call("PMI2_Info_GetNodeAttr", &args, |session, call, reply| {
            let name = self.request.required("key")?;
            let attribute = match is_cancelled {
                Some(is_cancelled) => session.await_node_attribute(call, name, is_cancelled)?,
                None => session.node_attribute(call, name, false)?,
            };
            add_attribute(call, reply, attribute)
        })
    }

    fn job_attribute(&self) -> Result<Reply> {
        self.call("PMI2_Info_GetJobAttr", &[self.arg("name", "key")], |session, call, reply| {
            add_attribute(call, reply, session.job_attribute(call, self.request.required("key")?)?)
        })
    }

    fn publish(&self) -> Result<Reply> {
        let args = [self.arg("service", "name"), self.arg("port", "port")];
        self.call("PMI2_Nameserv_publish", &args, |session, call, _| {
            session.publish(call, self.request.required("name")?, self.request.required("port")?)
        })
    }

    fn unpublish(&self) -> Result<Reply> {
        self.call("PMI2_Nameserv_unpublish", &[self.arg("service", "name")], |session, call, _| {
            session.unpublish(call, self.request.required("name")?)
        })
    }

    fn lookup(&self) -> Result<Reply> {
        self.call("PMI2_Nameserv_lookup", &[self.arg("service", "name")], |session, call, reply| {
            let port = session.lookup(call, self.request.required("name")?)?;
            // MPICH reads the first, and Slurm's client the second.
            reply.add("port", &port)?;
            reply.add("value", &port)?;
            call.returns("port", &port[..]);
            Ok(())
        })
    }

    fn spawn(&self, service: &Service) -> Result<Reply> {
        let args = [("count", self.request.number("ncmds").unwrap_or(0).into())];
        self.call("PMI2_Job_Spawn", &args, |session, call, reply| {
            let mut spawn = service.served(wire2::spawn::parse(self.request)?);
            let id = session.name_spawned_job(&mut spawn);
            // Slurm's client ignores the status of this reply.
            session.spawn(call, &spawn).map_err(|error| Error { loud: true, ..error })?;
            reply.add("jobid", &id)
        })
    }

    fn connect(&self) -> Result<Reply> {
        self.call("PMI2_Job_Connect", &[self.arg("job", "jobid")], |session, call, reply| {
            session.connect(call, self.request.required("jobid")?)?;
            reply.add("kvscopy", b"FALSE")
        })
    }

    fn disconnect(&self) -> Result<Reply> {
        self.call("PMI2_Job_Disconnect", &[self.arg("job", "jobid")], |session, call, _| {
            session.disconnect(call, self.request.required("jobid")?)
        })
    }
}

fn add_found(call: &Call<'_>, reply: &mut Reply, value: &[u8]) -> Result<()> {
    reply.add("found", b"TRUE")?;
    reply.add("value", value)?;
    call.returns("value", value);
    Ok(())
}

fn add_attribute(call: &Call<'_>, reply: &mut Reply, attribute: Option<Vec<u8>>) -> Result<()> {
    match attribute {
        Some(value) => add_found(call, reply, &value),
        None => {
            call.returns("found", 0);
            reply.add("found", b"FALSE")
        }
    }
}
