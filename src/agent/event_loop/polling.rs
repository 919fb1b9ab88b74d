//! Waits for the sockets, and reads and writes them.

use std::io::{self, BufRead};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::connection::Connection;
use super::links::Source;
use super::{EventLoop, Role};
use crate::agent::service::ClientId;
use crate::protocol::agent::StatusRequest;
use crate::sys::process;
use crate::sys::socket::peer_credentials;

/// A sleep that runs far over means that the whole job was suspended. Short ones keep that from counting.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);

/// What has news.
#[derive(Default)]
pub struct Ready {
    pub connections: Vec<ClientId>,
    pub links: Vec<Source>,
    pub has_caller: bool,
    pub has_client_signal: bool,
}

impl EventLoop {
    pub(super) fn wait_for_news(&mut self) -> Ready {
        let mut ids = Vec::new();
        let mut sockets = Vec::new();
        for (&id, (connection, role)) in &self.connections {
            let events = connection.events(self.wants_input(id, connection, role));
            if !events.is_empty() {
                ids.push((id, events.contains(PollFlags::IN)));
                sockets.push(PollFd::new(&connection.channel.socket, events));
            }
        }
        let (sources, link_sockets): (Vec<Source>, Vec<PollFd<'_>>) =
            self.links.poll_entries().into_iter().unzip();
        sockets.extend(link_sockets);
        let listeners = self
            .listener
            .iter()
            .chain(&self.abstract_listener)
            .chain(self.status_listener.iter().map(|(listener, _)| listener));
        let listeners: Vec<_> = listeners.map(|listener| PollFd::new(listener, PollFlags::IN)).collect();
        let listener_count = listeners.len();
        sockets.extend(listeners);
        let before = self.start.elapsed();
        let signals_pause = Some(self.signals_paused_until).filter(|&end| end > before);
        sockets.extend(self.pmix.poll_entry().filter(|_| signals_pause.is_none()));

        let deadlines = [self.service.agent.next_deadline(), signals_pause];
        let sleep = deadlines
            .into_iter()
            .flatten()
            .min()
            .map(|deadline| deadline.saturating_sub(before).min(LONGEST_SLEEP));
        _ = rustix::event::poll(
            &mut sockets,
            sleep.and_then(|sleep| Timespec::try_from(sleep).ok()).as_ref(),
        );
        let slept = self.start.elapsed() - before;
        if sleep.is_some() && slept > 2 * LONGEST_SLEEP {
            self.start += slept;
        }
        let mut ready = Ready::default();
        let mut has_news = sockets.iter().map(|socket| !socket.revents().is_empty());
        for ((id, wants_input), has_news) in ids.into_iter().zip(&mut has_news) {
            if wants_input && has_news {
                ready.connections.push(id);
            }
        }
        for (source, has_news) in sources.into_iter().zip(&mut has_news) {
            if has_news && ready.links.last() != Some(&source) {
                ready.links.push(source);
            }
        }
        ready.has_caller = has_news.by_ref().take(listener_count).filter(|&has_news| has_news).count() > 0;
        ready.has_client_signal = has_news.next() == Some(true);
        ready
    }

    /// A program has to wait while its replies, its trace or its requests pile up.
    fn wants_input(&self, id: ClientId, connection: &Connection, role: &Role) -> bool {
        let Role::Program { rank, .. } = role else { return true };
        let wrapper = self.wrappers.get(rank).and_then(|wrapper| self.connections.get(&wrapper.connection));
        if connection.is_slow_to_read() || wrapper.is_some_and(|(wrapper, _)| wrapper.is_slow_to_read()) {
            return false;
        }
        !(self.service.is_held(id) && connection.is_far_ahead())
    }

    pub(super) fn accept_connections(&mut self) -> io::Result<()> {
        // Any user can connect to these two, so each gets one look in a turn.
        let accept_own = |listener: Option<&UnixListener>| {
            let (stream, _) = listener?.accept().ok()?;
            peer_credentials(&stream)
                .is_ok_and(|peer| peer.uid == process::user_id())
                .then(|| OwnedFd::from(stream))
        };
        if let Some(socket) = accept_own(self.status_listener.as_ref().map(|(listener, _)| listener)) {
            self.add(socket.into(), Role::Status(None));
        }
        if let Some(socket) = accept_own(self.abstract_listener.as_ref()) {
            self.add(socket.into(), Role::Wrapper(None));
        }
        while let Some(listener) = &self.listener {
            match listener.accept() {
                Ok((stream, _)) => self.add(OwnedFd::from(stream).into(), Role::Wrapper(None)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Returns whether anything has come.
    pub(super) fn receive(&mut self, id: ClientId) -> io::Result<bool> {
        let Some((connection, role)) = self.connections.get_mut(&id) else { return Ok(false) };
        let has_news = connection.receive()?;
        match *role {
            Role::Program { .. } => self.serve_program(id),
            Role::Wrapper(_) => {
                while let Some(message) = self.connection(id).take_message()? {
                    self.hear_wrapper(id, message)?;
                }
            }
            Role::Status(None) => {
                if let Ok(Some(StatusRequest { with_stacks })) = connection.take_message() {
                    *role = Role::Status(Some(self.service.agent.ask_for_status(with_stacks)));
                }
            }
            Role::Status(Some(_)) | Role::NextWrapper => {}
            Role::PmixServer { generation } => {
                while let Some(message) = self.connection(id).take_message()? {
                    self.hear_pmix_server(id, generation, message);
                }
            }
        }
        if self.connection(id).has_hung_up {
            self.close(id);
        }
        Ok(has_news)
    }

    /// Takes in all that the program of `rank` has sent so far, itself or through a PMIx server.
    pub(super) fn catch_up_with(&mut self, rank: u32) -> io::Result<()> {
        /// More than a socket holds. A child that the program has left behind could go on for ever.
        const MOST_READS: usize = 256;
        let mut ids = self.programs_of(rank);
        for (&id, (_, role)) in &self.connections {
            if matches!(role, Role::PmixServer { .. }) {
                ids.push(id);
            }
        }
        for id in ids {
            for _ in 0..MOST_READS {
                if !self.receive(id)? {
                    break;
                }
            }
        }
        Ok(())
    }

    pub(super) fn serve_program(&mut self, id: ClientId) {
        let Some((connection, Role::Program { rank, conversation, .. })) = self.connections.get_mut(&id)
        else {
            return;
        };
        let mut input = connection.channel.unread();
        self.service.serve_wire(id, *rank, conversation, &mut input);
        connection.channel.consume(connection.channel.unread().len() - input.len());
    }

    pub(super) fn flush(&mut self) {
        const ADVICE: &str = "The program sends requests and does not read its replies";
        self.links.flush();
        for (connection, role) in self.connections.values_mut() {
            connection.flush();
            let Role::Program { rank, unread_replies, .. } = role else { continue };
            if connection.has_unsent() && unread_replies.is_none() {
                *unread_replies = Some(self.service.agent.watch(*rank, "a reply to the program", ADVICE));
            } else if let Some(watch) = unread_replies.take_if(|_| !connection.has_unsent()) {
                self.service.agent.end_watch(watch);
            }
        }
    }
}
