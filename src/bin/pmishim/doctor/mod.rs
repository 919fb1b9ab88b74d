//! `pmishim doctor`. Each section of its findings has a file, with a type that can describe itself.

mod apinfo;
mod backends;
mod capture;
mod clients;
mod environment;
mod loader;
pub mod probe;
mod program;
mod providers;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use self::apinfo::Apinfo;
use self::backends::Backend;
use self::clients::Client;
use self::environment::Environment;
use self::program::Program;
use self::providers::Providers;
use crate::output;

/// Show what PMI_Init would do here and why, without joining the job
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pmishim doctor
  srun -n 1 --mpi=pmix pmishim doctor ./app

Run it under the launcher to see what a rank would see. The exit status is 1 if no back end could start, or
if PROGRAM lacks a library or a symbol.")]
pub struct Options {
    /// Also show which MPI and PMI libraries this program resolves to, and how to start it
    #[arg(value_hint = clap::ValueHint::CommandName)]
    program: Option<PathBuf>,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Findings {
    ok: bool,
    host: String,
    /// The back end that `PMI_Init` would use.
    backend: Option<&'static str>,
    environment: Environment,
    setting_problems: Vec<String>,
    backends: Vec<Backend>,
    apinfo: Option<Apinfo>,
    clients: Vec<Client>,
    program: Option<Program>,
}

pub fn doctor(options: &Options) -> Result<ExitCode> {
    let findings = Findings::gather(options)?;
    if options.json {
        output::print_json(&findings)?;
    } else {
        output::print_lines(&findings.describe())?;
    }
    Ok(output::exit_code(findings.ok))
}

impl Findings {
    fn gather(options: &Options) -> Result<Self> {
        let program = match &options.program {
            Some(path) => Some(Program::examine(path)?),
            None => None,
        };
        let providers = Providers::new();
        let backends = backends::examine_all(&providers);
        let backend = backends::chosen(&backends);
        Ok(Self {
            ok: backend.is_some() && program.as_ref().is_none_or(Program::can_start),
            host: providers.host(),
            backend,
            environment: Environment::read(&providers),
            setting_problems: providers.setting_problems(),
            backends,
            apinfo: providers.apinfo(),
            clients: clients::on_path(),
            program,
        })
    }

    fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        match self.backend {
            Some(name) => lines.push(format!("On {}, PMI_Init would use the {name} back end.", self.host)),
            None => lines.push(format!("On {}, PMI_Init would fail.", self.host)),
        }
        add_section(&mut lines, "Settings", &self.setting_problems);
        add_section(&mut lines, "Launcher", &self.environment.describe());
        add_section(&mut lines, "Back ends, in order", &backends::describe_all(&self.backends));
        if let Some(apinfo) = &self.apinfo {
            add_section(&mut lines, "Cray apinfo", &apinfo.describe());
        }
        add_section(&mut lines, "Clients on PATH", &clients::describe_all(&self.clients));
        if let Some(program) = &self.program {
            add_section(&mut lines, "Program", &program.describe());
        }
        lines
    }
}

fn add_section(lines: &mut Vec<String>, heading: &str, body: &[String]) {
    if body.is_empty() {
        return;
    }
    lines.push(String::new());
    lines.push(heading.to_owned());
    for line in body {
        lines.push(format!("  {line}"));
    }
}
