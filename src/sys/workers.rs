//! Threads for work that may wait for as long as it likes. They are started as they are needed, and used again.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use once_cell::sync::OnceCell;

use super::queue::Queue;
use super::thread;

type Work = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Workers {
    at_once: Queue<Work>,
    idle: Arc<AtomicUsize>,
    in_turn: OnceCell<Queue<Work>>,
}

impl Workers {
    pub fn run(&self, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        if self.idle.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |idle| idle.checked_sub(1)).is_err() {
            start_worker(self.at_once.clone())?;
        }
        let idle = self.idle.clone();
        self.at_once.push(Box::new(move || {
            work();
            idle.fetch_add(1, Ordering::SeqCst);
        }));
        Ok(())
    }

    /// After all the work that has been given to this method before.
    pub fn run_in_turn(&self, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        self.in_turn.get_or_try_init(|| start_worker(Queue::default()))?.push(Box::new(work));
        Ok(())
    }
}

fn start_worker(queue: Queue<Work>) -> io::Result<Queue<Work>> {
    let own = queue.clone();
    thread::spawn("pmishim-work", move || {
        loop {
            own.pop()();
        }
    })?;
    Ok(queue)
}
