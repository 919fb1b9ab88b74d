//! The processes that the command starts for itself: the agent, and its PMIx server.

use std::ffi::{CStr, c_uint};
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{self, Resource, Rlimit};

use super::signals::SignalSet;

/// This very program, although its file may have been replaced by another version since it started.
pub fn own_subcommand(name: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("pmishim").arg(name).process_group(0);
    command
}

/// Lets go of all that this process has inherited from a rank, but its standard streams. Launchers wait for a
/// rank's pipes to close, and signal its process group or all its descendants.
///
/// The process must own no descriptor above 2.
pub fn detach(name: &CStr) {
    SignalSet::all().block();
    _ = rustix::thread::set_name(name);
    super::process::use_one_malloc_arena();
    close_inherited_descriptors();
    super::cpus::allow_all();
    // Each rank of the node takes several descriptors.
    let most_files = process::getrlimit(Resource::Nofile).maximum;
    _ = process::setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files });
}

/// Goes on in a child that is no descendant of the rank's, while this process exits. A launcher that kills the
/// rank's whole tree then misses it.
///
/// The process must have one thread.
pub fn leave_process_tree() -> io::Result<()> {
    // SAFETY: with one thread, the child can do all that the parent could.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => Ok(()),
        _ => super::process::exit_now(0),
    }
}

/// For a process that another user can control: it gets neither our terminal nor our descriptors above 2.
pub fn give_nothing_of_ours(command: &mut Command) {
    for descriptor in super::procfs::own_descriptors().into_iter().filter(|&descriptor| descriptor > 2) {
        super::socket::set_inheritable(descriptor, false);
    }
    // SAFETY: the closure makes one async-signal-safe call.
    unsafe { command.pre_exec(|| Ok(process::setsid().map(drop)?)) };
}

pub fn redirect_output(file: &File) -> io::Result<()> {
    rustix::stdio::dup2_stdout(file)?;
    Ok(rustix::stdio::dup2_stderr(file)?)
}

fn close_inherited_descriptors() {
    // SAFETY: nothing in this process uses them. The loop is for kernels before 5.9.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 3, c_uint::MAX, 0) != 0 {
            for descriptor in super::procfs::own_descriptors() {
                if descriptor > 2 {
                    libc::close(descriptor);
                }
            }
        }
    }
}
