//! Spawning through PMIx. It has no preput, so those keys travel in the new job's environment.

use crate::backend::{cannot_spawn, path_hint};
use crate::launcher;
use crate::model::error::{Error, Result};
use crate::model::job::{Program, Spawn};
use crate::model::record;
use crate::model::text::{percent_decode, percent_encode, quoted};
use crate::settings::SPAWN_VARIABLE;
use crate::sys::pmix::{Client, SpawnedApp, types};

/// Linux refuses to start a program with a longer variable.
const VARIABLE_LIMIT: usize = 128 * 1024 - 1;

pub fn spawn(pmix: &Client, spawn: &Spawn) -> Result<()> {
    let mut object = Vec::new();
    for (key, value) in &spawn.preput {
        record::append(&mut object, key, value)?;
    }
    // Launchers pass variables through shells and split them at some punctuation.
    let encoded = percent_encode(&object, |byte| byte.is_ascii_alphanumeric());
    let variable = [SPAWN_VARIABLE.as_bytes(), b"=+", &encoded].concat();
    if variable.len() > VARIABLE_LIMIT {
        return Err(Error::failed(format!(
            "the preput keys take {} bytes once encoded, and the limit is {VARIABLE_LIMIT}",
            variable.len()
        )));
    }
    let apps: Vec<SpawnedApp> = spawn.programs.iter().map(translate).collect();
    pmix.spawn(&apps, &[variable]).map_err(|failure| match failure.status {
        types::ERR_NOT_SUPPORTED => cannot_spawn(&failure.to_string()),
        _ => Error::from(failure).with_advice("Check the program's path, and that the job has free slots"),
    })
}

fn translate(program: &Program) -> SpawnedApp {
    let mut program = program.clone();
    path_hint::apply(&mut program);
    let mut directory = std::env::current_dir().unwrap_or_default().into_os_string().into_encoded_bytes();
    let mut info = Vec::new();
    for (key, value) in &program.info {
        match &key[..] {
            b"wdir" => directory.clone_from(value),
            b"host" | b"hosts" => info.push((b"pmix.host".to_vec(), value.clone())),
            b"hostfile" => info.push((b"pmix.hostfile".to_vec(), value.clone())),
            _ => log::warn!(
                "ignoring the spawn hint {}: under PMIx the hints are path, wdir, host and hostfile",
                quoted(key)
            ),
        }
    }
    SpawnedApp { program: Program { info, ..program }, directory }
}

/// The object that the parent put, if this library spawned this job.
pub fn preput() -> Option<Vec<u8>> {
    percent_decode(launcher::variable(SPAWN_VARIABLE)?.strip_prefix('+')?.as_bytes())
}
