//! `pmishim doctor`. Each section of its findings has a file, with a type that can describe itself.

mod apinfo;
mod backends;
mod bare_start;
mod capture;
mod client;
mod environment;
mod launcher;
mod loader;
mod object;
pub mod probe;
mod program;
mod recipes;
mod verdict;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use pmishim::session::Process;
use serde::Serialize;

use self::apinfo::Apinfo;
use self::backends::Backend;
pub use self::capture::capture;
use self::environment::Environment;
use self::program::Program;
use self::recipes::Recipe;
pub use self::recipes::find_on_path;
use self::verdict::Verdict;
use crate::output;

/// Tell whether a program would start under this launcher, and what PMI_Init would do here
///
/// It neither joins the job nor runs the program. For a script or a wrapper it cannot tell: use `pmishim run`.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  srun -n 1 pmishim doctor ./app
  mpirun -n 1 pmishim doctor flux start
  pmishim doctor --verbose

Run it under the launcher to see what a rank would see. The exit status is 1 if PROGRAM would go wrong under
this launcher without `pmishim run`, if it lacks a library or a symbol, or if no back end could start.")]
pub struct Options {
    /// The program to judge, with its arguments. Put `--` before it if they have options
    #[arg(value_name = "PROGRAM", value_hint = clap::ValueHint::CommandName)]
    command: Vec<OsString>,
    /// Also show the back ends and libraries that were rejected
    #[arg(short, long)]
    verbose: bool,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Findings {
    ok: bool,
    verdict: Option<Verdict>,
    host: String,
    /// The back end that `PMI_Init` would use.
    backend: Option<&'static str>,
    environment: Environment,
    setting_problems: Vec<String>,
    backends: Vec<Backend>,
    apinfo: Option<Apinfo>,
    clients: Vec<Recipe>,
    program: Option<Program>,
}

pub fn doctor(options: &Options) -> Result<ExitCode> {
    let findings = Findings::gather(options)?;
    if options.json {
        output::print_json(&findings)?;
    } else {
        output::print_lines(&findings.describe(options.verbose))?;
    }
    Ok(output::exit_code(findings.ok))
}

impl Findings {
    fn gather(options: &Options) -> Result<Self> {
        let program = match options.command.split_first() {
            Some((name, arguments)) => Some(Program::examine(name.as_ref(), arguments)?),
            None => None,
        };
        let settings = Process::read_settings();
        let backends = backends::examine_all(&settings);
        let backend = backends::chosen(&backends);
        let verdict = program.as_ref().map(|program| Verdict::on(program, backend));
        Ok(Self {
            ok: backend.is_some() && !verdict.as_ref().is_some_and(Verdict::goes_wrong),
            verdict,
            host: pmishim::sys::process::hostname(),
            backend,
            environment: Environment::read(),
            setting_problems: settings.problems,
            backends,
            apinfo: Apinfo::inspect(),
            clients: recipes::for_clients_on_path(),
            program,
        })
    }

    fn describe(&self, is_verbose: bool) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(verdict) = &self.verdict {
            lines.extend(verdict.describe());
            lines.push(String::new());
        }
        match self.backend {
            Some(name) => lines.push(format!("On {}, PMI_Init would use the {name} back end.", self.host)),
            None => lines.push(format!("On {}, PMI_Init would fail.", self.host)),
        }
        add_section(&mut lines, "Settings", &self.setting_problems);
        add_section(&mut lines, "Launcher", &self.environment.describe());
        add_section(&mut lines, "Back ends, in order", &backends::describe_all(&self.backends, is_verbose));
        if let Some(apinfo) = &self.apinfo {
            add_section(&mut lines, "Cray apinfo", &apinfo.describe());
        }
        if is_verbose || self.program.is_none() {
            let recipes: Vec<String> = self.clients.iter().flat_map(Recipe::describe).collect();
            add_section(&mut lines, "Clients on PATH", &recipes);
        }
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
