//! Says why a process is late, from /proc and without stopping it.
//!
//! Some files of /proc block while their process is stuck in the kernel. Threads of their own read those, and
//! are left behind if they do not come back in time.

mod blocked;
mod calls;
mod culprit;
mod sockets;
mod state;
mod tree;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

pub use self::culprit::Activity;
use self::culprit::CulpritSearch;
pub use self::state::{State, Target};
use self::tree::{ProcessTree, TreeReader};
use crate::sys::thread;

/// How long CPU time is watched.
const SAMPLE_TIME: Duration = Duration::from_millis(50);
/// After this long without an answer, a further thread takes on the remaining processes.
const NEXT_READER_AFTER: Duration = Duration::from_millis(250);
const MOST_READERS: u32 = 4;
const TIME_LIMIT: Duration = Duration::from_millis(1500);

/// `None` if there is no such process, or if /proc says nothing about it.
pub fn activity(pid: u32) -> Option<Activity> {
    activities(&[pid]).pop()?
}

/// One answer for each of `pids`, in their order. It takes about 50 ms, and under 2 s if processes are stuck.
pub fn activities(pids: &[u32]) -> Vec<Option<Activity>> {
    let mut reader = TreeReader::default();
    let mut trees = Vec::new();
    let mut answers = Vec::new();
    for &pid in pids {
        let tree = reader.of(pid);
        answers.push(tree.as_ref().and_then(culprit::at_a_glance));
        trees.push(tree);
    }
    if trees.iter().all(Option::is_none) {
        return answers;
    }
    let inspection = Arc::new(Inspection { trees, next: AtomicUsize::new(0), sampled_at: Instant::now() });
    std::thread::sleep(SAMPLE_TIME);
    look_closely(&inspection, &mut answers);
    answers
}

struct Inspection {
    trees: Vec<Option<ProcessTree>>,
    /// The first tree that no thread has taken on.
    next: AtomicUsize,
    sampled_at: Instant,
}

type Answer = (usize, Option<Activity>);

/// Replaces those of `answers` for which a better one comes in time.
fn look_closely(inspection: &Arc<Inspection>, answers: &mut [Option<Activity>]) {
    let (sender, receiver) = mpsc::channel();
    if !start_reader(inspection, &sender) {
        return;
    }
    let mut readers = 1;
    let mut unanswered = answers.len();
    while unanswered > 0 && inspection.sampled_at.elapsed() < TIME_LIMIT {
        if let Ok((index, activity)) = receiver.recv_timeout(NEXT_READER_AFTER) {
            answers[index] = activity;
            unanswered -= 1;
        } else if readers < MOST_READERS && start_reader(inspection, &sender) {
            readers += 1;
        }
    }
    inspection.next.store(answers.len(), Ordering::Relaxed);
}

fn start_reader(inspection: &Arc<Inspection>, sender: &Sender<Answer>) -> bool {
    let inspection = inspection.clone();
    let sender = sender.clone();
    thread::spawn("pmishim-inspect", move || read_trees(&inspection, &sender)).is_ok()
}

fn read_trees(inspection: &Inspection, sender: &Sender<Answer>) {
    let mut search = CulpritSearch::new(inspection.sampled_at);
    loop {
        let index = inspection.next.fetch_add(1, Ordering::Relaxed);
        let activity = match inspection.trees.get(index) {
            Some(Some(tree)) => search.culprit(tree),
            Some(None) => None,
            None => return,
        };
        _ = sender.send((index, activity));
    }
}
