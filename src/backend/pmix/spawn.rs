//! Spawning through PMIx. It has no preput, so those keys travel in the new job's environment.

use crate::backend::{Pairs, Program};
use crate::model::error::{Error, Result};
use crate::model::record;
use crate::model::text::{percent_decode, percent_encode, quoted};
use crate::settings::SPAWN_VARIABLE;
use crate::settings::launcher;
use crate::sys::pmix::{Client, types};

/// Linux refuses to start a program with a longer variable.
const VARIABLE_LIMIT: usize = 128 * 1024 - 1;

pub fn spawn(pmix: &Client, programs: &[Program], preput: &Pairs) -> Result<()> {
    let mut object = Vec::new();
    preput.iter().try_for_each(|(key, value)| record::append(&mut object, key, value))?;
    // Launchers pass variables through shells and split them at some punctuation.
    let variable =
        [SPAWN_VARIABLE.as_bytes(), b"=+", &percent_encode(&object, |byte| byte.is_ascii_alphanumeric())]
            .concat();
    if variable.len() > VARIABLE_LIMIT {
        return Err(Error::failed(format!(
            "the preput keys take {} bytes once encoded, and the limit is {VARIABLE_LIMIT}",
            variable.len()
        )));
    }
    let programs: Vec<_> = programs.iter().map(translate).collect();
    pmix.spawn(&programs, &[variable]).map_err(|failure| match failure.status {
        types::ERR_NOT_SUPPORTED => Error::unsupported("spawning", &failure.to_string()),
        _ => Error::from(failure).with_advice("Check the program's path, and that the job has free slots"),
    })
}

/// The program with PMIx's names for its info keys, and its working directory.
fn translate(program: &Program) -> (Program, Vec<u8>) {
    let mut directory = std::env::current_dir().unwrap_or_default().into_os_string().into_encoded_bytes();
    let mut info = Vec::new();
    for (key, value) in &program.info {
        match &key[..] {
            b"wdir" => directory.clone_from(value),
            b"host" | b"hosts" => info.push((b"pmix.host".to_vec(), value.clone())),
            b"hostfile" => info.push((b"pmix.hostfile".to_vec(), value.clone())),
            _ => log::warn!(
                "ignoring the spawn hint {}: under PMIx the hints are wdir, host and hostfile",
                quoted(key)
            ),
        }
    }
    (Program { info, ..program.clone() }, directory)
}

/// The object that the parent put, if this library spawned this job.
pub fn preput() -> Option<Vec<u8>> {
    percent_decode(launcher::variable(SPAWN_VARIABLE)?.strip_prefix('+')?.as_bytes())
}
