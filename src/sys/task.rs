//! What /proc says about what another process or thread is doing. Each answer is `None` where /proc is closed.
//!
//! [`status`], [`threads`], [`children`] and [`cpu_time`] take no lock of the process. The others wait while
//! it is stuck in `execve` or in a page fault, so they belong on a thread that can be left behind.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use crate::model::text;

#[derive(Clone)]
pub struct Status {
    /// The first 15 bytes of the program's name.
    pub name: Vec<u8>,
    /// The letter that `ps` shows.
    pub state: u8,
    pub parent: u32,
    /// The debugger's process id, or 0.
    pub tracer: u32,
    pub threads: u32,
}

/// `task` is the id of a process or of a thread, here and below.
pub fn status(task: u32) -> Option<Status> {
    let file = fs::read(format!("/proc/{task}/status")).ok()?;
    Some(Status {
        name: field(&file, "Name:\t")?.to_vec(),
        state: *field(&file, "State:\t")?.first()?,
        parent: text::number(field(&file, "PPid:\t")?)?,
        tracer: text::number(field(&file, "TracerPid:\t")?)?,
        threads: text::number(field(&file, "Threads:\t")?)?,
    })
}

fn field<'a>(file: &'a [u8], label: &str) -> Option<&'a [u8]> {
    file.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(label.as_bytes()))
}

/// The names in `folder` that are numbers.
fn numbered_entries(folder: &str) -> Vec<u32> {
    let mut numbers = Vec::new();
    let Ok(entries) = fs::read_dir(folder) else { return numbers };
    for entry in entries.map_while(Result::ok) {
        if let Some(number) = text::number(entry.file_name().as_encoded_bytes()) {
            numbers.push(number);
        }
    }
    numbers
}

pub fn all_processes() -> Vec<u32> {
    numbered_entries("/proc")
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

pub fn descriptors(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/fd"))
}

/// The children of the main thread, oldest first. Kernels without `CONFIG_PROC_CHILDREN` do not say.
pub fn children(pid: u32) -> Option<Vec<u32>> {
    let list = fs::read(format!("/proc/{pid}/task/{pid}/children")).ok()?;
    Some(list.split(|&byte| byte == b' ').filter_map(text::number).collect())
}

/// Of all its threads together.
pub fn cpu_time(pid: u32) -> Option<Duration> {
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
pub fn wait_status(pid: u32) -> Option<i32> {
    const EXIT_CODE_FIELD: usize = 52;
    // To those who may not know, the kernel shows 0. The same rule guards this link.
    link(pid, "ns/user")?;
    let file = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The second field is the name, which may hold spaces and parentheses.
    let after_name = file.rsplit(|&byte| byte == b')').next()?;
    text::number(after_name.trim_ascii().split(|&byte| byte == b' ').nth(EXIT_CODE_FIELD - 3)?)
}

/// `argv[0]`.
pub fn first_argument(pid: u32) -> Option<Vec<u8>> {
    let file = File::open(format!("/proc/{pid}/cmdline")).ok()?;
    let mut argument = Vec::new();
    BufReader::new(file.take(libc::PATH_MAX as u64)).read_until(0, &mut argument).ok()?;
    if argument.last() == Some(&0) {
        argument.pop();
    }
    if argument.is_empty() { None } else { Some(argument) }
}

/// Where a link such as `cwd` or `fd/3` points. The file itself is not touched.
pub fn link(task: u32, name: &str) -> Option<Vec<u8>> {
    Some(fs::read_link(format!("/proc/{task}/{name}")).ok()?.into_os_string().into_vec())
}

/// The kernel function in which it sleeps. Yama leaves this open.
pub fn wait_channel(task: u32) -> Option<String> {
    let name = fs::read_to_string(format!("/proc/{task}/wchan")).ok()?;
    // Compilers add suffixes such as `.constprop.0`.
    let name = name.trim().split('.').next()?;
    if name.is_empty() || name == "0" { None } else { Some(name.to_owned()) }
}

pub struct SystemCall {
    pub number: libc::c_long,
    pub arguments: [u64; 6],
    /// The address of the instruction that made the call.
    pub caller: u64,
}

/// The call in which it sleeps.
pub fn system_call(task: u32) -> Option<SystemCall> {
    let line = fs::read_to_string(format!("/proc/{task}/syscall")).ok()?;
    let mut words = line.split_whitespace();
    let number = words.next()?.parse().ok()?;
    let mut values = [0; 8];
    for value in &mut values {
        *value = u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
    }
    let [arguments @ .., stack, caller] = values;
    // A 32-bit program numbers its calls differently.
    if stack <= u64::from(u32::MAX) && caller <= u64::from(u32::MAX) {
        return None;
    }
    Some(SystemCall { number, arguments, caller })
}

pub fn memory(task: u32, address: u64, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    File::open(format!("/proc/{task}/mem")).ok()?.read_exact_at(&mut bytes, address).ok()?;
    Some(bytes)
}

/// The path at `address`. No page after its end is read, since that one may have to come from a file.
pub fn path_in_memory(task: u32, address: u64) -> Option<Vec<u8>> {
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

/// The file that is mapped at `address`.
pub fn file_at(task: u32, address: u64) -> Option<Vec<u8>> {
    let maps = BufReader::new(File::open(format!("/proc/{task}/maps")).ok()?);
    for line in maps.split(b'\n') {
        let line = line.ok()?;
        let range = std::str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?;
        let (start, end) = range.split_once('-')?;
        if (u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?).contains(&address) {
            let name_start = line.iter().position(|&byte| byte == b'/')?;
            return Some(line[name_start..].to_vec());
        }
    }
    None
}

/// A table such as `tcp` or `unix` of its network namespace.
pub fn socket_table(task: u32, protocol: &str) -> Option<String> {
    let table = fs::read(format!("/proc/{task}/net/{protocol}")).ok()?;
    Some(String::from_utf8_lossy(&table).into_owned())
}
