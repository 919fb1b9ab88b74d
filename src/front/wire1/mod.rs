//! Serves the PMI-1 wire protocol on `PMI_FD`.

mod extension;
mod requests;
pub mod server;

use std::io::{self, BufReader};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;

use self::server::{Client, Ending, Server};
use super::{Front, OWN_FAILURE, Service, Stage};
use crate::model::error::{Error, Result};
use crate::model::job::Job;
use crate::observe::watchdog::Scope;
use crate::session::Process;
use crate::sys;
use crate::sys::socket::{self, Socket};

pub struct WireFront {
    job: Job,
    socket: Socket,
    /// Ours to hold only until the program has it.
    programs_end: Option<UnixStream>,
    stage: Arc<Mutex<Stage>>,
    /// Closed when the server's thread ends.
    served: mpsc::Receiver<()>,
}

impl WireFront {
    pub fn start(service: &Service) -> Result<Self> {
        let job = service.process.session()?.job.clone();
        Self::start_server(service.clone(), job)
            .map_err(|error| Error::failed(format!("cannot start the PMI server: {error}")))
    }

    fn start_server(service: Service, job: Job) -> io::Result<Self> {
        let (socket, programs_end) = UnixStream::pair()?;
        let socket = Socket::from(OwnedFd::from(socket));
        let stage = Arc::new(Mutex::new(Stage::Silent));
        let client = SocketClient {
            process: service.process.clone(),
            socket: socket.try_clone()?,
            stage: stage.clone(),
        };
        let requests = BufReader::new(socket.try_clone()?);
        let (sender, served) = mpsc::channel();
        sys::thread::spawn("pmishim-serve", move || {
            serve(&service, requests, client);
            drop(sender);
        })?;
        Ok(Self { job, socket, programs_end: Some(programs_end), stage, served })
    }
}

fn serve(service: &Service, mut requests: BufReader<Socket>, mut client: SocketClient) {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match Server::new(service, &mut client).serve(&mut requests) {
        Ok(Ending::HungUp) => {}
        Ok(Ending::Abort { code, message }) => {
            service.process.traced_abort("PMI_Abort", "code", code, Some(&message))
        }
        // The program has died, and its own status says more.
        Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) => {}
        Err(error) => {
            service.process.abort(OWN_FAILURE, format!("cannot serve the program: {error}").as_bytes())
        }
    }
}

impl Front for WireFront {
    fn configure(&self, program: &mut Command) {
        let Some(programs_end) = &self.programs_end else { return };
        socket::set_inheritable(programs_end.as_raw_fd(), true);
        program.env("PMI_FD", programs_end.as_raw_fd().to_string());
        program.env("PMI_RANK", self.job.rank.to_string());
        program.env("PMI_SIZE", self.job.size.to_string());
        if self.job.spawned {
            program.env("PMI_SPAWNED", "1");
        }
    }

    fn program_started(&mut self) {
        self.programs_end = None;
    }

    fn finish(&mut self) -> Stage {
        // Its last request may be an abort, whose code counts. The server may also be in a barrier for ever.
        self.socket.stop_receiving();
        _ = self.served.recv_timeout(Duration::from_millis(500));
        *self.stage.lock()
    }
}

struct SocketClient {
    process: Arc<Process>,
    socket: Socket,
    stage: Arc<Mutex<Stage>>,
}

impl Client for SocketClient {
    fn send(&mut self, reply: &[u8]) -> io::Result<()> {
        const ADVICE: &str = "The program sends requests and does not read its replies";
        let unsent = &reply[self.socket.send_without_waiting(reply)?..];
        if unsent.is_empty() {
            return Ok(());
        }
        let wait = self.process.session().map_err(io::Error::other)?.wait(String::new(), Scope::Node, ADVICE);
        let watch = self.process.observer.watchdog.watch("a reply to the program", wait);
        let sent = self.socket.send_all(unsent);
        watch.end(sent.is_ok());
        sent
    }

    fn reached(&mut self, stage: Stage) {
        *self.stage.lock() = stage;
    }
}
