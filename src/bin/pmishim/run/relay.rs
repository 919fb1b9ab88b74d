//! Carries the connections of a task's first program to the [launcher's PMIx server](super::offer::LaunchersServer).

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::thread::JoinHandle;
use std::time::Duration;

use pmishim::backend::pmix;
use pmishim::launcher;
use pmishim::model::error::{Error, Result};
use pmishim::protocol::agent::FromWrapper;
use pmishim::sys::socket::Socket;
use pmishim::sys::thread;

use super::containers;
use super::offer::loaded_library;

/// How long the server's end stays open after the client's.
///
/// Open MPI's daemons reply to a finalize before they note it (`op_cbfunc2` in pmix_server.c). If they see the socket
/// close in between, they count one rank too few in all later fences.
const CLOSE_DELAY: Duration = Duration::from_secs(1);

pub struct Relay {
    server: SocketAddr,
    /// Oldest first.
    connections: Vec<RelayedConnection>,
}

struct RelayedConnection {
    client: Socket,
    server: TcpStream,
    /// Ends when the server has closed its end.
    replies: JoinHandle<()>,
}

impl Relay {
    pub fn new(server: SocketAddr) -> Self {
        Self { server, connections: Vec::new() }
    }

    /// Whether the launcher is to serve `client`. If so, that has the task's place there from now on.
    pub fn admits(&self, client: Option<u32>) -> bool {
        // The server would give a later program the first one's data from other nodes.
        if let Some(first) = self.connections.first() {
            return !first.client.has_peer_hung_up();
        }
        // Under the mpirun of Open MPI 4, later versions get the wrong neighbours on all hosts but mpirun's own.
        let has_loaded = |prefix| client.is_some_and(|pid| loaded_library(pid, prefix).is_some());
        if launcher::open_mpi::is_orte(launcher::OWN)
            && has_loaded("libopen-pal")
            && !has_loaded("libopen-rte")
        {
            return false;
        }
        // A client that cannot open the server's files would crash.
        if let (Some(pid), Some(folder)) = (client, launcher::pmix::store_folder(launcher::OWN))
            && containers::is_hidden_from(pid, Path::new(&folder))
        {
            return false;
        }
        pmix::lend_tasks_place()
    }

    /// `tell_agent` hears when the client sends something, and when the first has gone.
    pub fn start(
        &mut self,
        client: &TcpStream,
        tell_agent: impl Fn(FromWrapper) + Send + 'static,
    ) -> Result<()> {
        self.connect(client, tell_agent).map_err(|error| {
            Error::failed(format!("cannot reach the launcher's PMIx server at {}: {error}", self.server))
        })
    }

    fn connect(
        &mut self,
        client: &TcpStream,
        tell_agent: impl Fn(FromWrapper) + Send + 'static,
    ) -> io::Result<()> {
        // Or a program whose children connect in turn would use up our descriptors. `admits` needs the first.
        if !self.connections.is_empty() {
            self.connections.extract_if(1.., |connection| connection.replies.is_finished()).for_each(drop);
        }
        let server = TcpStream::connect(self.server)?;
        server.set_nodelay(true)?;
        let is_first = self.connections.is_empty();
        copy_in_background(client, &server, move |has_ended| {
            if !has_ended {
                return tell_agent(FromWrapper::SpokeToLauncher);
            }
            if is_first {
                tell_agent(FromWrapper::LeftLauncher);
            }
            std::thread::sleep(CLOSE_DELAY);
        })?;
        let replies = copy_in_background(&server, client, |_| {})?;
        self.connections.push(RelayedConnection {
            client: OwnedFd::from(client.try_clone()?).into(),
            server,
            replies,
        });
        Ok(())
    }

    /// Closes the connections whose clients have gone, and waits until the server has too. It drops the rank from
    /// every fence that is pending at that moment, so this must come before the wrapper's first.
    ///
    /// The wrapper must have joined the job. The daemon has then noted every finalize that came before.
    pub fn close_ended_connections(self) {
        for connection in self.connections {
            if connection.client.has_peer_hung_up() {
                _ = connection.server.shutdown(Shutdown::Write);
                _ = connection.replies.join();
            }
        }
    }
}

/// `notice` is called after each piece, and with true at the end.
fn copy_in_background(
    from: &TcpStream,
    to: &TcpStream,
    notice: impl Fn(bool) + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let (mut from, mut to) = (from.try_clone()?, to.try_clone()?);
    thread::spawn("pmishim-relay", move || {
        let mut piece = vec![0; 1 << 16];
        loop {
            match from.read(&mut piece) {
                // The other side may have gone first, and this end is still to be read until it closes.
                Ok(length @ 1..) => _ = to.write_all(&piece[..length]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                _ => break,
            }
            notice(false);
        }
        notice(true);
        _ = to.shutdown(Shutdown::Write);
    })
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
