//! A node's PMIx server: a process that lives as long as one of the node's wrappers does.

mod collectives;
mod events;
mod hosting;
mod job;
mod other_jobs;
mod wrappers;

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::collectives::Collectives;
use self::events::Event;
use self::hosting::Hosting;
use self::job::Job;
use self::wrappers::Wrappers;
use super::channel::{Channel, Message};
use crate::model::ranks::RankSet;
use crate::node::scratch::{self, Scratch};
use crate::sys;
use crate::sys::pmix::Upcall;
use crate::sys::queue::Queue;

pub const SUBCOMMAND: &str = "pmix-server";
pub(super) const LIBRARY_ADVICE: &str =
    "Set PMISHIM_PMIX_SERVER_LIBRARY to a libpmix of version 4.2 or later";

/// Serves the wrappers that connect to the listening socket on standard input. Returns only on failure.
pub fn serve() -> io::Result<()> {
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.local_addr()?;
    drop(listener);
    sys::daemon::detach()?;
    _ = rustix::thread::set_name(c"pmishim-server");
    sys::process::use_one_malloc_arena();
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let first = loop {
        if let Some(channel) = Channel::to_own_user(listener.accept()?.0) {
            break channel;
        }
    };
    let description = first.receive()?;
    let events = Queue::default();
    events::watch_wrappers(listener, first, events.clone())?;
    NodeServer::new(&description, events).run()
}

struct NodeServer {
    job: Job,
    events: Queue<Event>,
    wrappers: Wrappers,
    collectives: Collectives,
    scratch: Option<Scratch>,
    node_folder: Option<PathBuf>,
    /// The error says why there is no server, and is what each wrapper then hears.
    hosting: Result<Hosting, String>,
    patience: Duration,
    /// When to stop waiting for the node's other wrappers. `None` once that is over.
    deadline: Option<Instant>,
}

impl NodeServer {
    fn new(description: &Message, events: Queue<Event>) -> Self {
        let job = Job::read(description);
        let scratch = Scratch::create(&description.text("name"));
        let hosting = match &scratch {
            Ok(scratch) => Hosting::start(&job, &description.all("library"), scratch.path(), events.clone()),
            Err(error) => Err(format!("there is no place for the PMIx server's files: {error}")),
        };
        let patience = Duration::from_millis(description.number("patience").into());
        Self {
            job,
            events,
            wrappers: Wrappers::default(),
            collectives: Collectives::default(),
            scratch: scratch.ok(),
            node_folder: description.get("node folder").map(|path| OsStr::from_bytes(path).into()),
            deadline: if hosting.is_ok() { Some(Instant::now() + patience) } else { None },
            hosting,
            patience,
        }
    }

    fn run(mut self) -> ! {
        loop {
            let event = match self.deadline {
                Some(deadline) => self.events.pop_within(deadline.saturating_duration_since(Instant::now())),
                None => Some(self.events.pop()),
            };
            match event {
                Some(Event::Opened(channel)) => self.wrappers.open(channel),
                Some(Event::Message(channel, message)) => self.hear_wrapper(&channel, &message),
                Some(Event::Closed(channel)) => self.lose_wrapper(&channel),
                Some(Event::Upcall(upcall)) => self.hear_client(upcall),
                None => self.register_job(),
            }
        }
    }

    fn hear_wrapper(&mut self, channel: &Arc<Channel>, message: &Message) {
        match message.kind().as_str() {
            "hello" => self.admit(channel, message.number("rank"), message.number("appnum")),
            "answer" => {
                if let Ok(hosting) = &self.hosting {
                    self.collectives.complete(&self.job, &hosting.server, message);
                }
            }
            "all-connected" => self.check_that_node_is_whole(),
            "leave" => {
                self.wrappers.remove(channel);
                // The last one waits for our exit, so that no file outlives the job.
                if self.wrappers.close(channel) {
                    self.exit();
                }
                channel.hang_up();
            }
            _ => {}
        }
    }

    fn admit(&mut self, channel: &Arc<Channel>, rank: u32, appnum: u32) {
        if !self.wrappers.add(rank, appnum, channel.clone()) {
            let reason = format!("rank {rank} is being served already");
            channel.send(&Message::new("failed").with("reason", reason));
        } else if self.deadline.is_none() {
            self.answer_hello(rank);
        } else if self.wrappers.absent(self.job.local_ranks()).is_empty() {
            self.register_job();
        } else {
            self.deadline = Some(Instant::now() + self.patience);
        }
    }

    fn register_job(&mut self) {
        self.deadline = None;
        if let Ok(hosting) = &mut self.hosting
            && let Err(reason) = hosting.register(&self.job, self.wrappers.appnums(self.job.local_ranks()))
        {
            self.hosting = Err(reason);
        }
        for rank in self.wrappers.present() {
            self.answer_hello(rank);
        }
    }

    fn answer_hello(&self, rank: u32) {
        let answer = match &self.hosting {
            Ok(hosting) => hosting.welcome(rank, self.wrappers.appnum(rank)),
            Err(reason) => Err(reason.clone()),
        };
        let answer = answer.unwrap_or_else(|reason| Message::new("failed").with("reason", reason));
        self.wrappers.send(rank, &answer);
    }

    /// Ranks that have connected to another server on this node would keep our fences waiting for ever.
    fn check_that_node_is_whole(&self) {
        let absent: RankSet = self.wrappers.absent(self.job.local_ranks()).into_iter().collect();
        if !absent.is_empty() {
            self.wrappers.end_job(&format!(
                "ranks {absent} are on this node, and do not use its PMIx server. Each rank needs `pmishim run`, \
                 and all must see the same /dev/shm and network: put `pmishim run` before a container's launcher"
            ));
        }
    }

    fn lose_wrapper(&mut self, channel: &Arc<Channel>) {
        self.wrappers.note_death(channel);
        if self.wrappers.close(channel) {
            self.exit();
        }
    }

    fn hear_client(&mut self, upcall: Upcall) {
        let Ok(hosting) = &self.hosting else { return };
        let (job, wrappers) = (&self.job, &mut self.wrappers);
        match upcall {
            Upcall::Connected { rank } => wrappers.note_connection(rank),
            Upcall::Finalized { rank } => wrappers.note_finalize(rank),
            Upcall::Abort { rank, code, message } => {
                // The launcher may kill us too.
                self.remove_scratch();
                self.wrappers.abort(rank, code, &message);
            }
            upcall => self.collectives.begin(job, &hosting.server, wrappers, upcall),
        }
    }

    fn remove_scratch(&self) {
        if let Some(scratch) = &self.scratch {
            scratch::remove(scratch.path());
        }
    }

    /// `PMIx_server_finalize` would only free memory and remove files of that folder.
    fn exit(&self) -> ! {
        self.remove_scratch();
        if let (true, Some(folder)) = (self.wrappers.has_one_died(), &self.node_folder) {
            scratch::remove(folder);
        }
        sys::process::exit_now(0)
    }
}
