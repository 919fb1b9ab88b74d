//! Our end of the program's socket, and what the program has said of itself there.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::front::Stage;
use crate::front::client::Client;
use crate::observe::watchdog::Scope;
use crate::session::Process;
use crate::sys::socket::Socket;

pub struct SocketClient {
    process: Arc<Process>,
    /// Locked for the length of a reply.
    socket: Mutex<Socket>,
    stage: Mutex<Stage>,
}

impl SocketClient {
    pub fn new(process: Arc<Process>, socket: Socket) -> Self {
        Self { process, socket: Mutex::new(socket), stage: Mutex::new(Stage::Silent) }
    }

    pub fn stage(&self) -> Stage {
        *self.stage.lock()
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
    }
}
