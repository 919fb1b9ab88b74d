//! Leaving the process tree of the rank that started us.

use std::ffi::c_uint;
use std::fs::File;
use std::io;

use rustix::process::{self, Resource, Rlimit};

use super::signals::SignalSet;

/// Goes on in a process of its own session that has only standard input open, while the caller's process
/// exits. Launchers wait for a rank's pipes to close, and signal its process group.
///
/// The process must have one thread, and own no descriptor above 2.
pub fn detach() -> io::Result<()> {
    // SAFETY: with one thread, the child can do all that the parent could.
    match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => {}
        _ => super::process::exit_now(0),
    }
    process::setsid()?;
    // Slurm signals every process of a step, and the ranks may outlive the signal.
    SignalSet::all().block();
    close_inherited_descriptors();
    redirect_output(&File::options().write(true).open("/dev/null")?)?;
    // Each rank of the node takes two descriptors.
    let most_files = process::getrlimit(Resource::Nofile).maximum;
    _ = process::setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files });
    Ok(())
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
