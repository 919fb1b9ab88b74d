//! `pmishim status --stacks`.

mod tool;
mod tree;

use std::time::{Duration, Instant};

use pmishim::model::status::Stack;
use pmishim::sys::task;

pub use self::tool::StackTool;
pub use self::tree::StackTree;

/// No tool is started after this. Each has a limit of its own.
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// Each gdb may take a gigabyte of a node that the job has filled.
const MOST_AT_ONCE: usize = 4;

/// One for each of `pids`, in their order.
pub fn take_all(tool: &StackTool, pids: &[u32]) -> Vec<Stack> {
    let deadline = Instant::now() + TIME_LIMIT;
    let mut stacks = Vec::new();
    for batch in pids.chunks(MOST_AT_ONCE) {
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for &pid in batch {
                threads
                    .push(std::thread::Builder::new().spawn_scoped(scope, move || take(tool, pid, deadline)));
            }
            for thread in threads {
                stacks.push(match thread {
                    Ok(thread) => thread.join().unwrap_or(Err("an internal error".to_owned())),
                    Err(error) => Err(format!("cannot start a thread: {error}")),
                });
            }
        });
    }
    stacks
}

fn take(tool: &StackTool, pid: u32, deadline: Instant) -> Stack {
    if Instant::now() > deadline {
        return Err(format!("the limit of {} s for all stacks was reached", TIME_LIMIT.as_secs()));
    }
    match obstacle(pid) {
        Some(obstacle) => Err(obstacle.to_owned()),
        None => tool.stack(pid),
    }
}

fn obstacle(pid: u32) -> Option<&'static str> {
    let Some(status) = task::status(pid) else { return Some("it has ended") };
    if status.state == b'Z' {
        return Some("it has ended");
    }
    if status.state == b'D' {
        return Some("it is blocked in the kernel, where no debugger can stop it");
    }
    if status.tracer != 0 {
        return Some("a debugger is attached already");
    }
    for thread in task::threads(pid) {
        if task::status(thread).is_some_and(|thread| thread.name == "pmishim-pause") {
            return Some("attaching would end its PMISHIM_PAUSE");
        }
    }
    None
}
