//! What /proc says about a process. Each answer is `None` where /proc is closed to us.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::model::text;

const MOST_ANCESTORS: usize = 32;

/// The kernel gives no size for these files, so `fs::read` would take them in many small pieces.
pub fn read(pid: u32, name: &str) -> Option<Vec<u8>> {
    let mut content = Vec::with_capacity(4096);
    File::open(format!("/proc/{pid}/{name}")).ok()?.take(u64::MAX).read_to_end(&mut content).ok()?;
    Some(content)
}

/// A number from `/proc/PID/status`.
pub fn status_field(pid: u32, field: &str) -> Option<u32> {
    let status = read(pid, "status")?;
    let label = format!("{field}:");
    for line in status.split(|&byte| byte == b'\n') {
        if let Some(number) = line.strip_prefix(label.as_bytes()) {
            return text::number(number);
        }
    }
    None
}

/// This process's parent, its parent, and so on. Each is looked up only when the one before was not enough.
pub fn ancestors() -> Ancestors {
    Ancestors { last: 0, count: 0 }
}

pub struct Ancestors {
    last: u32,
    count: usize,
}

impl Iterator for Ancestors {
    type Item = u32;

    fn next(&mut self) -> Option<u32> {
        self.last = match self.count {
            0 => std::os::unix::process::parent_id(),
            MOST_ANCESTORS => return None,
            _ => status_field(self.last, "PPid")?,
        };
        self.count += 1;
        if self.last > 0 { Some(self.last) } else { None }
    }
}

/// The first 15 bytes of its program's name.
pub fn command_name(pid: u32) -> Option<String> {
    let name = read(pid, "comm")?;
    Some(String::from_utf8_lossy(name.trim_ascii_end()).into_owned())
}

/// The variables with which its program was started.
pub fn environment(pid: u32) -> Option<HashMap<OsString, OsString>> {
    let mut variables = HashMap::new();
    for variable in read(pid, "environ")?.split(|&byte| byte == 0) {
        if let Some(end) = variable.iter().position(|&byte| byte == b'=') {
            let (name, value) =
                (OsStr::from_bytes(&variable[..end]), OsStr::from_bytes(&variable[end + 1..]));
            variables.insert(name.to_owned(), value.to_owned());
        }
    }
    Some(variables)
}

/// Whether its program was started with the variable `name` set to `value`.
pub fn was_started_with(pid: u32, name: &str, value: &str) -> Option<bool> {
    Some(environment(pid)?.get(OsStr::new(name)).is_some_and(|found| found == value))
}

/// A name that is the same for the processes of one namespace of this `kind`, such as `net`.
pub fn namespace(pid: u32, kind: &str) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/ns/{kind}")).ok()
}

/// The first mapped file that `is_wanted`. Reads no further than it must, since the kernel takes a
/// millisecond to list a launcher's mappings.
pub fn find_mapped_file(pid: u32, is_wanted: impl Fn(&Path) -> bool) -> Option<PathBuf> {
    let maps = BufReader::new(File::open(format!("/proc/{pid}/maps")).ok()?);
    for line in maps.split(b'\n') {
        let line = line.ok()?;
        let Some(start) = line.iter().position(|&byte| byte == b'/') else { continue };
        let file = Path::new(OsStr::from_bytes(&line[start..]));
        if is_wanted(file) {
            return Some(file.to_owned());
        }
    }
    None
}

/// The descriptors that this process has open, and one that it had while it looked.
pub fn own_descriptors() -> Vec<i32> {
    let mut descriptors = Vec::new();
    let Ok(entries) = fs::read_dir("/proc/self/fd") else { return descriptors };
    for entry in entries.flatten() {
        if let Some(descriptor) = text::number(entry.file_name().as_bytes()) {
            descriptors.push(descriptor);
        }
    }
    descriptors
}
