//! `pmishim run`.

mod ending;
mod environment;
mod multi_prog;
mod offer;
mod silence;

use std::ffi::OsString;
use std::io;
use std::process::Command;
use std::sync::Arc;

use pmishim::front::{self, Front, OWN_FAILURE, Service, Stage};
use pmishim::launcher;
use pmishim::model::error::Error;
use pmishim::model::text::quoted;
use pmishim::observe::identity::Identity;
use pmishim::observe::pause;
use pmishim::session::Process;
use pmishim::settings::{Settings, TraceStyle};
use pmishim::sys;
use pmishim::sys::child::Child;
use pmishim::sys::startup::Inherited;

use self::ending::{CANNOT_EXECUTE, NOT_FOUND};
use self::offer::{PmixServer, Serve};
use crate::client::{self, Kind};

/// Run a program under any launcher, by serving it PMI or PMIx
///
/// Joins the launcher's job and gives the program what it speaks: a PMIx server as Open MPI needs, or the
/// PMI-1 and PMI-2 wire protocols on PMI_FD as MPICH, MVAPICH, Intel MPI and Flux do. A program that links or
/// loads a PMI library is given pmishim's.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mpirun -n 4 pmishim run -- ./mpich-app
  srun -n 64 pmishim run -- ./open-mpi-app
  srun --mpi=pmix -N 8 pmishim run --trace -- flux start

The exit status is the program's; 125 if this command itself fails, as when the job cannot be joined;
126 or 127 if the program cannot be run.")]
pub struct Options {
    /// Show each PMI call on stderr, as PMISHIM_TRACE=1 does
    #[arg(long)]
    trace: bool,
    /// The protocol to offer the program
    #[arg(long, value_enum, default_value = "auto", value_name = "PROTOCOL")]
    serve: Serve,
    /// The program's number in a launch of several, for a launcher that does not tell it
    #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(i32).range(0..))]
    appnum: Option<i32>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// Returns the exit status.
pub fn run(options: &Options, inherited: &Inherited) -> i32 {
    sys::process::use_one_malloc_arena();
    let mut settings = Process::read_settings();
    if options.trace && settings.trace.is_none() {
        settings.trace = Some(TraceStyle::Text);
    }
    let client = client::identify(&options.command);
    let client = client.as_ref();
    settings.appnum = options.appnum;
    let (offer, server) = offer::choose(options.serve, client, &settings);
    if server != PmixServer::Ours && offer::is_watched(&settings) {
        say_that_it_is_not_watched(&options.command[0], &settings);
    }
    if server == PmixServer::LaunchersAlone {
        return step_aside(&options.command, &settings, inherited);
    }
    settings.rank_connects_twice = offer.pmix.as_ref().is_some_and(|need| need.is_sure);
    settings.appnum = options.appnum.or_else(multi_prog::appnum);
    let process = Arc::new(Process::new(settings));
    process.observer.status.become_wrapper();
    exit_on_panic();
    let Some(size) = join(&process) else { return OWN_FAILURE };

    let service = Service {
        process: process.clone(),
        spawn_prefix: spawn_prefix(),
        program_accepts_version_1_2: client
            .is_some_and(|client| client.is_certain && client.kind == Kind::Mpich),
    };
    let mut fronts = match front::table::start_all(&service, &offer) {
        Ok(fronts) => fronts,
        Err(error) => fail(&process, OWN_FAILURE, &error.message),
    };
    let mut command = command_of(&options.command);
    environment::prepare(&mut command, &process.observer.identity, server);
    environment::choose_mpich_client(&mut command, &offer, server, client);
    let child = start_program(&process, &options.command, command, &mut fronts, inherited);
    let ended = match child.wait() {
        Ok(ended) => ended,
        Err(error) => fail(&process, OWN_FAILURE, &format!("cannot wait for the program: {error}")),
    };
    let status = ended.status;
    process.observer.status.program_ended(status.into());
    let mut stage = Stage::Silent;
    for front in &mut fronts {
        stage = stage.max(front.finish(ending::shell_status(status)));
    }
    // A rank that fails may end the job before rank 0 has spoken.
    let identity = &process.observer.identity;
    let speaks = identity.place().rank == 0 || (!status.success() && identity.reports_for_job());
    if stage == Stage::Silent
        && size > 1
        && speaks
        && (server == PmixServer::Ours || !client.is_some_and(offer::speaks_only_pmix))
        && !ending::is_victim(&ended)
        && let Some(explanation) = silence::explain(&options.command, client, &offer, status)
    {
        identity.say(&explanation);
    }
    ending::conclude(&process, size, stage, &ended)
}

fn command_of(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

fn say_that_it_is_not_watched(program: &OsString, settings: &Settings) {
    let identity = Identity::guess(settings);
    if identity.place().rank == 0 {
        identity.say(&format!(
            "{} may spawn, so it is left to the launcher's PMIx server, where pmishim's settings do not reach it. \
             `--serve pmix` serves it all the same",
            quoted(program.as_encoded_bytes())
        ));
    }
}

/// Becomes the program, just as if the launcher had started it. Returns the exit status if that fails.
fn step_aside(words: &[OsString], settings: &Settings, inherited: &Inherited) -> i32 {
    let identity = Identity::guess(settings);
    let program = quoted(words[0].as_encoded_bytes());
    let error = inherited.signals.exec(&mut command_of(words));
    identity.say(&format!("cannot run {program}: {error}"));
    if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE }
}

/// A server thread that died alone would leave the program waiting for its reply.
fn exit_on_panic() {
    let print_message = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print_message(panic);
        sys::process::exit_now(OWN_FAILURE);
    }));
}

