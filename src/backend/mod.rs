//! What the session needs from a launcher, and the ways to get it.
//!
//! A back end is a folder with a [`provider::Provider`], which finds and joins the launcher, and a
//! [`Backend`], which is the joined job. [`table`] lists them.

pub mod cray;
pub(crate) mod group;
pub mod keyed;
pub mod links;
pub mod path_hint;
pub mod pmix;
pub mod provider;
pub mod rank_lock;
pub mod search;
pub mod select;
mod singleton;
pub mod table;
pub mod vendor;
mod wire;

use std::sync::Arc;

use self::group::GroupBarrier;
use crate::model::error::{Error, Result, Status};
use crate::model::job::{Job, Spawn};
use crate::model::layout::Layout;
use crate::model::text::quoted;
use crate::node::Node;
use crate::node::table::Table;

/// Takes a rank, and the object that it contributed to a barrier.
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
    /// The same, as one copy for the whole node. `None` if there can be none, or it would not pay.
    fn table(&self, _barrier: u32) -> Result<Option<Table>> {
        Ok(None)
    }
    /// How many single reads after one barrier cost less than reading all.
    fn single_reads_worthwhile(&self) -> usize;
}

/// All that the job has put for one barrier.
pub enum AllPuts {
    /// Of two with one key, the later counts.
    Records(Vec<u8>),
    Table(Table),
}

/// Stands for the owners of [`AllPuts`]. As the highest rank, it has the last word on a key that several have put.
pub const ANY_RANK: u32 = u32::MAX;

pub trait Keys {
    /// Those of the barrier that has just been passed, if they have come with it.
    fn take_all_puts(&self) -> Result<Option<AllPuts>> {
        Ok(None)
    }

    /// The newest value of `key` after `barriers` barriers.
    fn get(&self, key: &[u8], barriers: u32) -> Result<Option<Vec<u8>>>;

    /// If not, a get that failed may look like one of an absent key, so its answer must not be kept.
    fn is_sure_of_absence(&self) -> bool;

    /// `None` if the launcher cannot list its keys.
    fn list(&self) -> Result<Option<Vec<Vec<u8>>>>;

    /// Whether [`list`](Self::list) is known to work, whatever the keys.
    fn lists_every_key(&self) -> bool {
        false
    }
}

/// A joined job. Calls may come from several threads at once, but the job's barriers come one at a time.
pub trait Backend: Send + Sync {
    fn job(&self) -> &Job;

    /// `None` if the launcher does not say.
    fn layout(&self) -> Result<Option<Layout>>;

    /// The ranks on this node, where that is known without the whole layout.
    fn neighbours(&self) -> Option<Vec<u32>> {
        None
    }

    fn host_of(&self, _rank: u32) -> Option<String> {
        None
    }

    /// An attribute that the launcher serves, other than the mapping and the universe's size.
    fn job_attribute(&self, _name: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// The node, if the back end has joined it for its own needs.
    fn node(&self) -> Option<Arc<Node>> {
        None
    }

    /// The object that the spawning job put before this one started.
    fn preput(&self) -> &[u8] {
        &[]
    }

    fn exchange(&self) -> Exchange<'_>;

    /// Contributes `object`, and returns once every rank has reached barrier `number`, counted from 1.
    fn barrier(&self, number: u32, object: &[u8], delivered: Sink<'_>) -> Result<()>;

    /// Whether [`group_barrier`](Self::group_barrier) works for every group. If not, only a node's ranks can meet.
    fn has_group_barriers(&self) -> bool {
        false
    }

    /// How many `pmishim run` stand between this process and the launcher.
    fn runs_in_between(&self) -> u32 {
        0
    }

    /// Then the node's agent reports stalls, and finds a way for every group's barrier.
    fn is_behind_run(&self) -> bool {
        self.runs_in_between() > 0
    }

    /// Waits for the other members, and delivers the object of each.
    fn group_barrier(&self, _barrier: &mut GroupBarrier<'_>, _delivered: Sink<'_>) -> Result<()> {
        Err(Error::unsupported("a barrier among some ranks", "this launcher has only one for the whole job"))
    }

    /// Which of `ranks` have reached barrier `number`, if the launcher can tell. Takes a few seconds at most.
    fn arrived(&self, _number: u32, _ranks: &[u32]) -> Option<Vec<u32>> {
        None
    }

    /// Lets other nodes know that this rank may be held up by a neighbour, where they can tell who has arrived.
    fn announce_held(&self) {}

    /// Which of `ranks` have announced that. Takes under a second.
    fn held(&self, _ranks: &[u32]) -> Vec<u32> {
        Vec::new()
    }

    /// If not, the session tries whether the next three work.
    fn is_sure_of_name_service(&self) -> bool {
        false
    }

    fn publish(&self, service: &[u8], port: &[u8]) -> Result<()>;
    fn unpublish(&self, service: &[u8]) -> Result<()>;
    fn lookup(&self, service: &[u8]) -> Result<Vec<u8>>;
    fn spawn(&self, spawn: &Spawn) -> Result<()>;

    /// From here on that job can read this one's keys, once it has connected too.
    fn connect(&self, _job: &[u8]) -> Result<()> {
        Err(needs_run("connecting jobs"))
    }

    fn get_from_job(&self, _job: &[u8], _key: &[u8]) -> Result<Option<Vec<u8>>> {
        Err(needs_run("reading another job's keys"))
    }

    /// Asks the launcher to end the job. May not return, and must not wait for another thread's call.
    fn abort(&self, code: i32, message: &[u8]);

    fn finalize(&self) -> Result<()>;
}

const WHO_CAN_SPAWN: &str = "MPICH's mpiexec, Open MPI's mpirun and srun --mpi=pmi2 can spawn";

fn cannot_spawn(why: &str) -> Error {
    Error::unsupported("spawning", why).with_advice(WHO_CAN_SPAWN)
}

pub fn needs_run(purpose: &str) -> Error {
    Error::unsupported(
        purpose,
        "this launcher has no means for it. Put `pmishim run` before every rank's program",
    )
}

pub fn already_published(service: &[u8]) -> Error {
    Error::failed(format!("the service {} is already published", quoted(service)))
}

/// `answer` is what the launcher said, if anything.
pub fn not_published(service: &[u8], answer: Option<String>) -> Error {
    let mut message = format!("no service {} is published", quoted(service));
    if let Some(answer) = answer {
        message += &format!(": {answer}");
    }
    Error::quiet(Status::Fail, message)
}
