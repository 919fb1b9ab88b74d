//! Our own threads, which block every signal.

use std::io;
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use super::queue::Queue;
use super::signals::SignalSet;

/// Half of Rust's default, since stacks count against a job's limit on address space.
const STACK_SIZE: usize = 1 << 20;

/// Threads that `body` starts inherit its mask, and so take no signal either.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let previous_mask = SignalSet::all().block();
    let thread = Builder::new().name(name.to_owned()).stack_size(STACK_SIZE).spawn(body);
    previous_mask.restore();
    thread
}

/// Gives `body` up to `limit` on a thread of its own, for calls that cannot be cancelled. `None` means that
/// the time ran out, and an error that no thread could be started.
pub fn within<T: Send + 'static>(
    limit: Duration,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<Option<T>> {
    let results = Queue::default();
    let sender = results.clone();
    let thread = spawn("pmishim-helper", move || sender.push(body()))?;
    let Some(result) = results.pop_within(limit) else { return Ok(None) };
    _ = thread.join();
    Ok(Some(result))
}
