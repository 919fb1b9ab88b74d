//! Names a process so that no later one with its number, or one in another container, is taken for it.

use std::fs;
use std::os::unix::fs::MetadataExt;

use ::procfs::process::Stat;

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

impl ProcessId {
    /// `pid` is this process, or another of its namespace.
    pub fn of(pid: u32) -> Self {
        let start_time = stat_of(pid).map_or(0, |stat| stat.starttime);
        Self { pid, start_time, namespace: own_namespace() }
    }

    fn is_visible(&self) -> bool {
        self.start_time != 0 && self.namespace != 0 && self.namespace == own_namespace()
    }

    fn stat(&self) -> Option<Stat> {
        stat_of(self.pid).filter(|stat| stat.starttime == self.start_time)
    }

    /// `None` if that cannot be told from here.
    pub fn is_running(&self) -> Option<bool> {
        if !self.is_visible() {
            return None;
        }
        // A process whose first thread alone has ended looks like a zombie too.
        Some(self.stat().is_some_and(|stat| !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1))
    }

    /// By a signal or by a debugger.
    pub fn is_stopped(&self) -> bool {
        self.is_visible() && self.stat().is_some_and(|stat| matches!(stat.state, 'T' | 't'))
    }

    /// The number that it has for the caller, be it as a zombie. It may be in a container below the caller's.
    pub fn local_pid(&self) -> Option<u32> {
        if self.is_visible() {
            return self.stat().map(|_| self.pid);
        }
        let is_this = |pid: u32| {
            let namespace = fs::metadata(format!("/proc/{pid}/ns/pid")).ok()?.ino();
            let innermost =
                (namespace == self.namespace).then(|| procfs::open(pid)?.status().ok()?.nspid?.pop())??;
            Some(innermost as u32 == self.pid && stat_of(pid)?.starttime == self.start_time)
        };
        if own_namespace() == 0 {
            return None;
        }
        procfs::numbered_entries("/proc").into_iter().find(|&pid| is_this(pid) == Some(true))
    }
}

fn stat_of(pid: u32) -> Option<Stat> {
    procfs::open(pid)?.stat().ok()
}

/// 0 also if /proc was mounted for another namespace, so that its numbers are not ours.
fn own_namespace() -> u64 {
    let Ok(link) = fs::read_link("/proc/self") else { return 0 };
    if text::number(link.as_os_str().as_encoded_bytes()) != Some(std::process::id()) {
        return 0;
    }
    fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino())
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
