//! Names a process so that no later one with its number, or one in another container, is taken for it.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::procfs;
use crate::model::text;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProcessId {
    /// In its own PID namespace.
    pub pid: u32,
    /// In clock ticks since the node booted. 0 where /proc does not say.
    pub start_time: u64,
    /// The inode of its PID namespace. 0 where /proc does not say.
    pub namespace: u64,
}

/// Some fields of `/proc/PID/stat`.
pub struct Stat {
    /// As ps shows it: `R`, `S`, `T`, `Z` and so on.
    pub state: u8,
    pub parent: u32,
    threads: u32,
    start_time: u64,
}

impl Stat {
    pub fn of(pid: u32) -> Option<Self> {
        let line = procfs::read(pid, "stat")?;
        // The program's name comes before, and may hold anything.
        let name_end = line.iter().rposition(|&byte| byte == b')')?;
        let fields: Vec<&[u8]> = line.get(name_end + 2..)?.split(|&byte| byte == b' ').collect();
        Some(Self {
            state: *fields.first()?.first()?,
            parent: text::number(fields.get(1)?)?,
            threads: text::number(fields.get(17)?)?,
            start_time: text::number(fields.get(19)?)?,
        })
    }

    /// A process whose first thread alone has ended looks like a zombie too.
    pub fn has_ended(&self) -> bool {
        matches!(self.state, b'Z' | b'X') && self.threads <= 1
    }

    /// By a signal or by a debugger.
    pub fn is_stopped(&self) -> bool {
        matches!(self.state, b'T' | b't')
    }
}

impl ProcessId {
    /// `pid` is this process, or another of its namespace.
    pub fn of(pid: u32) -> Self {
        let start_time = Stat::of(pid).map_or(0, |stat| stat.start_time);
        Self { pid, start_time, namespace: own_namespace() }
    }

    fn is_visible(&self) -> bool {
        self.start_time != 0 && self.namespace != 0 && self.namespace == own_namespace()
    }

    fn stat(&self) -> Option<Stat> {
        let stat = Stat::of(self.pid)?;
        if stat.start_time == self.start_time { Some(stat) } else { None }
    }

    /// `None` if that cannot be told from here.
    pub fn is_running(&self) -> Option<bool> {
        if !self.is_visible() {
            return None;
        }
        Some(self.stat().is_some_and(|stat| !stat.has_ended()))
    }

    pub fn is_stopped(&self) -> bool {
        self.is_visible() && self.stat().is_some_and(|stat| stat.is_stopped())
    }

    /// Its number, if that still means this process to the caller, be it as a zombie.
    pub fn local_pid(&self) -> Option<u32> {
        if self.is_visible() && self.stat().is_some() { Some(self.pid) } else { None }
    }
}

/// 0 also if /proc was mounted for another namespace, so that its numbers are not ours.
fn own_namespace() -> u64 {
    let Ok(link) = fs::read_link("/proc/self") else { return 0 };
    if text::number(link.as_os_str().as_encoded_bytes()) != Some(std::process::id()) {
        return 0;
    }
    fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino())
}

/// Every process that /proc shows.
pub fn all_pids() -> Vec<u32> {
    let Ok(entries) = fs::read_dir("/proc") else { return Vec::new() };
    let mut pids = Vec::new();
    for entry in entries.flatten() {
        if let Some(pid) = text::number(entry.file_name().as_encoded_bytes()) {
            pids.push(pid);
        }
    }
    pids
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_number_or_another_namespace_is_not_taken_for_the_process() {
        let me = ProcessId::of(std::process::id());
        assert_eq!((me.is_running(), me.local_pid()), (Some(true), Some(me.pid)));
        let earlier = ProcessId { start_time: me.start_time - 1, ..me };
        assert_eq!((earlier.is_running(), earlier.local_pid()), (Some(false), None));
        let foreign = ProcessId { namespace: me.namespace + 1, ..me };
        assert_eq!((foreign.is_running(), foreign.local_pid()), (None, None));
    }
}
