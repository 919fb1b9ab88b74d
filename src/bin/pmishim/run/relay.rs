//! Carries the connections of a task's first program to the [launcher's PMIx server](super::offer::LaunchersServer).

use std::io;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Duration;

use pmishim::backend::pmix;
use pmishim::launcher;
use pmishim::model::error::{Error, Result};
use pmishim::sys::socket::Socket;
use pmishim::sys::thread;

use super::offer::loaded_library;

pub struct Relay {
    server: SocketAddr,
    first_client: Option<Socket>,
}

impl Relay {
    pub fn new(server: SocketAddr) -> Self {
        Self { server, first_client: None }
    }

    /// Whether the launcher is to serve `client`. If so, that has the task's place there from now on.
    pub fn admits(&self, client: Option<u32>) -> bool {
        // The server would give a later program the first one's data from other nodes.
        if let Some(first_client) = &self.first_client {
            return !first_client.has_peer_hung_up();
        }
        // Under the mpirun of Open MPI 4, later versions get the wrong neighbours on all hosts but mpirun's own.
        let has_loaded = |prefix| client.is_some_and(|pid| loaded_library(pid, prefix).is_some());
        if launcher::open_mpi::is_orte(launcher::OWN)
            && has_loaded("libopen-pal")
            && !has_loaded("libopen-rte")
        {
            return false;
        }
        pmix::lend_tasks_place()
    }

    pub fn start(&mut self, client: &TcpStream) -> Result<()> {
        self.connect(client).map_err(|error| {
            Error::failed(format!("cannot reach the launcher's PMIx server at {}: {error}", self.server))
        })
    }

    fn connect(&mut self, client: &TcpStream) -> io::Result<()> {
        if self.first_client.is_none() {
            self.first_client = Some(OwnedFd::from(client.try_clone()?).into());
        }
        let server = TcpStream::connect(self.server)?;
        server.set_nodelay(true)?;
        for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client.try_clone()?)]
        {
            thread::spawn("pmishim-relay", move || {
                _ = io::copy(&mut from, &mut to);
                _ = to.shutdown(Shutdown::Write);
            })?;
        }
        Ok(())
    }
}

/// For a client that has the launcher's variables, and is to get our server. Up to PMIx 4 it would look for our data
/// in the launcher's shared-memory store, which it names in its first message.
pub fn check_client_needs_no_store(client: &TcpStream) -> Result<()> {
    let mut greeting = [0; 1024];
    _ = client.set_read_timeout(Some(Duration::from_secs(5)));
    let length = client.peek(&mut greeting).unwrap_or(0);
    _ = client.set_read_timeout(None);
    let mut words = greeting[..length].split(|&byte| byte == 0);
    if words.any(|word| word.ends_with(b"ds21") || word.ends_with(b"ds12")) {
        return Err(Error::failed("the launcher's PMIx server cannot serve this program")
            .with_advice("Give `pmishim run` the option `--serve pmix`"));
    }
    Ok(())
}
