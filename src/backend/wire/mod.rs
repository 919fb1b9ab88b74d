//! The PMI-1 wire protocol, as Hydra, Flux, `srun --mpi=pmi2` and `pmishim run` serve it.

mod connection;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use self::connection::{Connection, succeeded};
use super::keyed::{self, Keyed, Store};
use super::select::{Evidence, Joining, Provider};
use super::{Backend, Exchange, Job, Pairs, Program, Sink, not_published};
use crate::model::error::{Error, Result};
use crate::model::layout::{Layout, MAPPING_KEY};
use crate::model::text::{self, quoted};
use crate::node::folder::NodeDir;
use crate::observe::watchdog::Scope;
use crate::protocol::wire1::{self as wire, Message};
use crate::settings::launcher::{number, variable};
use crate::sys::socket::{self, Socket};

/// Slurm takes a request in one read of this size.
const REQUEST_LIMIT: usize = 1023;

pub struct Wire;

/// The socket on `PMI_FD`, or why there is none. `None` if the variable is unset.
pub(super) fn inherited_socket() -> Option<Result<(i32, Socket), String>> {
    let text = variable("PMI_FD")?;
    let descriptor = text.trim().parse().map_err(|_| "is no number");
    let socket = descriptor.and_then(|descriptor| Ok((descriptor, Socket::inherited(descriptor)?)));
    Some(socket.map_err(|why| {
        format!("PMI_FD={text} {why}, so it is left over from another launch or a wrapper closed it")
    }))
}

impl Provider for Wire {
    fn evidence(&self) -> Evidence {
        match (inherited_socket(), variable("PMI_PORT")) {
            (Some(Ok((descriptor, _))), _) => Evidence::Found(format!("PMI_FD={descriptor} is a socket")),
            (_, Some(address)) if variable("PMI_ID").is_some() => {
                Evidence::Found(format!("PMI_PORT={address} is set"))
            }
            (Some(Err(why)), _) => Evidence::Stale(why),
            (None, Some(_)) => Evidence::Missing("PMI_PORT is set, but PMI_ID is not".into()),
            (None, None) => Evidence::Missing("neither PMI_FD nor PMI_PORT is set".into()),
        }
    }

    fn connect(&self, joining: Joining<'_>) -> Result<Arc<dyn Backend>> {
        const ADVICE: &str = "The launcher's daemon on this node does not answer. \
            Check that it is running, and that PMI_FD or PMI_PORT was not inherited from another job";
        joining.now("greeting the PMI server", Scope::Node, ADVICE);
        let (connection, descriptor, (rank, size)) = match inherited_socket() {
            Some(Ok((descriptor, socket))) => {
                let required = |name| {
                    number(name)
                        .ok_or_else(|| Error::failed(format!("PMI_FD is set, but {name} is not a number")))
                };
                let place = (required("PMI_RANK")?.into(), required("PMI_SIZE")?.into());
                (Connection::new(socket, format!("PMI_FD={descriptor}"))?, Some(descriptor), place)
            }
            _ => {
                let connection = Connection::to_port(&variable("PMI_PORT").unwrap_or_default())?;
                let place = introduce(&connection)?;
                (connection, None, place)
            }
        };
        let client = Client::greet(connection, Job::new(Vec::new(), rank, size)?, descriptor)?;
        // A program that this rank executes must not speak in its name.
        descriptor.into_iter().for_each(|descriptor| socket::set_inheritable(descriptor, false));
        Ok(Arc::new(client))
    }
}

/// Hydra's handshake on `PMI_PORT`, which gives rank and size.
fn introduce(connection: &Connection) -> Result<(i64, i64)> {
    let id = number("PMI_ID").ok_or_else(|| Error::failed("PMI_PORT is set, but PMI_ID is not a number"))?;
    connection.demand("initack", &[("pmiid", id.to_string().as_bytes())], "initack")?;
    let settings = [connection.ask(b"", "set")?, connection.ask(b"", "set")?, connection.ask(b"", "set")?];
    let setting = |name| settings.iter().find_map(|setting| setting.number(name)).unwrap_or(-1);
    Ok((setting("rank"), setting("size")))
}

struct Server {
    connection: Connection,
    kvsname: Vec<u8>,
    key_room: usize,
    value_room: usize,
    /// Our own server has no limit on a line, and replaces a key that is put again.
    is_ours: bool,
}

