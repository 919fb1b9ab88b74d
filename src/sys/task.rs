//! What /proc says about what another process or thread is doing. Each answer is `None` where /proc is closed.
//!
//! [`status`], [`threads`], [`children`] and [`cpu_time`] take no lock of the process. The others wait while
//! it is stuck in `execve` or in a page fault, so they belong on a thread that can be left behind.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use procfs::FromBufRead;
use procfs::process::Syscall;

use super::procfs::{command_name, numbered_entries, open, read};

#[derive(Clone)]
pub struct Status {
    /// The first 15 bytes of the program's name.
    pub name: String,
    /// The letter that `ps` shows.
    pub state: u8,
    pub parent: u32,
    /// The debugger's process id, or 0.
    pub tracer: u32,
    pub threads: u32,
    /// How often it has gone to sleep, or stopped.
    pub context_switches: u64,
}

impl Status {
    /// A process whose first thread alone has ended looks like a zombie too.
    pub fn has_ended(&self) -> bool {
        matches!(self.state, b'Z' | b'X') && self.threads <= 1
    }
}

/// `task` is the id of a process or of a thread, here and below.
pub fn status(task: u32) -> Option<Status> {
    // The crate refuses a name that is not UTF-8, and cuts one at a colon.
    let file = read(task, "status")?;
    let status = procfs::process::Status::from_buf_read(String::from_utf8_lossy(&file).as_bytes()).ok()?;
    Some(Status {
        name: command_name(task)?,
        state: status.state.bytes().next()?,
        parent: status.ppid as u32,
        tracer: status.tracerpid as u32,
        threads: status.threads as u32,
        context_switches: status.voluntary_ctxt_switches.unwrap_or(0),
    })
}

pub fn all_processes() -> Vec<u32> {
    numbered_entries("/proc")
}

pub fn kill_child_with_descendants(child: u32) {
    // Its id may be another process's by now.
    if super::procfs::ancestors_of(child).next() != Some(std::process::id()) {
        return;
    }
    for pid in
        with_descendants(child).into_iter().filter_map(|pid| rustix::process::Pid::from_raw(pid as i32))
    {
        _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
    }
}

/// Parents come before their children.
pub fn with_descendants(pid: u32) -> Vec<u32> {
    let mut family = vec![pid];
    let mut next = 0;
    while let Some(&pid) = family.get(next) {
        family.extend(children(pid).unwrap_or_default());
        next += 1;
    }
    family
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

pub(crate) fn descriptors(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/fd"))
}

/// The children of the main thread, oldest first. Kernels without `CONFIG_PROC_CHILDREN` do not say.
pub(crate) fn children(pid: u32) -> Option<Vec<u32>> {
    // Each thread has its own, and in a Go program such as Apptainer any of them may have started one.
    let mut tasks = open(pid)?.tasks().ok()?.flatten();
    let mut children = tasks.next()?.children().ok()?;
    children.extend(tasks.flat_map(|task| task.children().unwrap_or_default()));
    Some(children)
}

/// Of all its threads together.
pub(crate) fn cpu_time(pid: u32) -> Option<Duration> {
    let pid = libc::pid_t::try_from(pid).ok()?;
    let mut clock = 0;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: each call writes only to the variable that it is given.
    let failed = unsafe {
        libc::clock_getcpuclockid(pid, &mut clock) != 0 || libc::clock_gettime(clock, &mut time) != 0
    };
    if failed { None } else { Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32)) }
}

/// A zombie's status, in the form that `waitpid` gives.
pub(crate) fn wait_status(pid: u32) -> Option<i32> {
    // To those who may not know, the kernel shows 0. The same rule guards this link.
    link(pid, "ns/user")?;
    open(pid)?.stat().ok()?.exit_code
}

