//! The PMI-1 wire protocol, as Hydra, Flux, `srun --mpi=pmi2` and `pmishim run` serve it.

mod connection;
mod launcher_client;
mod run_client;

use std::sync::Arc;

use self::connection::{Connection, succeeded};
use self::launcher_client::LauncherClient;
use self::run_client::RunClient;
use super::provider::{Evidence, Joining, Provider};
use super::{Backend, singleton};
use crate::launcher::{self, is_set, variable};
use crate::model::error::{Error, Result};
use crate::model::job::Job;
use crate::observe::watchdog::Scope;
use crate::protocol::{agent, wire1};
use crate::settings::Settings;

const ONE_PROGRAM_ONLY: &str = "If an earlier program of this task has used PMI, the launcher admits no second \
    one: put one `pmishim run` round the whole script";

pub struct Wire;

impl Provider for Wire {
    fn name(&self) -> &'static str {
        "wire"
    }

    fn evidence(&self, settings: &Settings) -> Evidence {
        let is_trusted = settings.asks_only_for(self.name());
        let socket = launcher::wire_socket(is_trusted);
        if let Some(Ok(wire)) = &socket {
            return Evidence::Found(format!("PMI_FD={} is a socket", wire.descriptor));
        }
        match (variable("PMI_PORT"), socket) {
            (Some(address), _) if is_set("PMI_ID") => match launcher::why_port_is_stale(&address) {
                Some(why) if !is_trusted => Evidence::Stale(why),
                _ => Evidence::Found(format!("PMI_PORT={address} is set")),
            },
            (_, Some(Err(why))) => Evidence::Stale(why),
            (Some(_), _) => Evidence::Missing("PMI_PORT is set, but PMI_ID is not".into()),
            (None, _) => Evidence::Missing("neither PMI_FD nor PMI_PORT is set".into()),
        }
    }

    fn connect(&self, joining: Joining<'_>) -> Result<Arc<dyn Backend>> {
        const ADVICE: &str = "The launcher's daemon on this node does not answer. \
            Check that it is running, and that PMI_FD or PMI_PORT was not inherited from another job";
        joining.announce("greeting the PMI server", Scope::Node, ADVICE);
        let (connection, mut job) =
            match launcher::wire_socket(joining.observer.settings.asks_only_for(self.name())) {
                Some(Ok(wire)) => {
                    let rank = required_number("PMI_FD", "PMI_RANK")?;
                    let size = required_number("PMI_FD", "PMI_SIZE")?;
                    (Connection::inherited(wire)?, Job::new(Vec::new(), rank, size)?)
                }
                _ => connect_to_port()?,
            };
        // Slurm wants exactly these fields, in this order.
        match connection.demand(
            "init",
            &[("pmi_version", b"1"), ("pmi_subversion", b"1")],
            "response_to_init",
        ) {
            // Launchers hang up when a task's first program finalizes. A job of one can do without.
            Err(_) if connection.has_hung_up() && job.size == 1 => return singleton::join(),
            Err(error) if connection.has_hung_up() => return Err(error.with_advice(ONE_PROGRAM_ONLY)),
            greeting => greeting?,
        };
        let maxes = connection.demand("get_maxes", &[], "maxes")?;
        job.set_appnum(optional_number(&connection, "get_appnum", "appnum", "appnum")?);
        job.set_universe_size(optional_number(&connection, "get_universe_size", "universe_size", "size")?);
        job.spawned = launcher::number("PMI_SPAWNED").unwrap_or(0) != 0;
        // A program that this rank executes must not speak in its name.
        connection.set_inheritable(false);

        if maxes.field(agent::OFFER_FIELD) == Some(agent::VERSION.as_bytes()) {
            return Ok(Arc::new(RunClient::join(connection, job)?));
        }
        Ok(Arc::new(LauncherClient::join(connection, job, &maxes, joining.history.puts.clone())?))
    }
}

fn required_number(evidence: &str, name: &str) -> Result<i64> {
    match launcher::number(name) {
        Some(number) => Ok(number.into()),
        None => Err(Error::failed(format!("{evidence} is set, but {name} is not a number"))),
    }
}

/// -1 if the server does not know, which is also what some answer then.
fn optional_number(connection: &Connection, command: &str, expected: &str, field: &str) -> Result<i64> {
    let reply = connection.ask(&wire1::line(command, &[]), expected)?;
    Ok(if succeeded(&reply) { reply.number(field).unwrap_or(-1) } else { -1 })
}

/// Hydra's handshake on `PMI_PORT`, which gives rank and size.
fn connect_to_port() -> Result<(Connection, Job)> {
    let id = required_number("PMI_PORT", "PMI_ID")?;
    let connection = Connection::to_port(&variable("PMI_PORT").unwrap_or_default())?;
    connection.demand("initack", &[("pmiid", id.to_string().as_bytes())], "initack")?;
    let mut rank = -1;
    let mut size = -1;
    // The third line is a debugging level.
    for _ in 0..3 {
        let setting = connection.ask(b"", "set")?;
        rank = setting.number("rank").unwrap_or(rank);
        size = setting.number("size").unwrap_or(size);
    }
    Ok((connection, Job::new(Vec::new(), rank, size)?))
}
