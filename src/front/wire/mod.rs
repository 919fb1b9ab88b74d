//! The socket on `PMI_FD`, and the thread that serves a wire protocol on it.

mod client;
mod versions;

use std::io::{self, BufReader};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use self::client::SocketClient;
use super::client::Client;
use super::wire1::server::Ending;
use super::{Front, OWN_FAILURE, Service, Stage};
use crate::model::error::{Error, Result};
use crate::model::job::Job;
use crate::sys;
use crate::sys::socket::{self, Socket};

pub struct WireFront {
    job: Job,
    socket: Socket,
    /// Ours to hold only until the program has it.
    programs_end: Option<UnixStream>,
    client: Arc<SocketClient>,
    /// Closed when the server's thread ends.
    served: mpsc::Receiver<()>,
}

impl WireFront {
    pub fn start(service: &Service) -> Result<Self> {
        let job = service.process.session()?.job.clone();
        Self::start_server(service.clone(), job)
            .map_err(|error| Error::cannot_start("the PMI server", &error))
    }

    fn start_server(service: Service, job: Job) -> io::Result<Self> {
        let (socket, programs_end) = UnixStream::pair()?;
        let socket = Socket::from(OwnedFd::from(socket));
        let client = Arc::new(SocketClient::new(service.process.clone(), socket.try_clone()?));
        let servers_client = client.clone();
        let requests = BufReader::new(socket.try_clone()?);
        let (sender, served) = mpsc::channel();
        sys::thread::spawn("pmishim-serve", move || {
            serve(&service, requests, servers_client);
            drop(sender);
        })?;
        Ok(Self { job, socket, programs_end: Some(programs_end), client, served })
    }
}

fn serve(service: &Service, mut requests: BufReader<Socket>, client: Arc<dyn Client>) {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match versions::serve(service, &client, &mut requests) {
        Ok(Ending::HungUp | Ending::Version2) => {}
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

    fn finish(&mut self, status: i32) -> Stage {
        // Its last request may be an abort, whose code counts. The server may also be in a barrier for ever.
        self.socket.stop_receiving();
        _ = self.served.recv_timeout(Duration::from_millis(500));
        self.client.program_ended(status);
        self.client.stage()
    }
}
