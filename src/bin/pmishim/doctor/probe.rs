//! Loads a library in a process of its own, since it may crash or hang. That process is this command
//! again, with the hidden subcommand `try-library`.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::Result;
use pmishim::backend::table;
use pmishim::session::Process;
use serde::{Deserialize, Serialize};

use super::capture::capture;
use crate::output;

/// Begins the answer, since a library's constructor may print too.
const ANSWER_MARK: &str = "pmishim-answer ";

#[derive(Serialize, Deserialize)]
pub struct Loaded {
    pub file: PathBuf,
    pub version: String,
}

type Answer = Result<Loaded, String>;

/// Load one library for `doctor`
#[derive(clap::Args)]
pub struct Options {
    backend: String,
    path: PathBuf,
}

pub enum Failure {
    /// `PMI_Init` would go on to the next candidate.
    Unusable(String),
    /// It would take `PMI_Init` down with it.
    Fatal(String),
}

/// The child's side.
pub fn try_library(options: &Options) -> Result<ExitCode> {
    let answer = load(&options.backend, &options.path);
    output::print(format!("\n{ANSWER_MARK}{}\n", serde_json::to_string(&answer)?))?;
    // No destructor of the library may run.
    pmishim::sys::process::exit_now(0)
}

fn load(backend: &str, path: &Path) -> Answer {
    let provider = table::provider(backend).ok_or("there is no such back end")?;
    let opened = provider.open(&Process::read_settings(), path)?;
    // Unloading it would run its destructors.
    std::mem::forget(opened.library);
    Ok(Loaded { file: opened.file, version: opened.version })
}

/// The parent's side.
pub fn load_in_child(backend: &str, library: &Path) -> Result<Loaded, Failure> {
    let ourselves = std::env::current_exe().map_err(|error| Failure::Unusable(error.to_string()))?;
    let mut command = Command::new(ourselves);
    command.args(["try-library", "--", backend]).arg(library);
    // Cray's constructor would join the job.
    command.env("PMI_NO_PREINITIALIZE", "1").env("PMI_NO_FORK", "1");
    command.env_remove("PALS_APINFO").env_remove("ALPS_APP_PE");

    let library = library.display();
    let captured = match capture(&mut command) {
        Ok(captured) => captured,
        Err(why) => return Err(Failure::Fatal(format!("{library} {why} while it was being loaded"))),
    };
    match find_answer(&captured.text) {
        Some(Ok(loaded)) => Ok(loaded),
        Some(Err(why)) => Err(Failure::Unusable(why)),
        None => {
            let status = captured.status;
            Err(Failure::Fatal(format!("{library} crashed while it was being loaded ({status})")))
        }
    }
}

fn find_answer(printed: &str) -> Option<Answer> {
    for line in printed.lines().rev() {
        if let Some(json) = line.strip_prefix(ANSWER_MARK)
            && let Ok(answer) = serde_json::from_str(json)
        {
            return Some(answer);
        }
    }
    None
}
