//! Open MPI's spawn, as a spawn of the launcher's in which each program is behind `pmishim run`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use super::channel::Message;
use super::variables;
use crate::front::Service;
use crate::launcher;
use crate::model::error::{Error, Result};
use crate::model::job::{Program, Spawn};
use crate::model::text::{quoted, short_hash};
use crate::observe::call::Call;
use crate::session::Session;
use crate::sys::pmix::Application;

/// Preput for the new job, since not every launcher tells a spawned job's name. No user's key begins with a NUL.
const NAMESPACE_KEY: &[u8] = b"\0pmix.namespace";
/// By this variable Open MPI's children find their parent. Other clients expect more of the server.
const PARENT_PORT: &[u8] = b"OMPI_PARENT_PORT=";
/// PMIx's attributes, and PMI's hints for the same.
const HINTS: [(&str, &str); 3] =
    [("pmix.wdir", "wdir"), ("pmix.host", "host"), ("pmix.hostfile", "hostfile")];

/// For the server to send to the wrapper.
pub fn request(applications: &[Application]) -> Message {
    let mut request = Message::new("spawn");
    for Application { program, variables, directory } in applications {
        let mut app = Message::new("program").with_number("processes", program.processes);
        app.add("command", &program.command);
        for argument in &program.arguments {
            app.add("argument", argument);
        }
        for variable in variables {
            app.add("variable", variable);
        }
        if !directory.is_empty() {
            app.add("wdir", directory);
        }
        for (key, text) in &program.info {
            if let Some((_, hint)) = HINTS.iter().find(|(attribute, _)| attribute.as_bytes() == key) {
                app.add(hint, text);
            } else if key != b"pmix.pers" {
                // That one only says which MPI is asking.
                app.add("ignored", key);
            }
        }
        request.add("program", app);
    }
    request
}

/// Returns the new job's namespace.
pub fn carry_out(service: &Service, request: &Message) -> Result<Vec<u8>> {
    let programs = request.all_messages("program");
    service.process.call("PMIx_Spawn", &[("count", (programs.len() as u32).into())], |session, call| {
        let origin = format!("{:?} {:?}", session.job, SystemTime::now());
        let namespace = namespace_for(origin.as_bytes());
        let mut spawn =
            Spawn { programs: Vec::new(), preput: vec![(NAMESPACE_KEY.to_vec(), namespace.clone())] };
        for program in &programs {
            spawn.programs.push(behind_run(service, program)?);
        }
        session.spawn(call, &spawn)?;
        Ok(namespace)
    })
}

/// The name that this job has for its PMIx clients.
pub fn own_namespace(session: &Session, call: &Call<'_>) -> Result<Vec<u8>> {
    if session.job.spawned
        && let Some(namespace) = session.get_stored(call, NAMESPACE_KEY, None)?
    {
        return Ok(namespace.to_vec());
    }
    Ok(namespace_for(&session.job.name))
}

fn namespace_for(origin: &[u8]) -> Vec<u8> {
    format!("pmishim.{}", short_hash(origin)).into_bytes()
}

/// No launcher's spawn carries variables in the same way, so `env` sets them.
fn behind_run(service: &Service, app: &Message) -> Result<Program> {
    let pmishim = &service.spawn_prefix[0];
    if pmishim.contains(&b'=') {
        return Err(Error::failed(format!("`env` cannot start {}, because of the `=`", quoted(pmishim))));
    }
    if !app.all("variable").iter().any(|variable| variable.starts_with(PARENT_PORT)) {
        return Err(Error::unsupported("spawning", "pmishim's PMIx server does it only for Open MPI"));
    }
    for attribute in app.all("ignored") {
        log::warn!(
            "ignoring the spawn attribute {}: the hints are wdir, host and hostfile",
            quoted(attribute)
        );
    }
    let mut info = Vec::new();
    for (_, hint) in HINTS {
        if let Some(text) = app.all(hint).last() {
            info.push((hint.as_bytes().to_vec(), text.to_vec()));
        }
    }
    let mut words = app.all("variable");
    words.retain(|variable| variables::is_for_spawned_job(variable));
    let command = locate(app.bytes("command"), app.all("wdir").last().copied().unwrap_or(b"."));
    words.extend([&pmishim[..], b"run", b"--serve", b"pmix", b"--", &command]);
    words.extend(app.all("argument"));
    let arguments = words.into_iter().map(Vec::from).collect();
    Ok(Program { command: b"env".to_vec(), arguments, processes: app.number("processes"), info })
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
