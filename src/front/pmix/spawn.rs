//! Open MPI's spawn, as a spawn of the launcher's in which each program is behind `pmishim run`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use super::hosting::{Context, status_of};
use super::variables;
use crate::launcher;
use crate::model::error::{Error, Result};
use crate::model::job::{Program, Spawn};
use crate::model::text::quoted;
use crate::protocol::agent::{FromClient, Function, Interface, WrapperRequest};
use crate::sys::pmix::Application;
use crate::sys::pmix::replies::SpawnReply;
use crate::sys::process;

/// By this variable Open MPI's children find their parent. Other clients expect more of the server.
const PARENT_PORT: &[u8] = b"OMPI_PARENT_PORT=";
/// PMIx's attributes, and PMI's hints for the same.
const HINTS: [(&str, &str); 3] =
    [("pmix.wdir", "wdir"), ("pmix.host", "host"), ("pmix.hostfile", "hostfile")];

pub fn spawn(context: &Context, rank: u32, applications: &[Application], reply: SpawnReply) {
    let warn = |message| _ = context.agent.send(&FromClient::Warning { rank, message });
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let namespace = variables::namespace_for(
        &[&context.job.namespace[..], &rank.to_le_bytes(), &now.to_le_bytes()].concat(),
    );
    let mut spawn =
        Spawn { programs: Vec::new(), preput: vec![(variables::NAMESPACE_KEY.to_vec(), namespace.clone())] };
    for application in applications {
        match behind_run(application, &warn) {
            Ok(program) => spawn.programs.push(program),
            Err(error) => {
                warn(format!("PMIx_Spawn failed: {error}"));
                return reply.send(status_of::<()>(&Err(error)), b"");
            }
        }
    }
    let function = Function::traced("PMIx_Spawn", &[("count", (applications.len() as u32).into())]);
    let spawned =
        context.ask_wrapper(rank, function, WrapperRequest::Spawn { spawn, interface: Interface::Pmix });
    reply.send(status_of(&spawned), &namespace);
}

/// No launcher's spawn carries variables in the same way, so `env` sets them.
fn behind_run(application: &Application, warn: &dyn Fn(String)) -> Result<Program> {
    let Application { program, variables, directory } = application;
    let pmishim = process::own_program();
    if pmishim.contains(&b'=') {
        return Err(Error::failed(format!("`env` cannot start {}, because of the `=`", quoted(pmishim))));
    }
    if !variables.iter().any(|variable| variable.starts_with(PARENT_PORT)) {
        return Err(Error::unsupported("spawning", "pmishim's PMIx server does it only for Open MPI"));
    }
    let mut hints = BTreeMap::new();
    if !directory.is_empty() {
        hints.insert("wdir", directory.clone());
    }
    for (key, text) in &program.info {
        match HINTS.iter().find(|(attribute, _)| attribute.as_bytes() == key) {
            Some((_, hint)) => _ = hints.insert(hint, text.clone()),
            // That one only says which MPI is asking.
            None if key == b"pmix.pers" => {}
            None => warn(format!(
                "ignoring the spawn attribute {}: the hints are wdir, host and hostfile",
                quoted(key)
            )),
        }
    }
    let command = locate(&program.command, hints.get("wdir").map_or(b".", |folder| folder));
    let mut arguments = variables.clone();
    arguments.retain(|variable| variables::is_for_spawned_job(variable));
    arguments.extend([&pmishim[..], b"run", b"--serve", b"pmix", b"--", &command].map(Vec::from));
    arguments.extend(program.arguments.clone());
    let info = hints.into_iter().map(|(hint, text)| (hint.into(), text)).collect();
    Ok(Program { command: b"env".to_vec(), arguments, processes: program.processes, info })
}

/// Open MPI's launchers look for a bare name on `PATH`, and then in the program's working folder.
fn locate(command: &[u8], directory: &[u8]) -> Vec<u8> {
    if command.contains(&b'/') {
        return command.to_vec();
    }
    let name = OsStr::from_bytes(command);
    let is_on_path = launcher::folders_in("PATH").iter().any(|folder| folder.join(name).is_file());
    if !is_on_path && Path::new(OsStr::from_bytes(directory)).join(name).is_file() {
        return [b"./", command].concat();
    }
    command.to_vec()
}
