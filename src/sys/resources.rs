//! Tells whether a limit on memory or processes may be why a library has failed. Libraries rarely say so.

use rustix::process::{Resource, getrlimit};

use super::queue::Queue;
use super::thread;

/// About what libpmix takes, with its plug-ins and its threads' stacks.
const MEMORY_NEEDED: usize = 64 << 20;
const THREADS_NEEDED: usize = 3;

/// What to do about a limit that this process is close to, or else the `usual` advice.
pub fn shortage_or(usual: &str) -> String {
    if let Some(limit) = getrlimit(Resource::As).current
        && Vec::<u8>::new().try_reserve_exact(MEMORY_NEEDED).is_err()
    {
        return format!(
            "This process is short of address space: raise `ulimit -v`, which is {}",
            limit >> 10
        );
    }
    if let Some(limit) = getrlimit(Resource::Nproc).current
        && !can_start_threads()
    {
        return format!("This user is short of processes and threads: raise `ulimit -u`, which is {limit}");
    }
    usual.to_owned()
}

fn can_start_threads() -> bool {
    let releases = Queue::default();
    let mut threads = Vec::new();
    for _ in 0..THREADS_NEEDED {
        let releases = releases.clone();
        threads.extend(thread::spawn("pmishim-probe", move || releases.pop()));
    }
    let count = threads.len();
    for _ in 0..count {
        releases.push(());
    }
    for thread in threads {
        _ = thread.join();
    }
    count == THREADS_NEEDED
}
