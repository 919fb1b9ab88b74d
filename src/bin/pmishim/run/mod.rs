//! `pmishim run`: the wrapper round one rank's program. It passes signals and the status through, and has the
//! rank's session with the launcher. The node's [agent](pmishim::agent) serves the program.

mod arrival;
mod cards;
mod containers;
mod environment;
mod inspection;
mod mpi_stack;
mod multi_prog;
mod offer;
mod place;
mod ports;
mod relay;
mod requests;
mod singletons;
mod site;
mod stalls;
mod wrapper;

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use pmishim::agent::rendezvous;
use pmishim::launcher;
use pmishim::model::error::{Error, Result};
use pmishim::model::exit::{CANNOT_EXECUTE, NOT_FOUND, OWN_FAILURE};
use pmishim::model::text::quoted;
use pmishim::node::Node;
use pmishim::observe::pause;
use pmishim::protocol::agent::{Ending, Protocol};
use pmishim::session::Process;
use pmishim::settings::{Settings, TraceStyle};
use pmishim::sys;
use pmishim::sys::child::{Child, Ended};
use pmishim::sys::startup::Inherited;

use self::arrival::{Facts, Joining};
use self::environment::Wire;
use self::offer::{LaunchersServer, Serve};
pub use self::place::TRY_SUBCOMMAND;
use self::place::{Place, PlaceOptions};
use self::ports::{PREFIX_COMES_AFTER_LAUNCHER, Ports};
pub use self::site::{Task, run_task};
use self::wrapper::Wrapper;

/// Run a program under any launcher, by serving it PMI or PMIx
///
/// Joins the launcher's job and offers the program every protocol: PMIx as Open MPI needs, and the PMI-1 and
/// PMI-2 wire protocols as MPICH, MVAPICH, Intel MPI and Flux do. A program that links or loads a PMI library
/// is given pmishim's.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mpirun -n 4 pmishim run -- ./mpich-app
  srun -n 64 pmishim run -- ./open-mpi-app
  srun --mpi=pmix -N 8 pmishim run --trace -- flux start
  torchrun --nproc-per-node 4 --no-python pmishim run -- ./app
  pmishim run --rank 3 --size 4 --first-host n1 -- ./app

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
    #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(u32).range(..=i32::MAX as i64))]
    appnum: Option<u32>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    place: PlaceOptions,
}

/// Returns the exit status.
pub fn run(options: &Options, inherited: &Inherited) -> i32 {
    if launcher::is_launcher_command(&options.command) {
        let name = quoted(options.command[0].as_encoded_bytes());
        crate::output::warn(&format!("{name} is a launcher. {PREFIX_COMES_AFTER_LAUNCHER}"));
        return OWN_FAILURE;
    }
    run_as(options, false, inherited)
}

