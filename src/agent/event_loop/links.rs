//! The links' sockets: the agent's port, its dials, and the traffic. What may wait is done by threads.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use crate::agent::state::{Agent, Target};
use crate::agent::tree::{LinkId, Traffic};
use crate::link::{self, Card, DialFailure, Listener, Secret, Stream, first_host};
use crate::model::error::{Error, Result};
use crate::protocol::agent::JobInfo;
use crate::sys::queue::Queue;
use crate::sys::thread;

/// How long an agent that is ending waits for its last messages to be taken.
const CLOSING_TIME: Duration = Duration::from_secs(2);

pub struct Links {
    /// `PMISHIM_PORTS`.
    allowed_ports: Option<RangeInclusive<u16>>,
    listener: Option<Listener>,
    streams: BTreeMap<LinkId, Stream>,
    last_link: LinkId,
    /// The state has done with these.
    closing: Vec<Stream>,
    /// From the threads, which also make `doorbell` readable.
    results: Queue<ThreadsResult>,
    doorbell: Option<Arc<OwnedFd>>,
}

enum ThreadsResult {
    Dialed { attempt: u64, result: Result<Box<Stream>, DialFailure> },
    UsersSecret(Result<Secret>),
}

/// What an entry of [`Links::poll_entries`] stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Link(LinkId),
    Listener,
    Closing,
    Threads,
}

impl Links {
    pub fn new(allowed_ports: Option<RangeInclusive<u16>>) -> Self {
        let (streams, closing, results) = (BTreeMap::new(), Vec::new(), Queue::default());
        Self { allowed_ports, listener: None, streams, last_link: 0, closing, results, doorbell: None }
    }

    pub fn listen(&mut self, agent: &mut Agent, is_first_host: bool) {
        let identity = agent.job().linking.identity.clone();
        let cannot_listen = |error: io::Error| {
            Error::failed(format!(
                "the agent on {} can open no port for other nodes: {error}",
                crate::sys::process::hostname()
            ))
            .with_advice("Check PMISHIM_PORTS")
        };
        let mut listener = Err(io::ErrorKind::NotFound.into());
        if is_first_host {
            listener = Listener::open(first_host::ports(&identity, self.allowed_ports.as_ref()));
        }
        // With a launcher, the first exchange can still tell any other port.
        if listener.is_err() && !(is_first_host && agent.job().linking.replaces_launcher()) {
            listener = Listener::open_any(self.allowed_ports.as_ref());
        }
        let card = listener.and_then(|mut listener| {
            let card = Card::of_this_host(listener.port()?)?;
            listener.secrets.push(card.secret.clone());
            self.listener = Some(listener);
            Ok(card)
        });
        if is_first_host && card.is_ok() {
            _ = self.in_background(move || ThreadsResult::UsersSecret(first_host::secret(&identity)));
        }
        agent.listening(card.map_err(cannot_listen));
    }

    pub fn dial(&mut self, agent: &mut Agent, attempt: u64, target: Target) {
        let (job, allowed_ports) = (agent.job().clone(), self.allowed_ports.clone());
        let work = move || {
            let result = match target {
                Target::Card(card) => link::dial(&card.socket_addresses(), &card.secret),
                Target::FirstHost(host) => dial_first_host(&host, &job, allowed_ports.as_ref()),
            };
            ThreadsResult::Dialed { attempt, result: result.map(Box::new) }
        };
        if let Err(error) = self.in_background(work) {
            agent.dialed(
                attempt,
                Err(DialFailure::Unreachable(Error::cannot_start("a thread", &error).to_string())),
            );
        }
    }

    fn in_background(&mut self, work: impl FnOnce() -> ThreadsResult + Send + 'static) -> io::Result<()> {
        let doorbell = match &self.doorbell {
            Some(doorbell) => doorbell.clone(),
            None => Arc::new(rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?),
        };
        self.doorbell = Some(doorbell.clone());
        let results = self.results.clone();
        thread::spawn("pmishim-dial", move || {
            results.push(work());
            _ = rustix::io::write(&doorbell, &1u64.to_ne_bytes());
        })?;
        Ok(())
    }

    pub fn carry(&mut self, traffic: Traffic) {
        match traffic {
            Traffic::Send { links, bytes } => {
                for link in links {
                    self.streams.entry(link).and_modify(|stream| stream.endpoint.send(bytes.clone()));
                }
            }
            Traffic::Close(link) => {
                if let Some(mut stream) = self.streams.remove(&link)
                    && stream.wind_down().is_ok()
                {
                    self.closing.push(stream);
                }
            }
        }
    }

