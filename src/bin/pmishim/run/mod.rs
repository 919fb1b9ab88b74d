//! `pmishim run`.

use std::ffi::OsString;
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use pmishim::backend::Program;
use pmishim::front::wire1::{self as serve, Stage};
use pmishim::model::text;
use pmishim::observe::call;
use pmishim::observe::identity;
use pmishim::observe::trace;
use pmishim::session::{self, Session};
use pmishim::settings as config;
use pmishim::settings::launcher;
use pmishim::sys;
use pmishim::sys::socket::{self, Socket};

use crate::embedded;
use crate::env;

/// Run a program under any launcher, by serving it the PMI-1 wire protocol
///
/// Joins the launcher's job and answers the program on PMI_FD, which is what MPICH, MVAPICH, Intel MPI and
/// Flux speak. A program that links or loads a PMI library is given pmishim's.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mpirun -n 4 pmishim run -- ./mpich-app
  srun --mpi=pmix -N 8 pmishim run --trace -- flux start

The exit status is the program's; 125 if the job could not be joined; 126 or 127 if the program could not
be started.")]
pub struct Options {
    /// Show each PMI call on stderr, as PMISHIM_TRACE=1 does
    #[arg(long)]
    trace: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

const CANNOT_JOIN: u8 = 125;
const CANNOT_EXECUTE: i32 = 126;
const NOT_FOUND: i32 = 127;

pub fn run(options: Options) -> Result<ExitCode> {
    if options.trace
        && !launcher::variable("PMISHIM_TRACE").is_some_and(|style| style.trim().eq_ignore_ascii_case("json"))
    {
        sys::environment::set("PMISHIM_TRACE".as_ref(), Some("1".as_ref()));
    }
    let init = || _ = call::run("PMI_Init", &[], session::init);
    if launcher::variable("ALPS_APP_PE").is_some() {
        // Cray's library may fork the node's other ranks, which get only the calling thread.
        init();
    } else {
        // The back end's threads inherit this one's mask, and so leave the signals to the main thread.
        _ = sys::signals::spawn("pmishim-init", Box::new(init))?.join();
    }
    let Ok(session) = session::current().map(|session| session.clone()) else {
        return Ok(CANNOT_JOIN.into());
    };

    let (ours, theirs) = UnixStream::pair()?;
    socket::set_inheritable(theirs.as_raw_fd(), true);
    let mut command = child_command(&options.command, &session, theirs.as_raw_fd());
    let mut child = match sys::child::spawn(&mut command) {
        Ok(child) => child,
        Err(error) => {
            let program = text::quoted(options.command[0].as_encoded_bytes());
            identity::say(&format!("cannot run {program}: {error}"));
            let is_absent = error.kind() == io::ErrorKind::NotFound;
            session.end_job(if is_absent { NOT_FOUND } else { CANNOT_EXECUTE }, b"")
        }
    };
    drop(theirs);

    let stage = Arc::new(Mutex::new(Stage::Silent));
    let (served, all_served) = mpsc::channel::<()>();
    let mut host = Host { replies: ours.try_clone()?.into(), stage: stage.clone() };
    let (mut requests, serving) = (BufReader::new(Socket::from(ours.try_clone()?)), session.clone());
    let server = move || {
        let _served = served;
        match serve::serve(&serving, &mut requests, &mut host) {
            Err(error)
                if !matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) =>
            {
                session::abort(1, format!("cannot serve the program: {error}").as_bytes());
            }
            _ => {}
        }
    };
    sys::signals::spawn("pmishim-serve", Box::new(server))?;

    let status = sys::child::wait(&mut child)?;
    // Its last request may be an abort, whose code counts. The server may also be in a barrier for ever.
    ours.shutdown(Shutdown::Read)?;
    _ = all_served.recv_timeout(Duration::from_millis(500));
    let stage = *stage.lock();
    conclude(&session, stage, status)
}

fn conclude(session: &Session, stage: Stage, status: ExitStatus) -> Result<ExitCode> {
    let code = status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .ok_or_else(|| anyhow!("the program ended with {status}"))?;
    trace::program_ended(code, stage != Stage::Silent);
    let leaves_others_waiting = || match stage {
        Stage::Initialized => true,
        // The loader ends a program that it cannot start with one of these codes.
        Stage::Silent if status.signal().is_some() || matches!(code, CANNOT_EXECUTE | NOT_FOUND) => true,
        // Whether this is a PMI job at all shows only in what the other ranks do.
        Stage::Silent => code != 0 && session.is_awaited(),
        Stage::Finalized => false,
    };
    if session.job.size > 1 && leaves_others_waiting() {
        session::abort(
            code.max(1),
            format!("the program ended ({status}) before PMI_Finalize, so other ranks could wait for ever")
                .as_bytes(),
        );
    }
    let finalized = call::run("PMI_Finalize", &[], session::finalize);
    match status.signal() {
        Some(signal) => sys::child::die_of(signal),
        None if code == 0 && finalized.is_err() => Ok(ExitCode::FAILURE),
        None => Ok((code as u8).into()),
    }
}

fn child_command(words: &[OsString], session: &Session, descriptor: i32) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_hidden(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    let job = &session.job;
    command
        .env("PMI_FD", descriptor.to_string())
        .env("PMI_RANK", job.rank.to_string())
        .env("PMI_SIZE", job.size.to_string());
    command.envs(job.spawned.then_some(("PMI_SPAWNED", "1")));
    match embedded::unpacked() {
        Ok(folder) => {
            command.envs(env::settings(&folder).into_iter().map(|setting| (setting.name, setting.applied())))
        }
        Err(error) => {
            identity::say(&format!("the program gets PMI_FD but no PMI library: {error}"));
            &mut command
        }
    };
    command
}

/// The outer launcher's variables, and our settings that would act a second time in the child.
fn is_hidden(name: &str) -> bool {
    let is_launchers = ["PMI_", "PMIX_", "PALS_", "ALPS_APP_"].iter().any(|prefix| name.starts_with(prefix));
    let is_users = name == "PMI_DEBUG" || name.starts_with("PMIX_MCA_");
    let is_ours = name
        .strip_prefix(config::PREFIX)
        .is_some_and(|setting| !matches!(setting, "STALL" | "TIMEOUT" | "VALUE_MAX" | "LOG"));
    is_launchers && !is_users || is_ours
}

struct Host {
    replies: Socket,
    stage: Arc<Mutex<Stage>>,
}

impl serve::Host for Host {
    fn send(&mut self, reply: &[u8]) -> io::Result<()> {
        self.replies.send_all(reply)
    }

    fn reached(&mut self, stage: Stage) {
        *self.stage.lock() = stage;
    }

    fn wrap(&self, program: Program) -> Program {
        let ourselves = std::env::current_exe()
            .map_or_else(|_| "pmishim".into(), |path| path.into_os_string().into_encoded_bytes());
        let arguments =
            [b"run".to_vec(), b"--".to_vec(), program.command].into_iter().chain(program.arguments).collect();
        Program { command: ourselves, arguments, ..program }
    }

    fn abort(&mut self, code: i32, message: &[u8]) {
        session::traced_abort("PMI_Abort", ("code", code), code, Some(message));
    }
}