/// `is_sites` says that a plug-in has put the prefix in, and not the user.
fn run_as(options: &Options, is_sites: bool, inherited: &Inherited) -> i32 {
    sys::process::use_one_malloc_arena();
    exit_on_panic();
    options.place.apply();
    let mut settings = Process::read_settings();
    if options.trace && settings.trace.is_none() {
        settings.trace = Some(TraceStyle::Text);
    }
    let serve = options.serve.for_command(&options.command);
    let process = &*Box::leak(Box::new(Process::new(settings)));
    let own_failure = |error: Error| -> ! {
        if is_sites {
            log::info!("the task runs without pmishim: {error}");
            site::become_program(Command::new(&options.command[0]).args(&options.command[1..]), inherited);
        }
        fail(process, OWN_FAILURE, &error.message)
    };
    let joining =
        choose_joining(serve, options, &process.observer.settings).unwrap_or_else(|error| own_failure(error));
    process.become_wrapper();
    if matches!(joining, Joining::AtOnce)
        && let Err(error) = arrival::join(process)
    {
        return if is_sites { own_failure(error) } else { OWN_FAILURE };
    }

    let node = joining.node_before_joining().unwrap_or_else(|error| own_failure(error));
    let wrapper = attach(process, options, joining, node.as_ref()).unwrap_or_else(|error| own_failure(error));
    let mut command = Command::new(&options.command[0]);
    let mut programs_socket = None;
    let is_alone = has_no_launcher(process);
    if is_alone {
        singletons::tell_of_lost_variables(process);
    }
    // Its MPI is then its own launcher, and so can do more than with our server: it can spawn.
    if is_alone && !asks_for_our_server(serve, options, &process.observer.settings) {
        environment::prepare_alone(&mut command, wrapper);
        command.args(&options.command[1..]);
    } else {
        programs_socket =
            open_ways_in(wrapper, serve, &mut command).unwrap_or_else(|error| own_failure(error));
        containers::finish_command(&mut command, &options.command);
    }
    let started = start_program(process, command, inherited);
    drop(programs_socket);
    let ended = match started {
        Ok(child) => {
            wrapper.clients.lock().push(child.id());
            let (program, place) = (child.id(), process.observer.identity.place());
            // Through `PMI_FD` a client comes unseen.
            if place.rank == 0 && place.size != Some(1) && serve != Serve::Pmi {
                _ = sys::thread::spawn("pmishim-looks", move || singletons::watch(wrapper, program));
            }
            child.wait().unwrap_or_else(|error| {
                fail(process, OWN_FAILURE, &format!("cannot wait for the program: {error}"))
            })
        }
        Err(code) => Ended { status: ExitStatus::from_raw(code << 8), terminated_by: None },
    };

    process.observer.status.program_ended(ended.status.into());
    let ending = Ending { wait_status: ended.status.into_raw(), is_victim: is_victim(&ended) };
    let has_used_pmi = wrapper.program_ended(ending);
    if ended.status.success() {
        wrapper.withdraw_roots_card();
    }
    if ended.status.success() && !is_sites {
        singletons::tell_at_end(wrapper);
    }
    leave(process, node, has_used_pmi, ending)
}

fn choose_joining(serve: Serve, options: &Options, settings: &Settings) -> Result<Joining> {
    if let Some(place) = Place::find(settings)? {
        return Ok(Joining::ByLinks(place));
    }
    // A container may not see the files of the launcher's server.
    if asks_for_our_server(serve, options, settings) || containers::names_a_runtime(&options.command) {
        return Ok(Joining::AtOnce);
    }
    Ok(LaunchersServer::find(settings).map_or(Joining::AtOnce, Joining::UnlessServed))
}

/// Only that can show the program's calls, or give it another appnum.
fn asks_for_our_server(serve: Serve, options: &Options, settings: &Settings) -> bool {
    serve != Serve::Auto || settings.traces() || options.appnum.is_some()
}

fn has_no_launcher(process: &Process) -> bool {
    let is_singleton = process.session().is_ok_and(|session| session.backend_name() == "singleton");
    is_singleton && launcher::claims().is_empty()
}

/// A thread that died alone would leave the program waiting for its reply.
fn exit_on_panic() {
    let print_message = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print_message(panic);
        sys::process::exit_now(OWN_FAILURE);
    }));
}

/// `node` stands in for the session's, if the job has not been joined.
fn attach(
    process: &'static Process,
    options: &Options,
    joining: Joining,
    node: Option<&Node>,
) -> Result<&'static Wrapper> {
    let path = match node {
        Some(node) => rendezvous::socket_path(node, 0),
        None => process
            .session()
            .map(|session| rendezvous::socket_path(&session.node, session.runs_in_between()))?,
    };
    let pmix_namespace = joining.pmix_namespace(process)?;
    let starts_flux = offer::starts_flux(&options.command);
    let facts =
        Facts { appnum: options.appnum.or_else(multi_prog::appnum), joining, pmix_namespace, starts_flux };
    let (wrapper, channel) = Wrapper::attach(process, facts, path)?;
    // From here on the agent watches.
    process.observer.watchdog.stop();
    sys::thread::spawn("pmishim-orders", || wrapper.follow_orders(channel))
        .map_err(|error| Error::cannot_start("a thread", &error))?;
    Ok(wrapper)
}