/// Returns the job's size, or `None` after it has said why the job cannot be joined.
fn join(process: &Arc<Process>) -> Option<u32> {
    let joining = process.clone();
    let init = move || _ = joining.observer.own_call("PMI_Init", |call| joining.init(call));
    if launcher::cray::is_alps(launcher::OWN) {
        // Cray's library may fork the node's other ranks, which get only the calling thread.
        init();
    } else {
        // The back end's threads inherit that thread's mask, and so leave the signals to this one.
        match sys::thread::spawn("pmishim-init", init) {
            Ok(thread) => _ = thread.join(),
            Err(error) => process.observer.identity.say(&Error::cannot_start("a thread", &error).message),
        }
    }
    Some(process.session().ok()?.job.size)
}

fn spawn_prefix() -> Vec<Vec<u8>> {
    let ourselves = std::env::current_exe().unwrap_or_else(|_| "pmishim".into());
    vec![ourselves.into_os_string().into_encoded_bytes(), b"run".to_vec(), b"--".to_vec()]
}

fn start_program(
    process: &Process,
    words: &[OsString],
    mut command: Command,
    fronts: &mut [Box<dyn Front>],
    inherited: &Inherited,
) -> Child {
    for front in fronts.iter() {
        front.configure(&mut command);
    }
    let is_paused = pause::is_asked(&process.observer.settings, &process.observer.identity);
    if is_paused {
        sys::debugger::stop_at_exec(&mut command);
    }
    let child = match Child::spawn(&mut command, &inherited.signals) {
        Ok(child) => child,
        Err(error) => fail_to_start(process, &words[0], &error),
    };
    process.observer.program_started(child.id(), words[0].as_encoded_bytes());
    if is_paused {
        pause::hold_program(&process.observer.identity, child.id());
    }
    for front in fronts {
        front.program_started();
    }
    child
}

fn fail_to_start(process: &Process, program: &OsString, error: &io::Error) -> ! {
    let program = quoted(program.as_encoded_bytes());
    match error.raw_os_error() {
        Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => fail(
            process,
            OWN_FAILURE,
            &Error::cannot_start(&format!("a process for {program}"), error).message,
        ),
        Some(libc::ENOENT) => fail(process, NOT_FOUND, &format!("cannot run {program}: {error}")),
        _ => fail(process, CANNOT_EXECUTE, &format!("cannot run {program}: {error}")),
    }
}

/// The other ranks would wait for this one, so the whole job ends.
fn fail(process: &Process, code: i32, message: &str) -> ! {
    process.observer.identity.say(message);
    process.end_job(code, b"")
}
