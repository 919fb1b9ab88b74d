//! The processors that a process may run on.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::model::ranks::RankSet;

/// Their numbers, which have the form of a set of ranks. Empty if there are more than the kernel will tell.
pub fn allowed() -> RankSet {
    let Ok(set) = sched_getaffinity(None) else { return RankSet::default() };
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).map(|cpu| cpu as u32).collect()
}

pub fn count_online() -> u64 {
    // SAFETY: takes no pointers.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as u64
}

/// Undoes a binding. The kernel still keeps this process within its control group's.
pub fn allow_all() {
    let mut set = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|cpu| set.set(cpu));
    _ = sched_setaffinity(None, &set);
}