/// Returns the program's end of `PMI_FD`, if it gets one.
fn open_ways_in(
    wrapper: &'static Wrapper,
    serve: Serve,
    command: &mut Command,
) -> Result<Option<UnixStream>> {
    if serve == Serve::Pmi {
        return offer_descriptor(wrapper, command);
    }
    let ports = match Ports::open() {
        Ok(ports) => ports,
        // A PMIx client that finds no server is a job of one, which is then right.
        Err(_) if serve == Serve::Auto && wrapper.process.observer.identity.place().size == Some(1) => {
            return offer_descriptor(wrapper, command);
        }
        Err(error) => {
            let message =
                format!("cannot open a port on the loopback interface that only this user can use: {error}");
            return Err(Error::failed(message).with_advice("`--serve pmi` needs none"));
        }
    };
    let wire = if serve == Serve::Auto { Some(Wire::Port(ports.wire_address)) } else { None };
    environment::prepare(command, wrapper, wire, Some(ports.pmix_address));
    sys::thread::spawn("pmishim-ports", move || ports.serve(wrapper))
        .map_err(|error| Error::cannot_start("a thread", &error))?;
    Ok(None)
}

fn offer_descriptor(wrapper: &'static Wrapper, command: &mut Command) -> Result<Option<UnixStream>> {
    let (ours, programs) =
        UnixStream::pair().map_err(|error| Error::cannot_start("the PMI server", &error))?;
    if wrapper.process.session().is_ok() {
        wrapper.pass_to_agent(Protocol::WireOnDescriptor, None, ours.as_fd());
    } else {
        sys::thread::spawn("pmishim-ports", move || pass_on_at_first_request(wrapper, &ours))
            .map_err(|error| Error::cannot_start("a thread", &error))?;
    }
    sys::socket::set_inheritable(programs.as_raw_fd(), true);
    environment::prepare(command, wrapper, Some(Wire::Descriptor(programs.as_raw_fd())), None);
    Ok(Some(programs))
}

fn pass_on_at_first_request(wrapper: &Wrapper, socket: &UnixStream) {
    if matches!(rustix::net::recv(socket, &mut [0], rustix::net::RecvFlags::PEEK), Ok((1, _))) {
        wrapper.join_late().unwrap_or_else(|error| fail(wrapper.process, OWN_FAILURE, &error.message));
        wrapper.pass_to_agent(Protocol::WireOnDescriptor, None, socket.as_fd());
    }
}

/// The error is the status that a shell would give. It has been explained.
fn start_program(process: &Process, mut command: Command, inherited: &Inherited) -> Result<Child, i32> {
    let name = command.get_program().as_encoded_bytes().to_vec();
    let is_paused = pause::is_asked(&process.observer.settings, &process.observer.identity);
    if is_paused {
        sys::debugger::stop_at_exec(&mut command);
    }
    let child = Child::spawn(&mut command, &inherited.signals).map_err(|error| {
        let (code, message) = why_not_started(&name, &error);
        process.observer.identity.say(&message);
        code
    })?;
    process.observer.program_started(child.id(), &name);
    if is_paused {
        pause::hold_program(&process.observer.identity, child.id());
    }
    Ok(child)
}

fn why_not_started(program: &[u8], error: &io::Error) -> (i32, String) {
    let program = quoted(program);
    match error.raw_os_error() {
        Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => {
            (OWN_FAILURE, Error::cannot_start(&format!("a process for {program}"), error).to_string())
        }
        Some(libc::ENOENT) => (NOT_FOUND, format!("cannot run {program}: {error}")),
        _ => (CANNOT_EXECUTE, format!("cannot run {program}: {error}")),
    }
}

/// The other ranks would wait for this one, so the whole job ends.
fn fail(process: &Process, code: i32, message: &str) -> ! {
    process.observer.identity.say(message);
    process.end_job(code, b"")
}

/// Whether the launcher has told this rank to end.
fn is_victim(ended: &Ended) -> bool {
    let Some(sender) = ended.terminated_by else { return false };
    match launcher::innermost_daemon() {
        Some(daemon) => sender == daemon.pid,
        // A sender of 0 is outside this process's PID namespace.
        None => sender == 0 || sys::procfs::ancestors().any(|pid| pid == sender),
    }
}

/// Ends as the program did.
fn leave(process: &Process, node: Option<Node>, has_used_pmi: bool, ending: Ending) -> i32 {
    let mut finalized = Ok(());
    if process.session().is_ok() {
        finalized = process.observer.own_call("PMI_Finalize", |call| process.finalize(call));
    }
    process.end_record();
    if let Some(node) = node {
        node.leave(has_used_pmi);
    }
    if let Some(signal) = ending.status().signal() {
        sys::child::die_of(signal);
    }
    if ending.status().success() && finalized.is_err() { OWN_FAILURE } else { ending.shell_status() }
}
