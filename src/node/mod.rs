//! What the ranks of one job on one node share, through a private folder.
//!
//! It carries what no launcher offers: node attributes, a barrier, and work that one rank does for all.

pub(crate) mod answers;
mod attributes;
pub mod backoff;
pub(crate) mod barrier;
pub(crate) mod entries;
pub(crate) mod exchange;
mod file_lock;
mod folder;
pub(crate) mod life_sign;
mod members;
pub mod scratch;
pub(crate) mod shared_dir;
pub(crate) mod shared_work;
pub mod status;
pub mod table;

use std::io;
use std::path::{Path, PathBuf};

use once_cell::sync::OnceCell;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use self::answers::NodeAnswers;
use self::attributes::{Attributes, Put};
use self::barrier::NodeBarrier;
use self::exchange::NodeExchange;
use self::folder::Folder;
use self::members::Membership;
use self::shared_work::Work;
use crate::launcher;
use crate::model::error::{Error, Result};
use crate::model::job::Job;
use crate::model::text::short_hash;
use crate::sys::process;

pub struct Node {
    /// In rising order. `None` if the launcher does not say.
    ranks: Option<Vec<u32>>,
    rank: u32,
    folder_name: String,
    /// Opened at init if the node is known to have several ranks, and otherwise on first use.
    folder: OnceCell<io::Result<Folder>>,
    membership: Option<Membership>,
    current: Mutex<SessionFiles>,
}

/// Attributes last from init to finalize, so each session has a file of its own.
#[derive(Default)]
struct SessionFiles {
    number: u32,
    attributes: Attributes,
}

impl Node {
    /// `ranks` are those on this node, sorted, this one among them.
    pub fn join(job: &Job, ranks: Option<Vec<u32>>) -> Self {
        // Nodes may share a file system.
        let node_name = match &ranks {
            Some(ranks) => ranks[0].to_string(),
            None => process::hostname(),
        };
        let identity = [&job.name[..], node_name.as_bytes(), launcher::launch_token().as_bytes()].join(&0);
        let mut node = Self::new(job, ranks, folder::prefix() + &short_hash(&identity));
        let count = node.ranks().map_or(0, <[u32]>::len);
        if count > 1 {
            match Membership::join(&folder::places(), &node.folder_name, node.index(), count) {
                Ok((folder, membership)) => {
                    node.folder = OnceCell::with_value(Ok(folder));
                    node.current.get_mut().number = membership.earlier_sessions;
                    node.membership = Some(membership);
                }
                Err(error) => node.folder = OnceCell::with_value(Err(error)),
            }
        }
        node
    }

    /// For a program behind `pmishim run`, which is the member, and has told it the folder and the session.
    pub fn of_served_program(
        job: &Job,
        ranks: Option<Vec<u32>>,
        folder: Option<PathBuf>,
        session: u32,
    ) -> Self {
        let mut node = Self::new(job, ranks, String::new());
        node.folder = OnceCell::with_value(match folder {
            Some(path) if !process::is_privileged() => Folder::open(path),
            _ => Err(io::Error::other("`pmishim run` has none to offer")),
        });
        node.current.get_mut().number = session;
        node
    }

    fn new(job: &Job, ranks: Option<Vec<u32>>, folder_name: String) -> Self {
        let current = Mutex::default();
        Self { ranks, rank: job.rank, folder_name, folder: OnceCell::new(), membership: None, current }
    }

    pub fn ranks(&self) -> Option<&[u32]> {
        self.ranks.as_deref()
    }

    /// This rank's place among the node's.
    fn index(&self) -> usize {
        self.ranks().unwrap_or_default().partition_point(|&rank| rank < self.rank)
    }

    pub fn is_alone(&self) -> bool {
        self.ranks().is_some_and(|ranks| ranks.len() == 1)
    }

    fn folder(&self) -> Result<&Folder> {
        match self.folder.get_or_init(|| Folder::find_or_create(&folder::places(), &self.folder_name)) {
            Ok(folder) => Ok(folder),
            Err(error) => Err(Error::failed(format!("this node's ranks have no folder to share: {error}"))),
        }
    }

    /// `None` if there is none, or no need for one.
    pub fn folder_path(&self) -> Option<&Path> {
        if self.is_alone() { None } else { Some(self.folder().ok()?.path()) }
    }

    pub fn has_folder(&self) -> bool {
        self.folder().is_ok()
    }

    /// An entry's name is a short word. Its content appears whole or not at all. Returns false if it exists.
    pub fn create_entry(&self, name: &str, content: &[u8]) -> Result<bool> {
        self.folder()?.entries().create(name, content).map_err(|error| self.failure(&error))
    }

    pub fn read_entry(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.folder()?.entries().read(name).map_err(|error| self.failure(&error))
    }

    pub fn has_entry(&self, name: &str) -> Result<bool> {
        self.folder()?.entries().has(name).map_err(|error| self.failure(&error))
    }

    /// Returns whether it was there.
    pub fn remove_entry(&self, name: &str) -> Result<bool> {
        self.folder()?.entries().remove(name).map_err(|error| self.failure(&error))
    }

