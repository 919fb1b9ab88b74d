//! The thread that looks for questions in `PMISHIM_SHARED_DIR`, and answers them for its node.
//!
//! Every rank has one, since any of them may be stopped or gone. In each period only the first to wake looks.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use super::{Finder, remote};
use crate::sys::name_lock::NameLock;
use crate::sys::thread;

/// How long finalize waits for a thread that the file server holds up.
const STOP_LIMIT: Duration = Duration::from_secs(2);

pub struct Responder {
    thread: JoinHandle<()>,
    /// The process that started it.
    pid: u32,
    /// Each is closed by its sender: the first to stop the thread, the second when it has stopped.
    running: Sender<()>,
    stopped: Receiver<()>,
}

impl Responder {
    pub fn start(finder: Arc<Finder>, period: Duration) -> io::Result<Self> {
        let (running, stop_request) = mpsc::channel();
        let (stop_notice, stopped) = mpsc::channel();
        let thread = thread::spawn("pmishim-answer", move || {
            respond(&finder, period, &stop_request);
            drop(stop_notice);
        })?;
        Ok(Self { thread, pid: std::process::id(), running, stopped })
    }

    pub fn stop(self) {
        // A rank that the vendor's library forked has no such thread.
        if self.pid != std::process::id() {
            std::mem::forget(self);
            return;
        }
        drop(self.running);
        if self.stopped.recv_timeout(STOP_LIMIT) == Err(RecvTimeoutError::Disconnected) {
            _ = self.thread.join();
        }
    }
}

fn respond(finder: &Finder, period: Duration, stop_request: &Receiver<()>) {
    let mut last_answer = None;
    let mut _turn = None;
    while stop_request.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
        let Some(folder) = finder.status.folder_name() else { continue };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let Ok(turn) = NameLock::take(&format!("{folder} {}", now.as_millis() / period.as_millis())) else {
            continue;
        };
        _turn = Some(turn);
        let Some(place) = finder.shared_dir() else { continue };
        for question in remote::questions(&place) {
            if !finder.status.claim(&format!("question {question}")) {
                continue;
            }
            let Some(mut node) = finder.survey() else { continue };
            node.inspect();
            if let Ok(entry) = remote::answer(&place, question, &node) {
                last_answer = Some((finder.shared_dir(), entry));
            }
        }
    }
    // Whoever asked removes the answers that come in time.
    if let Some((Some(place), entry)) = last_answer {
        _ = place.job.remove(&entry);
        _ = std::fs::remove_dir(place.job.path());
    }
}
