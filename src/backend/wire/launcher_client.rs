//! A job joined through a launcher's wire server, with its short lines and its few safe characters.

use std::sync::Arc;

use super::connection::{Connection, succeeded};
use crate::backend::keyed::{self, Keyed, PutHistory, Store};
use crate::backend::{Backend, Exchange, Sink, WHO_CAN_SPAWN, not_published};
use crate::launcher;
use crate::model::error::{Error, Result};
use crate::model::job::{Job, Spawn};
use crate::model::layout::{Layout, MAPPING_KEY};
use crate::model::text::quoted;
use crate::protocol::wire1::{self, Message};

/// Slurm takes a request in one read of this size.
const REQUEST_LIMIT: usize = 1023;

struct Server {
    connection: Connection,
    kvsname: Vec<u8>,
    key_room: usize,
    value_room: usize,
}

impl Server {
    fn put_request(&self, key: &[u8], value: &[u8]) -> Vec<u8> {
        wire1::line("put", &[("kvsname", &self.kvsname), ("key", key), ("value", value)])
    }
}

impl Store for Server {
    fn key_room(&self) -> usize {
        self.key_room
    }

    fn value_room(&self, key: &[u8]) -> usize {
        self.value_room.min(REQUEST_LIMIT.saturating_sub(self.put_request(key, b"").len()))
    }

    /// Hydra takes a backslash for an escape, and does not put it back.
    fn carries(&self, byte: u8) -> bool {
        byte != b'\\'
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let reply = self.connection.ask(&self.put_request(key, value), "put_result")?;
        if !succeeded(&reply) {
            return Err(self.connection.refusal(&format!("the put of {}", quoted(key)), &reply));
        }
        Ok(())
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let request = wire1::line("get", &[("kvsname", &self.kvsname), ("key", key)]);
        let reply = self.connection.ask(&request, "get_result")?;
        match reply.value() {
            Some(value) if succeeded(&reply) => Ok(Some(without_trailing_fields(value).to_vec())),
            _ => Ok(None),
        }
    }
}

/// Hydra 4.1.1 and 4.2.0 add fields after the value (flux-core#6072).
fn without_trailing_fields(mut value: &[u8]) -> &[u8] {
    const FIELDS: [&[u8]; 3] = [b" found=TRUE", b" msg=success", b" rc=0"];
    while let Some(shorter) = FIELDS.iter().find_map(|field| value.strip_suffix(*field)) {
        value = shorter;
    }
    value
}

pub struct LauncherClient {
    job: Job,
    keyed: Keyed<Server>,
}

impl LauncherClient {
    pub fn join(
        connection: Connection,
        mut job: Job,
        maxes: &Message,
        history: Arc<PutHistory>,
    ) -> Result<Self> {
        let reply = connection.demand("get_my_kvsname", &[], "my_kvsname")?;
        let Some(kvsname) = reply.field("kvsname") else {
            return Err(connection.refusal("get_my_kvsname", &reply));
        };
        job.name = kvsname.to_vec();
        let key_room = maxes.number::<usize>("keylen_max").unwrap_or(0).saturating_sub(1).min(255);
        let value_room = maxes.number::<usize>("vallen_max").unwrap_or(0).saturating_sub(1);
        let server = Server { connection, kvsname: job.name.clone(), key_room, value_room };
        if key_room.min(server.value_room(&vec![b'k'; key_room])) < keyed::SMALLEST_LIMIT {
            return Err(Error::failed(format!(
                "the PMI server's limits leave no room for keys and values: {}",
                quoted(&maxes.0)
            )));
        }
        Ok(Self { keyed: Keyed::new(server, job.rank, history), job })
    }

    fn connection(&self) -> &Connection {
        &self.keyed.store.connection
    }

    /// For the two requests that name only the service.
    fn ask_about(&self, service: &[u8], command: &str, expected: &str) -> Result<Message> {
        let request = wire1::line(command, &[("service", &self.keyed.encode_key(service))]);
        let reply = self.connection().ask(&request, expected)?;
        if succeeded(&reply) { Ok(reply) } else { Err(not_published(service, Some(quoted(&reply.0)))) }
    }

    /// Whether the server parses as Hydra 4.1 and later do. Nothing but a trial tells them from Hydra 4.0.
    fn takes_backslash_for_escape(&self) -> Result<bool> {
        let key = keyed::marked('b', &self.job.rank.to_string());
        self.keyed.store.put(&key, br"a\\b")?;
        Ok(self.keyed.store.get(&key)?.is_some_and(|value| value != br"a\\b"))
    }