    /// A link that is broken shows that when it is read.
    pub fn flush(&mut self) {
        self.streams.values_mut().for_each(|stream| _ = stream.flush());
    }

    pub fn poll_entries(&self) -> Vec<(Source, PollFd<'_>)> {
        let mut entries = Vec::new();
        entries.extend(self.streams.iter().map(|(&link, stream)| (Source::Link(link), stream.poll_entry())));
        entries.extend(self.closing.iter().map(|stream| (Source::Closing, stream.poll_entry())));
        entries.extend(
            self.listener.iter().flat_map(Listener::poll_entries).map(|entry| (Source::Listener, entry)),
        );
        entries.extend(
            self.doorbell.iter().map(|doorbell| (Source::Threads, PollFd::new(&**doorbell, PollFlags::IN))),
        );
        entries
    }

    pub fn serve(&mut self, agent: &mut Agent, source: Source) {
        match source {
            Source::Link(link) => {
                let received = self.streams.get_mut(&link).map_or(Ok(()), Stream::receive);
                self.deliver(agent, link, received);
            }
            Source::Listener => {
                let Some(listener) = &mut self.listener else { return };
                let admitted = listener.admit();
                if let Some(refusal) = listener.refusal.take() {
                    agent.note_link_problem(refusal);
                }
                for stream in admitted {
                    let link = self.add(stream);
                    self.deliver(agent, link, Ok(()));
                }
            }
            Source::Closing => self.closing.retain_mut(|stream| stream.wind_down().is_ok()),
            Source::Threads => self.take_results(agent),
        }
    }

    fn add(&mut self, stream: Stream) -> LinkId {
        self.last_link += 1;
        self.streams.insert(self.last_link, stream);
        self.last_link
    }

    fn deliver(&mut self, agent: &mut Agent, link: LinkId, mut health: io::Result<()>) {
        let Some(stream) = self.streams.get_mut(&link) else { return };
        loop {
            match stream.endpoint.take_message() {
                Ok(Some(message)) => agent.receive(link, message),
                Ok(None) => break,
                Err(failure) => {
                    health = Err(failure.into());
                    break;
                }
            }
        }
        if let Err(error) = health {
            self.streams.remove(&link);
            agent.link_ended(link, &error.to_string());
        }
    }

    fn take_results(&mut self, agent: &mut Agent) {
        if let Some(doorbell) = &self.doorbell {
            _ = rustix::io::read(doorbell, &mut [0; 8]);
        }
        while let Some(result) = self.results.pop_within(Duration::ZERO) {
            match result {
                ThreadsResult::Dialed { attempt, result } => {
                    agent.dialed(attempt, result.map(|stream| self.add(*stream)))
                }
                ThreadsResult::UsersSecret(Ok(secret)) => {
                    self.listener.iter_mut().for_each(|listener| listener.secrets.push(secret.clone()))
                }
                ThreadsResult::UsersSecret(Err(error)) => agent.cannot_be_reached(error),
            }
        }
    }

    pub fn close_all(&mut self) {
        self.listener = None;
        for link in Vec::from_iter(self.streams.keys().copied()) {
            self.carry(Traffic::Close(link));
        }
        let deadline = Instant::now() + CLOSING_TIME;
        while !self.closing.is_empty() && Instant::now() < deadline {
            let mut sockets: Vec<PollFd<'_>> = self.closing.iter().map(Stream::poll_entry).collect();
            let limit = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
            _ = rustix::event::poll(&mut sockets, limit.as_ref());
            self.closing.retain_mut(|stream| stream.wind_down().is_ok());
        }
    }
}

fn dial_first_host(
    host: &str,
    job: &JobInfo,
    allowed_ports: Option<&RangeInclusive<u16>>,
) -> Result<Stream, DialFailure> {
    let identity = &job.linking.identity;
    let secret = first_host::secret(identity).map_err(|error| DialFailure::Final(error.to_string()))?;
    // A new pod's name may take a while to be known.
    let addresses = first_host::addresses(host, &first_host::ports(identity, allowed_ports))
        .map_err(|error| DialFailure::Unreachable(error.to_string()))?;
    link::dial(&addresses, &secret)
}
