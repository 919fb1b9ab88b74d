//! What /proc says about a process. Each answer is `None` where /proc is closed to us.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use procfs::process::Process;

use crate::model::text;

const MOST_ANCESTORS: usize = 32;

/// `pid` may also be the id of a thread.
pub(super) fn open(pid: u32) -> Option<Process> {
    Process::new(pid.try_into().ok()?).ok()
}

/// The kernel gives no size for these files, so `fs::read` would take them in many small pieces.
pub fn read(pid: u32, name: &str) -> Option<Vec<u8>> {
    let mut content = Vec::with_capacity(4096);
    File::open(format!("/proc/{pid}/{name}")).ok()?.take(u64::MAX).read_to_end(&mut content).ok()?;
    Some(content)
}

/// This process's parent, its parent, and so on. Each is looked up only when the one before was not enough.
pub fn ancestors() -> impl Iterator<Item = u32> {
    // The first needs no /proc.
    let parent = std::os::unix::process::parent_id();
    std::iter::once(parent).filter(|&pid| pid > 0).chain(ancestors_of(parent))
}

pub fn ancestors_of(mut pid: u32) -> impl Iterator<Item = u32> {
    let next = move || {
        pid = open(pid)?.stat().ok()?.ppid as u32;
        Some(pid).filter(|&pid| pid > 0)
    };
    std::iter::from_fn(next).take(MOST_ANCESTORS)
}

/// The first 15 bytes of its program's name.
pub fn command_name(pid: u32) -> Option<String> {
    let name = read(pid, "comm")?;
    Some(String::from_utf8_lossy(name.trim_ascii_end()).into_owned())
}

/// The variables with which its program was started.
pub fn environment(pid: u32) -> Option<HashMap<OsString, OsString>> {
    open(pid)?.environ().ok()
}

/// Whether its program was started with the variable `name` set to `value`.
pub fn was_started_with(pid: u32, name: &str, value: &str) -> Option<bool> {
    Some(environment(pid)?.get(OsStr::new(name)).is_some_and(|found| found == value))
}

/// A name that is the same for the processes of one namespace of this `kind`, such as `net`.
pub fn namespace(pid: u32, kind: &str) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/ns/{kind}")).ok()
}

/// Whether this process is in another than the host's, whose number the kernel fixes as `PID_NS_INIT_INO`.
pub fn has_own_pid_namespace() -> bool {
    fs::read_link("/proc/self/ns/pid").is_ok_and(|name| name != Path::new("pid:[4026531836]"))
}

/// The first mapped file that `is_wanted`.
pub fn find_mapped_file(pid: u32, is_wanted: impl Fn(&Path) -> bool) -> Option<PathBuf> {
    find_mapping(pid, |_, file| is_wanted(file))
}

/// The file that is mapped at `address`.
pub(crate) fn file_at(pid: u32, address: u64) -> Option<PathBuf> {
    find_mapping(pid, |addresses, _| addresses.contains(&address))
}

/// Reads no further than it must, since the kernel takes a millisecond to list a launcher's mappings. The
/// crate's parser reads them all, and fails if any path is not UTF-8.
fn find_mapping(pid: u32, is_wanted: impl Fn(Range<u64>, &Path) -> bool) -> Option<PathBuf> {
    let maps = BufReader::new(File::open(format!("/proc/{pid}/maps")).ok()?);
    for line in maps.split(b'\n') {
        let line = line.ok()?;
        let Some(slash) = line.iter().position(|&byte| byte == b'/') else { continue };
        let (start, rest) = str::from_utf8(&line[..slash]).ok()?.split_once('-')?;
        let (end, _) = rest.split_once(' ')?;
        let addresses = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        let file = Path::new(OsStr::from_bytes(&line[slash..]));
        if is_wanted(addresses, file) {
            return Some(file.to_owned());
        }
    }
    None
}

/// The descriptors that this process has open, and one that it had while it looked.
pub fn own_descriptors() -> Vec<i32> {
    numbered_entries("/proc/self/fd")
}

/// The names in `folder` that are numbers. The crate's lists also open each entry.
pub(super) fn numbered_entries<T: std::str::FromStr>(folder: &str) -> Vec<T> {
    let Ok(entries) = fs::read_dir(folder) else { return Vec::new() };
    entries.map_while(Result::ok).filter_map(|entry| text::number(entry.file_name().as_bytes())).collect()
}
