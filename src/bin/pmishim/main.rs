//! The `pmishim` command.

#![cfg_attr(not(test), no_main)]

mod check;
mod doctor;
mod embedded;
mod env;
mod file;
mod install;
mod library;
mod output;
mod prefix;
mod report;
mod run;
mod shell;
mod status;
mod timing;
mod variables;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};
use pmishim::agent;
use pmishim::backend::vendor;
use pmishim::front::pmix;
use pmishim::session::Process;
use pmishim::sys::startup::Inherited;

/// Starts any PMI client under any launcher, and explains a start that fails.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  mpirun -n 4 pmishim run -- ./mpich-app    run MPICH under Open MPI's launcher
  srun -N 16 --mpi=pmix pmishim check       test that a job can start
  srun -n 1 pmishim doctor ./app            see what would happen, and why
  pmishim status                            see what a job that hangs is doing
  pmishim report ./traces                   explain a job from its traces
  pmishim install --prefix /opt/pmishim     install the library and its headers";

#[derive(Subcommand)]
enum Command {
    Run(run::Options),
    Check(check::Options),
    Doctor(doctor::Options),
    Status(status::Options),
    Attach(status::attach::Options),
    Report(report::Options),
    Install(install::Options),
    Env(env::Options),
    /// Print completions for a shell
    #[command(
        after_help = "Example:\n  pmishim completions bash > ~/.local/share/bash-completion/completions/pmishim"
    )]
    Completions {
        shell: clap_complete::Shell,
    },
    #[command(hide = true)]
    Task(run::Task),
    #[command(hide = true)]
    TryLibrary(doctor::probe::Options),
    #[command(hide = true, name = run::TRY_SUBCOMMAND)]
    TryVendorStart,
    #[command(hide = true, name = pmix::SUBCOMMAND)]
    PmixServer,
    #[command(hide = true, name = agent::SUBCOMMAND)]
    Agent {
        socket: Option<PathBuf>,
    },
}

pmishim::entry_point!(run_subcommand);
pmishim::define_accept!();

/// Returns the exit status.
fn run_subcommand(inherited: &Inherited) -> i32 {
    let command = run::Task::in_programs_place().map_or_else(|| Cli::parse().command, Command::Task);
    let outcome = match command {
        Command::Task(task) => return run::run_task(task, inherited),
        Command::Run(options) => return run::run(&options, inherited),
        Command::Check(options) => check::check(&options),
        Command::Doctor(options) => doctor::doctor(&options),
        Command::Status(options) => status::status(&options),
        Command::Attach(options) => status::attach::attach(&options),
        Command::Report(options) => report::report(&options),
        Command::Install(options) => install::install(&options),
        Command::Env(options) => env::env(&options),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "pmishim", &mut script);
            output::print(script).map(|()| ExitCode::SUCCESS)
        }
        Command::PmixServer => {
            pmix::serve().map(|()| ExitCode::SUCCESS).context("only `pmishim run` can start the PMIx server")
        }
        Command::Agent { socket } => {
            agent::serve(socket).map(|()| ExitCode::SUCCESS).context("only `pmishim run` can start the agent")
        }
        Command::TryVendorStart => {
            // No destructor of the library may run.
            pmishim::sys::process::exit_now(if vendor::try_start(&Process::read_settings()) { 0 } else { 1 })
        }
        Command::TryLibrary(options) => doctor::probe::try_library(&options),
    };
    match outcome {
        Ok(ExitCode::SUCCESS) => 0,
        Ok(_) => 1,
        Err(error) => {
            output::warn(&format!("{error:#}"));
            1
        }
    }
}
