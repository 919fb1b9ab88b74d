//! Runs what may crash or hang in a process of its own.

use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use pmishim::backend::search::Candidate;
use pmishim::backend::select;
use pmishim::settings::BackendKind;
use serde::{Deserialize, Serialize};

use crate::output;

const TIME_LIMIT: Duration = Duration::from_secs(10);
/// Begins the answer, since a library's constructor may print too.
const ANSWER_MARK: &str = "pmishim-answer ";

/// In the error for a library that would take `PMI_Init` down with it.
pub const FATAL: &str = "while it was being loaded";

/// Load one library for `doctor`
#[derive(clap::Args)]
pub struct Options {
    backend: String,
    path: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Loaded {
    pub file: PathBuf,
    pub version: String,
}

pub fn try_library(options: &Options) -> Result<ExitCode> {
    let provider =
        select::provider(BackendKind::named(&options.backend).context("there is no such back end")?);
    let opened = provider.open(&Candidate { path: options.path.clone(), origin: String::new() });
    let answer =
        opened.as_ref().map(|opened| Loaded { file: opened.file.clone(), version: opened.version.clone() });
    output::print(format!("\n{ANSWER_MARK}{}\n", serde_json::to_string(&answer)?))?;
    // Its destructors are not ours to trust either.
    pmishim::sys::process::exit_now(0)
}

pub fn load(kind: BackendKind, candidate: &Candidate) -> Result<Loaded, String> {
    let mut command = Command::new(std::env::current_exe().map_err(|error| error.to_string())?);
    command.args(["try-library", "--", kind.name()]).arg(&candidate.path);
    // Cray's constructor would join the job.
    command
        .env("PMI_NO_PREINITIALIZE", "1")
        .env("PMI_NO_FORK", "1")
        .env_remove("PALS_APINFO")
        .env_remove("ALPS_APP_PE");
    let path = candidate.path.display();
    let (status, printed) = capture(&mut command).map_err(|why| format!("{path} {why} {FATAL}"))?;
    let answer =
        printed.lines().rev().find_map(|line| serde_json::from_str(line.strip_prefix(ANSWER_MARK)?).ok());
    answer.unwrap_or_else(|| Err(format!("{path} crashed {FATAL} ({status})")))
}

/// What `command` prints on either stream, within the time limit.
pub fn capture(command: &mut Command) -> Result<(ExitStatus, String), String> {
    let failed = |error: std::io::Error| format!("could not be run ({error})");
    let (mut reader, writer) = std::io::pipe().map_err(failed)?;
    let spawned =
        command.stdin(Stdio::null()).stderr(writer.try_clone().map_err(failed)?).stdout(writer).spawn();
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let (mut child, start) = (spawned.map_err(failed)?, Instant::now());
    let (sender, printed) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        _ = reader.by_ref().take(16 << 20).read_to_end(&mut bytes);
        _ = sender.send(String::from_utf8_lossy(&bytes).into_owned());
    });
    let printed = printed.recv_timeout(TIME_LIMIT).unwrap_or_default();
    loop {
        match child.try_wait().map_err(failed)? {
            Some(status) => return Ok((status, printed)),
            None if start.elapsed() < TIME_LIMIT => std::thread::sleep(Duration::from_millis(1)),
            None => {
                _ = child.kill().and_then(|()| child.wait());
                return Err(format!("hung for {} s", TIME_LIMIT.as_secs()));
            }
        }
    }
}