impl Server {
    fn put_request(&self, key: &[u8], value: &[u8]) -> Vec<u8> {
        wire::line("put", &[("kvsname", &self.kvsname), ("key", key), ("value", value)])
    }
}

impl Store for Server {
    fn key_room(&self) -> usize {
        self.key_room
    }

    fn value_room(&self, key: &[u8]) -> usize {
        let line_room = if self.is_ours {
            usize::MAX
        } else {
            REQUEST_LIMIT.saturating_sub(self.put_request(key, b"").len())
        };
        self.value_room.min(line_room)
    }

    /// Hydra takes a backslash for an escape, and does not put it back.
    fn carries(&self, byte: u8) -> bool {
        byte != b'\\'
    }

    fn replaces(&self) -> bool {
        self.is_ours
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let reply = self.connection.ask(&self.put_request(key, value), "put_result")?;
        if succeeded(&reply) {
            Ok(())
        } else {
            Err(self.connection.refusal(&format!("the put of {}", quoted(key)), &reply))
        }
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let reply = self
            .connection
            .ask(&wire::line("get", &[("kvsname", &self.kvsname), ("key", key)]), "get_result")?;
        Ok(reply.value().filter(|_| succeeded(&reply)).map(|value| {
            // Hydra 4.1.1 and 4.2.0 add fields after the value (flux-core#6072).
            let trailers: [&[u8]; 3] = [b" found=TRUE", b" msg=success", b" rc=0"];
            let strip = |value: &'_ [u8]| {
                trailers.iter().find_map(|trailer| Some(value.strip_suffix(*trailer)?.len()))
            };
            let mut length = value.len();
            while let Some(shorter) = strip(&value[..length]) {
                length = shorter;
            }
            value[..length].to_vec()
        }))
    }
}

struct Client {
    job: Job,
    keyed: Keyed<Server>,
    descriptor: Option<i32>,
    node_dir: Option<Arc<NodeDir>>,
}

impl Client {
    fn greet(connection: Connection, mut job: Job, descriptor: Option<i32>) -> Result<Self> {
        // Slurm wants exactly these fields, in this order.
        connection.demand("init", &[("pmi_version", b"1"), ("pmi_subversion", b"1")], "response_to_init")?;
        let maxes = connection.demand("get_maxes", &[], "maxes")?;
        let name = connection.demand("get_my_kvsname", &[], "my_kvsname")?;
        job.name = name.field("kvsname").ok_or_else(|| connection.refusal("get_my_kvsname", &name))?.to_vec();
        let optional = |command, expected, field| -> Result<Option<i32>> {
            Ok(Some(connection.ask(&wire::line(command, &[]), expected)?)
                .filter(succeeded)
                .and_then(|reply| reply.number(field)))
        };
        // Slurm answers -1 for the first, and Hydra for the second.
        job.appnum = optional("get_appnum", "appnum", "appnum")?.unwrap_or(0).max(0);
        job.universe_size =
            job.size.max(optional("get_universe_size", "universe_size", "size")?.unwrap_or(0).max(0) as u32);
        job.spawned = number("PMI_SPAWNED").is_some_and(|spawned| spawned != 0);

        let room = |field| maxes.number::<usize>(field).unwrap_or(0).saturating_sub(1);
        let node_dir = maxes.field(wire::NODE_DIR_FIELD).and_then(text::percent_decode);
        let (key_room, value_room) = (room("keylen_max").min(255), room("vallen_max"));
        let server = Server {
            connection,
            kvsname: job.name.clone(),
            key_room,
            value_room,
            is_ours: node_dir.is_some(),
        };
        if key_room.min(server.value_room(&vec![b'k'; key_room])) < keyed::SMALLEST_LIMIT {
            return Err(Error::failed(format!(
                "the PMI server's limits leave no room for keys and values: {}",
                quoted(&maxes.0)
            )));
        }
        let node_dir = node_dir.filter(|_| !crate::sys::process::is_privileged());
        let node_dir = node_dir.map(|path| Arc::new(NodeDir::at(OsString::from_vec(path).into())));
        Ok(Self { keyed: Keyed::of_launcher(server, job.rank), job, descriptor, node_dir })
    }

    fn connection(&self) -> &Connection {
        &self.keyed.store.connection
    }