    /// Changes a command, argument or hint of a spawn so that it arrives as it is.
    fn protect(&self, word: &mut Vec<u8>) -> Result<()> {
        let refusal =
            || Error::failed(format!("the wire protocol cannot carry {} in a spawn request", quoted(&*word)));
        if word.contains(&b'\n') || word.ends_with(b"endcmd") {
            return Err(refusal());
        }
        if (word.is_empty() || word.contains(&b'\\')) && self.takes_backslash_for_escape()? {
            // Such a server ends the job at an empty field.
            if word.is_empty() {
                return Err(refusal());
            }
            *word = word.split(|&byte| byte == b'\\').collect::<Vec<_>>().join(&br"\\"[..]);
        }
        Ok(())
    }
}

impl Backend for LauncherClient {
    fn job(&self) -> &Job {
        &self.job
    }

    fn layout(&self) -> Result<Option<Layout>> {
        let Some(mapping) = self.keyed.store.get(MAPPING_KEY)? else { return Ok(None) };
        Ok(Layout::parse(&mapping, self.job.size))
    }

    fn job_attribute(&self, name: &[u8]) -> Result<Option<Vec<u8>>> {
        self.keyed.launchers_own(name)
    }

    fn exchange(&self) -> Exchange<'_> {
        Exchange::ByKey(&self.keyed)
    }

    fn barrier(&self, number: u32, object: &[u8], _: Sink<'_>) -> Result<()> {
        self.keyed.send(number, object)?;
        self.connection().barrier()
    }

    /// Slurm names a job after its step. A trial would cost srun three connections from every rank.
    fn is_sure_of_name_service(&self) -> bool {
        launcher::slurm_step().is_some_and(|step| step.to_string().as_bytes() == self.job.name)
    }

    fn publish(&self, service: &[u8], port: &[u8]) -> Result<()> {
        const ADVICE: &str = "The name is taken, or the launcher has no name service";
        let service = self.keyed.encode_key(service);
        let request =
            wire1::line("publish_name", &[("service", &service), ("port", &self.keyed.encode_text(port))]);
        if request.len() > REQUEST_LIMIT {
            return Err(Error::failed(format!(
                "the port is too long for the PMI server's {REQUEST_LIMIT}-byte requests"
            )));
        }
        let reply = self.connection().ask(&request, "publish_result")?;
        if !succeeded(&reply) {
            return Err(self.connection().refusal("publish_name", &reply).with_advice(ADVICE));
        }
        Ok(())
    }

    fn unpublish(&self, service: &[u8]) -> Result<()> {
        self.ask_about(service, "unpublish_name", "unpublish_result")?;
        Ok(())
    }

    fn lookup(&self, service: &[u8]) -> Result<Vec<u8>> {
        let reply = self.ask_about(service, "lookup_name", "lookup_result")?;
        match reply.field("port") {
            Some(port) => Ok(keyed::decode_text(port.to_vec())),
            None => Err(not_published(service, Some(quoted(&reply.0)))),
        }
    }

    fn spawn(&self, spawn: &Spawn) -> Result<()> {
        const ADVICE: &str = "The program cannot be started, or spawning is not supported, as under Flux";
        let mut spawn = self.keyed.encode_preput(spawn);
        for program in &mut spawn.programs {
            self.protect(&mut program.command)?;
            for argument in &mut program.arguments {
                self.protect(argument)?;
            }
            for (key, value) in &mut program.info {
                self.protect(key)?;
                self.protect(value)?;
            }
        }
        let reply = self.connection().ask(&wire1::spawn::request(&spawn), "spawn_result")?;
        if !succeeded(&reply) {
            return Err(self
                .connection()
                .refusal("spawn", &reply)
                .with_advice(ADVICE)
                .with_advice(WHO_CAN_SPAWN));
        }
        Ok(())
    }

    fn abort(&self, code: i32, _: &[u8]) {
        self.connection().abort(code);
        // Hydra kills us. If we exit first, its proxy may go while mpiexec still writes to it, and mpiexec then
        // dies of SIGPIPE with neither our status nor our last output.
        if launcher::hydra::is_present(launcher::OWN) {
            std::thread::sleep(std::time::Duration::from_millis(500));
        }
    }

    fn finalize(&self) -> Result<()> {
        self.connection().finalize()
    }
}