/// `argv[0]`. The crate refuses a command line that is not UTF-8.
pub(crate) fn first_argument(pid: u32) -> Option<Vec<u8>> {
    let file = File::open(format!("/proc/{pid}/cmdline")).ok()?;
    let mut argument = Vec::new();
    BufReader::new(file.take(libc::PATH_MAX as u64)).read_until(0, &mut argument).ok()?;
    if argument.last() == Some(&0) {
        argument.pop();
    }
    if argument.is_empty() { None } else { Some(argument) }
}

/// Where a link such as `cwd` or `fd/3` points. The file itself is not touched.
pub(crate) fn link(task: u32, name: &str) -> Option<Vec<u8>> {
    Some(fs::read_link(format!("/proc/{task}/{name}")).ok()?.into_os_string().into_vec())
}

/// The kernel function in which it sleeps. Yama leaves this open.
pub(crate) fn wait_channel(task: u32) -> Option<String> {
    let name = open(task)?.wchan().ok()?;
    // Compilers add suffixes such as `.constprop.0`.
    let name = name.trim().split('.').next()?;
    if name.is_empty() || name == "0" { None } else { Some(name.to_owned()) }
}

pub(crate) struct SystemCall {
    pub number: libc::c_long,
    pub arguments: [u64; 6],
    /// The address of the instruction that made the call.
    pub caller: u64,
}

/// The call in which it sleeps.
pub(crate) fn system_call(task: u32) -> Option<SystemCall> {
    let Syscall::Blocked { syscall_number, argument_registers, stack_pointer, program_counter } =
        open(task)?.syscall().ok()?
    else {
        return None;
    };
    // A 32-bit program numbers its calls differently.
    if stack_pointer <= u64::from(u32::MAX) && program_counter <= u64::from(u32::MAX) {
        return None;
    }
    Some(SystemCall {
        number: syscall_number as libc::c_long,
        arguments: argument_registers,
        caller: program_counter,
    })
}

pub(crate) fn memory(task: u32, address: u64, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    open(task)?.mem().ok()?.read_exact_at(&mut bytes, address).ok()?;
    Some(bytes)
}

/// The path at `address`. No page after its end is read, since that one may have to come from a file.
pub(crate) fn path_in_memory(task: u32, address: u64) -> Option<Vec<u8>> {
    const SMALLEST_PAGE: u64 = 4096;
    let mut path = Vec::new();
    while path.len() < libc::PATH_MAX as usize {
        let start = address.checked_add(path.len() as u64)?;
        path.extend(memory(task, start, (SMALLEST_PAGE - start % SMALLEST_PAGE) as usize)?);
        if let Some(end) = path.iter().position(|&byte| byte == 0) {
            path.truncate(end);
            return Some(path);
        }
    }
    None
}

/// What a socket is bound or connected to.
pub(crate) enum SocketEnds {
    /// Empty for a socket without a name.
    Unix {
        path: String,
    },
    Internet {
        protocol: &'static str,
        local: SocketAddr,
        remote: SocketAddr,
    },
}

/// The sockets of its network namespace, by inode.
pub(crate) fn sockets(task: u32) -> HashMap<u64, SocketEnds> {
    let mut sockets = HashMap::new();
    let Some(process) = open(task) else { return sockets };
    for entry in [process.tcp(), process.tcp6()].into_iter().flatten().flatten() {
        let (local, remote) = (entry.local_address, entry.remote_address);
        sockets.insert(entry.inode, SocketEnds::Internet { protocol: "TCP", local, remote });
    }
    for entry in [process.udp(), process.udp6()].into_iter().flatten().flatten() {
        let (local, remote) = (entry.local_address, entry.remote_address);
        sockets.insert(entry.inode, SocketEnds::Internet { protocol: "UDP", local, remote });
    }
    // The crate gives up on this whole table if anybody's socket has a name that is not UTF-8.
    for line in String::from_utf8_lossy(&read(task, "net/unix").unwrap_or_default()).lines() {
        let mut columns = line.split_whitespace();
        if let Some(Ok(inode)) = columns.nth(6).map(str::parse) {
            sockets.insert(inode, SocketEnds::Unix { path: columns.collect::<Vec<_>>().join(" ") });
        }
    }
    sockets
}