    fn ask_name_service(
        &self,
        command: &str,
        service: &[u8],
        port: Option<&[u8]>,
        expected: &str,
    ) -> Result<Message> {
        let (service, port) = (self.keyed.encode_key(service), port.map(|port| self.keyed.encode_text(port)));
        let fields: Vec<(&str, &[u8])> = [("service", &service[..])]
            .into_iter()
            .chain(port.as_deref().map(|port| ("port", port)))
            .collect();
        let request = wire::line(command, &fields);
        if request.len() > REQUEST_LIMIT && !self.keyed.store.is_ours {
            return Err(Error::failed(format!(
                "the port is too long for the PMI server's {REQUEST_LIMIT}-byte requests"
            )));
        }
        self.connection().ask(&request, expected)
    }
}

impl Backend for Client {
    fn job(&self) -> &Job {
        &self.job
    }

    fn layout(&self) -> Result<Option<Layout>> {
        Ok(self.keyed.store.get(MAPPING_KEY)?.and_then(|mapping| Layout::parse(&mapping, self.job.size)))
    }

    fn node_dir(&self) -> Option<Arc<NodeDir>> {
        self.node_dir.clone()
    }

    fn job_attribute(&self, name: &[u8]) -> Result<Option<Vec<u8>>> {
        self.keyed.launchers_own(name)
    }

    fn exchange(&self) -> Exchange<'_> {
        Exchange::ByKey(&self.keyed)
    }

    fn barrier(&self, number: u32, object: &[u8], _: Sink<'_>) -> Result<()> {
        self.keyed.send(number, object)?;
        self.connection().demand("barrier_in", &[], "barrier_out").map(drop)
    }

    fn reports_stalls(&self) -> bool {
        self.keyed.store.is_ours
    }

    fn publish(&self, service: &[u8], port: &[u8]) -> Result<()> {
        let reply = self.ask_name_service("publish_name", service, Some(port), "publish_result")?;
        let advice = "The name is taken, or the launcher's name service is not supported, as under Flux";
        if succeeded(&reply) {
            Ok(())
        } else {
            Err(self.connection().refusal("publish_name", &reply).with_advice(advice))
        }
    }

    fn unpublish(&self, service: &[u8]) -> Result<()> {
        let reply = self.ask_name_service("unpublish_name", service, None, "unpublish_result")?;
        if succeeded(&reply) {
            Ok(())
        } else {
            Err(not_published(service, format_args!(": {}", quoted(&reply.0))))
        }
    }

    fn lookup(&self, service: &[u8]) -> Result<Vec<u8>> {
        let reply = self.ask_name_service("lookup_name", service, None, "lookup_result")?;
        let port =
            reply.field("port").filter(|_| succeeded(&reply)).map(|port| keyed::decode_text(port.to_vec()));
        port.ok_or_else(|| not_published(service, format_args!(": {}", quoted(&reply.0))))
    }

    fn spawn(&self, programs: &[Program], preput: &Pairs) -> Result<()> {
        let info = programs.iter().flat_map(|program| &program.info).flat_map(|(key, value)| [key, value]);
        let words =
            programs.iter().flat_map(|program| [&program.command].into_iter().chain(&program.arguments));
        if let Some(word) = words.chain(info).find(|word| word.contains(&b'\n') || word.ends_with(b"endcmd"))
        {
            return Err(Error::failed(format!(
                "the wire protocol cannot carry {} in a spawn request",
                quoted(word)
            )));
        }
        let preput = self.keyed.encode_pairs(preput);
        let request = |(index, program)| wire::spawn_request(program, index, programs.len(), &preput);
        let reply = self
            .connection()
            .ask(&programs.iter().enumerate().flat_map(request).collect::<Vec<u8>>(), "spawn_result")?;
        let advice = "The program cannot be started, or spawning is not supported, as under Flux";
        if succeeded(&reply) {
            Ok(())
        } else {
            Err(self.connection().refusal("spawn", &reply).with_advice(advice))
        }
    }

    /// The message has been printed already, and servers disagree on the field for it.
    fn abort(&self, code: i32, _: &[u8]) {
        self.connection().tell(&wire::line("abort", &[("exitcode", code.to_string().as_bytes())]));
    }

    /// `PMI_FD` stays open, since `pmishim run` allows another init on it.
    fn finalize(&self) -> Result<()> {
        self.descriptor.into_iter().for_each(|descriptor| socket::set_inheritable(descriptor, true));
        self.connection().demand("finalize", &[], "finalize_ack").map(drop)
    }
}
