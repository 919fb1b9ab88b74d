//! Our end of the program's socket, and what the program has said of itself there.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::front::Stage;
use crate::front::client::{Abort, Client};
use crate::observe::watchdog::Scope;
use crate::session::Process;
use crate::sys;
use crate::sys::socket::Socket;

/// How long an abort waits for the program's status. The client exits at once, but a script may go on.
const EXIT_LIMIT: Duration = Duration::from_secs(2);

pub struct SocketClient {
    process: Arc<Process>,
    /// Locked for the length of a reply.
    socket: Mutex<Socket>,
    stage: Mutex<Stage>,
    pending_abort: Arc<Mutex<Option<Abort>>>,
}

impl SocketClient {
    pub fn new(process: Arc<Process>, socket: Socket) -> Self {
        Self {
            process,
            socket: Mutex::new(socket),
            stage: Mutex::new(Stage::Silent),
            pending_abort: Arc::default(),
        }
    }

    pub fn stage(&self) -> Stage {
        *self.stage.lock()
    }

    /// Does not return if an abort has been waiting for this status.
    pub fn program_ended(&self, status: i32) {
        complete_abort(&self.process, &self.pending_abort, status);
    }
}

fn complete_abort(process: &Process, pending: &Mutex<Option<Abort>>, status: i32) {
    // The lock is never released then, so a second caller waits for the end of the process.
    if let Some(abort) = &*pending.lock() {
        let code = match abort.code {
            Some(code) => code,
            None if status == 0 && !abort.may_succeed => 1,
            None => status,
        };
        process.traced_abort("PMI2_Abort", "whole_job", code, Some(&abort.message));
    }
}

impl Client for SocketClient {
    fn send(&self, reply: &[u8]) -> io::Result<()> {
        const ADVICE: &str = "The program sends requests and does not read its replies";
        let socket = self.socket.lock();
        let unsent = &reply[socket.send_without_waiting(reply)?..];
        if unsent.is_empty() {
            return Ok(());
        }
        let wait = self.process.session().map_err(io::Error::other)?.wait(String::new(), Scope::Node, ADVICE);
        let watch = self.process.observer.watchdog.watch("a reply to the program", wait);
        let sent = socket.send_all(unsent);
        watch.end(sent.is_ok());
        sent
    }

    fn reached(&self, stage: Stage) {
        let previous = std::mem::replace(&mut *self.stage.lock(), stage);
        // A script may run several programs in turn.
        let is_later_init = stage == Stage::Initialized && previous != Stage::Silent;
        if let (true, Ok(session)) = (is_later_init, self.process.session()) {
            session.node.begin_next_session();
        }
        match stage {
            Stage::Initialized => self.process.program_has_begun(),
            Stage::Finalized => self.process.program_has_finalized(),
            Stage::Silent => {}
        }
    }

    fn abort(&self, abort: Abort) {
        let needs_status = abort.code.is_none();
        let mut pending = self.pending_abort.lock();
        if pending.is_some() {
            return;
        }
        *pending = Some(abort);
        drop(pending);
        if needs_status {
            let process = self.process.clone();
            let pending = self.pending_abort.clone();
            let timer = sys::thread::spawn("pmishim-abort", move || {
                std::thread::sleep(EXIT_LIMIT);
                complete_abort(&process, &pending, 0);
            });
            if timer.is_ok() {
                return;
            }
        }
        complete_abort(&self.process, &self.pending_abort, 0);
    }
}