    pub fn failure(&self, error: &io::Error) -> Error {
        let path = self.folder_path().unwrap_or(Path::new("the folder")).display();
        Error::failed(format!("cannot use {path}, which this node's ranks share: {error}"))
    }

    pub fn session_number(&self) -> u32 {
        self.current.lock().number
    }

    /// For `pmishim run`, when the next program, or the same one, calls init again.
    pub fn begin_next_session(&self) {
        let mut current = self.current.lock();
        current.number += 1;
        current.attributes = Attributes::default();
    }

    pub fn put_attribute(&self, name: &[u8], value: &[u8]) -> Result<()> {
        match self.attributes()?.put(name, value) {
            Ok(Put::Stored) => Ok(()),
            Ok(Put::OverLimit) => Err(Error::no_memory(format!(
                "the node attributes that this node's ranks have put pass the limit of {} MiB",
                attributes::LIMIT >> 20
            ))),
            Err(error) => Err(self.failure(&error)),
        }
    }

    pub fn attribute(&self, name: &[u8]) -> Result<Option<Vec<u8>>> {
        self.attributes()?.get(name).map_err(|error| self.failure(&error))
    }

    fn attributes(&self) -> Result<MappedMutexGuard<'_, Attributes>> {
        let mut current = self.current.lock();
        if current.attributes.file.is_none() && !self.is_alone() {
            let file = self.folder()?.create_file(&format!("attributes.{}", current.number));
            current.attributes.file = Some(file.map_err(|error| self.failure(&error))?);
        }
        Ok(MutexGuard::map(current, |current| &mut current.attributes))
    }

    /// The folder, and `name` as it is called there during this process's time in the job.
    fn members_file(&self, name: &str) -> Option<(&Folder, String)> {
        let membership = self.membership.as_ref()?;
        Some((self.folder().ok()?, format!("{name}.{}", membership.earlier_sessions)))
    }

    /// `None` if this rank is alone, or cannot share memory with the others.
    pub fn open_barrier(&self) -> Option<NodeBarrier> {
        let (folder, name) = self.members_file("barrier")?;
        let ranks = self.ranks()?;
        match folder.create_file(&name).and_then(|file| NodeBarrier::open(&file, ranks, self.index())) {
            Ok(barrier) => Some(barrier),
            Err(error) => {
                log::info!("{}", self.failure(&error));
                None
            }
        }
    }

    /// For a job that has only this node. `None` as for [`open_barrier`](Self::open_barrier).
    pub fn open_exchange(&self) -> Option<NodeExchange> {
        let (folder, places) = self.members_file("places")?;
        let (_, objects) = self.members_file("objects")?;
        let (places, objects) = (folder.create_file(&places).ok()?, folder.create_file(&objects).ok()?);
        NodeExchange::open(&places, objects, self.ranks()?.len() as u32).ok()
    }

    /// `None` as for [`open_barrier`](Self::open_barrier), and after the first session: from then on ranks may
    /// give one number to different barriers.
    pub fn open_answers(&self) -> Option<NodeAnswers> {
        if self.membership.as_ref()?.earlier_sessions > 0 {
            return None;
        }
        let folder = self.folder().ok()?;
        NodeAnswers::open(&folder.create_file("answer-slots").ok()?, folder.create_file("answers").ok()?).ok()
    }

    pub fn share_work(&self, name: &str) -> Work<'_> {
        match self.members_file(name) {
            Some((folder, name)) => shared_work::find_or_claim(folder, &name),
            None => Work::Unshared,
        }
    }

    /// For a program behind `pmishim run`. Its agent gives out a `name` only once.
    pub fn share_agents_work(&self, name: &str) -> Work<'_> {
        self.folder().map_or(Work::Unshared, |folder| shared_work::find_or_claim(folder, name))
    }

    pub fn remove_agents_work(&self, name: &str) {
        if let Ok(folder) = self.folder() {
            shared_work::remove(folder, name);
        }
    }

    pub fn leave(&self, has_passed_a_barrier: bool) {
        if let (Some(membership), Some(Ok(folder))) = (&self.membership, self.folder.get()) {
            _ = membership.leave(folder, has_passed_a_barrier);
        }
    }

    /// The node's ranks that are in a session, or have been.
    pub fn ranks_that_joined(&self) -> Vec<u32> {
        let Some(membership) = &self.membership else { return Vec::new() };
        let mut joined = Vec::new();
        for (&rank, has_joined) in self.ranks().unwrap_or_default().iter().zip(membership.have_joined()) {
            if has_joined {
                joined.push(rank);
            }
        }
        joined
    }

    /// Whether the node's ranks have all ended this session. They may have begun the next.
    pub fn have_all_finalized(&self) -> bool {
        self.membership.as_ref().is_none_or(Membership::have_all_finalized)
    }

    /// Removes the folder, since the job is being ended.
    pub fn discard(&self) {
        if let Some(Ok(folder)) = self.folder.get() {
            folder.remove(members::FILE);
        }
    }
}
