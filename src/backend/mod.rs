//! What the core needs from a launcher, and the ways to get it.

pub mod cray;
pub mod keyed;
pub mod pmix;
pub mod search;
pub mod select;
mod singleton;
mod vendor;
mod wire;

use std::sync::Arc;

use crate::model::error::{Error, Result};
use crate::model::layout::Layout;
use crate::node::folder::NodeDir;
pub use crate::sys::vendor::{Pairs, Program};

/// What the launcher says about the job and this rank.
#[derive(Clone, Debug)]
pub struct Job {
    pub name: Vec<u8>,
    pub rank: u32,
    pub size: u32,
    pub appnum: i32,
    pub universe_size: u32,
    pub spawned: bool,
}

impl Job {
    /// A job of one program, if `rank` and `size` make sense.
    fn new(name: Vec<u8>, rank: i64, size: i64) -> Result<Self> {
        if !(0..size).contains(&rank) || size > i32::MAX.into() {
            return Err(Error::failed(format!(
                "the launcher says that this is rank {rank} of {size}, which cannot be"
            )));
        }
        Ok(Self {
            name,
            rank: rank as u32,
            size: size as u32,
            appnum: 0,
            universe_size: size as u32,
            spawned: false,
        })
    }
}

/// Takes the object that a rank contributed to a barrier.
pub type Sink<'a> = &'a mut dyn FnMut(u32, &[u8]) -> Result<()>;

/// How puts reach the other ranks. An object holds a rank's puts since the last barrier, as
/// [records](crate::model::record).
pub enum Exchange<'a> {
    /// The barrier itself hands every rank's object to every rank.
    Delivered,
    /// After the barrier, objects are read by rank.
    ByRank(&'a dyn Objects),
    /// The launcher keeps the store, and is asked for one key at a time.
    ByKey(&'a dyn Keys),
}

pub trait Objects {
    fn read(&self, barrier: u32, rank: u32) -> Result<Vec<u8>>;
    fn read_all(&self, barrier: u32, sink: Sink<'_>) -> Result<()>;
    /// How many single reads after one barrier cost less than reading all.
    fn single_reads_worthwhile(&self) -> usize;
}

pub trait Keys {
    /// The newest value of `key` after `barriers` barriers.
    fn get(&self, key: &[u8], barriers: u32) -> Result<Option<Vec<u8>>>;
    /// Every key, if the launcher can list them.
    fn list(&self) -> Option<Result<Vec<Vec<u8>>>>;
}

/// A joined job. Calls may come from several threads at once, but barriers come one at a time.
pub trait Backend: Send + Sync {
    fn job(&self) -> &Job;

    /// `None` if the launcher does not say.
    fn layout(&self) -> Result<Option<Layout>>;

    /// The ranks on this node, where that is known without the whole layout.
    fn neighbours(&self) -> Option<Vec<u32>> {
        None
    }

    /// Needed only with [`arrived`](Self::arrived).
    fn host_of(&self, _rank: u32) -> Option<String> {
        None
    }

    /// An attribute that the launcher serves, other than the mapping and the universe's size.
    fn job_attribute(&self, _name: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// The node's folder, where the back end has chosen one.
    fn node_dir(&self) -> Option<Arc<NodeDir>> {
        None
    }

    /// The object that the spawning job put before this one started.
    fn preput(&self) -> &[u8] {
        &[]
    }

    fn exchange(&self) -> Exchange<'_>;

    /// Contributes `object`, and returns once every rank has reached barrier `number`, counted from 1.
    fn barrier(&self, number: u32, object: &[u8], delivered: Sink<'_>) -> Result<()>;

    /// A barrier among `ranks`, which are sorted, after which they have each other's `object`.
    fn group_barrier(
        &self,
        _ranks: &[u32],
        _tag: &[u8],
        _object: &[u8],
        _delivered: Sink<'_>,
    ) -> Option<Result<()>> {
        None
    }

    /// Which of `ranks` have reached barrier `number`, if the launcher can tell. Takes a few seconds at most.
    fn arrived(self: Arc<Self>, _number: u32, _ranks: &[u32]) -> Option<Vec<u32>> {
        None
    }

    /// Whether a stalled barrier is reported by the other end, which knows more.
    fn reports_stalls(&self) -> bool {
        false
    }

    fn publish(&self, service: &[u8], port: &[u8]) -> Result<()>;
    fn unpublish(&self, service: &[u8]) -> Result<()>;
    fn lookup(&self, service: &[u8]) -> Result<Vec<u8>>;
    fn spawn(&self, programs: &[Program], preput: &Pairs) -> Result<()>;

    /// Asks the launcher to end the job. May not return, and must not wait for another thread's call.
    fn abort(&self, code: i32, message: &[u8]);

    fn finalize(&self) -> Result<()>;
}

fn not_published(service: &[u8], detail: impl std::fmt::Display) -> Error {
    Error::quiet(
        crate::model::error::Status::Fail,
        format!("no service {} is published{detail}", crate::model::text::quoted(service)),
    )
}
