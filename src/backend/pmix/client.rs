//! A job joined through PMIx.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::barrier::{JobBarrier, object_key};
use super::connection::Connection;
use super::groups::{self, Groups};
use super::reading::Reader;
use super::remote_readers::{self, close_after_remote_readers};
use super::shared_store::SharedStore;
use super::{advice, names, placement, spawn};
use crate::backend::group::GroupBarrier;
use crate::backend::{Backend, Exchange, Sink};
use crate::launcher;
use crate::model::error::{Error, Result};
use crate::model::job::{Job, Spawn};
use crate::model::layout::Layout;
use crate::node::Node;
use crate::settings::Settings;
use crate::sys;
use crate::sys::pmix::types::RANK_WILDCARD;
use crate::sys::pmix::{self, Datum};

/// Committed early by a rank that is held up, and by every other with its first barrier. A question about a key
/// that never comes would still be pending after the barrier, and fail the real reads that PMIx merges with it.
const HELD_KEY: &str = "held";

pub struct Client {
    connection: Arc<Connection>,
    barrier: JobBarrier,
    reader: Reader,
    preput: Vec<u8>,
    sees_other_nodes: bool,
    has_put_held: AtomicBool,
    groups: Groups,
    wait_for_readers: Duration,
}

impl Client {
    fn is_seen_from_other_nodes(&self) -> bool {
        self.sees_other_nodes && !self.connection.is_one_node()
    }

    pub fn new(pmix: pmix::Client, store: Option<&SharedStore>, settings: &Settings) -> Result<Self> {
        let Some(size) = job_number(&pmix, RANK_WILDCARD, "pmix.job.size") else {
            return Err(Error::failed("the PMIx server did not give the job's size")
                .with_advice(&advice::for_store()));
        };
        let mut job = Job::new(pmix.namespace().to_vec(), pmix.rank().into(), size)?;
        // Slurm gives 0 to every line of `--multi-prog`.
        let appnum = job_number(&pmix, job.rank, "pmix.appnum").filter(|_| !launcher::has_slurms_pmix());
        // Open MPI 4.0 leaves it out of a launch of one program.
        let is_only_program = launcher::open_mpi::is_only_program(launcher::OWN);
        job.set_appnum(appnum.unwrap_or(if is_only_program { 0 } else { -1 }));
        job.set_universe_size(job_number(&pmix, RANK_WILDCARD, "pmix.univ.size").unwrap_or(0));
        let preput = spawn::preput();
        job.spawned = preput.is_some() || job_number(&pmix, job.rank, "pmix.spawned").unwrap_or(0) != 0;

        let connection = Arc::new(Connection::new(pmix, job, store)?);
        let sees_other_nodes = connection.can_probe_other_nodes();
        Ok(Self {
            has_put_held: AtomicBool::new(false),
            groups: Groups::new(connection.clone(), sees_other_nodes || connection.is_one_node()),
            barrier: JobBarrier::new(connection.clone(), settings),
            reader: Reader::new(connection.clone()),
            connection,
            preput: preput.unwrap_or_default(),
            sees_other_nodes,
            wait_for_readers: settings.short_of_a_stall(remote_readers::LONGEST_WAIT),
        })
    }
}

fn job_number(pmix: &pmix::Client, rank: u32, key: &str) -> Option<i64> {
    match pmix.job_data(rank, key) {
        Ok(Datum::Number(number)) => Some(number),
        _ => None,
    }
}

impl Backend for Client {
    fn job(&self) -> &Job {
        &self.connection.job
    }

    fn layout(&self) -> Result<Option<Layout>> {
        let connection = &self.connection;
        if connection.is_one_node() {
            return Ok(Some(Layout::one_node(connection.job.size)));
        }
        let Some(_open) = connection.hold_open() else { return Ok(None) };
        Ok(placement::layout(&connection.pmix, connection.job.size, &connection.node))
    }

    fn host_of(&self, rank: u32) -> Option<String> {
        let _open = self.connection.hold_open()?;
        placement::host_of(&self.connection.pmix, rank)
    }

    fn node(&self) -> Option<Arc<Node>> {
        Some(self.connection.node.clone())
    }

    fn preput(&self) -> &[u8] {
        &self.preput
    }

    fn exchange(&self) -> Exchange<'_> {
        if self.job().size == 1 { Exchange::Delivered } else { Exchange::ByRank(&self.reader) }
    }

    fn barrier(&self, number: u32, object: &[u8], _: Sink<'_>) -> Result<()> {
        // One rank needs no server, whatever its earlier programs have done to it.
        if self.job().size == 1 {
            return Ok(());
        }
        self.connection.note_barrier();
        if number == 1 && self.is_seen_from_other_nodes() && !self.has_put_held.swap(true, Ordering::Relaxed)
        {
            self.connection.put(HELD_KEY, &[])?;
        }
        self.barrier.pass(number, object)
    }

    fn has_group_barriers(&self) -> bool {
        groups::has_fences_of_some_ranks(self.job())
    }

    fn group_barrier(&self, barrier: &mut GroupBarrier<'_>, delivered: Sink<'_>) -> Result<()> {
        self.connection.history.check_fences_work()?;
        self.connection.note_barrier();
        self.groups.pass(barrier, delivered)
    }

    fn arrived(&self, number: u32, ranks: &[u32]) -> Option<Vec<u32>> {
        if !self.sees_other_nodes && !self.connection.is_one_node() {
            return None;
        }
        if ranks.is_empty() {
            return Some(Vec::new());
        }
        // Asking can itself block, on a lock that a stopped server holds.
        let connection = self.connection.clone();
        let ranks = ranks.to_vec();
        sys::thread::within(Duration::from_secs(10), move || connection.probe(&object_key(number), &ranks))
            .ok()?
    }

    fn is_sure_of_name_service(&self) -> bool {
        groups::is_open_mpis(self.job())
    }

    fn announce_held(&self) {
        if !self.is_seen_from_other_nodes() || self.has_put_held.swap(true, Ordering::Relaxed) {
            return;
        }
        let connection = self.connection.clone();
        _ = sys::thread::within(Duration::from_secs(1), move || {
            if let Some(_open) = connection.hold_open() {
                _ = connection.put_and_commit(HELD_KEY, &[]);
            }
        });
    }

    fn held(&self, ranks: &[u32]) -> Vec<u32> {
        // A key that is there comes at once, so there is no need to hear that the others are not.
        const SILENCE: Duration = Duration::from_millis(500);
        if !self.is_seen_from_other_nodes() {
            return Vec::new();
        }
        let connection = self.connection.clone();
        let ranks = ranks.to_vec();
        let probe = move || connection.probe_until_silent(HELD_KEY, &ranks, SILENCE);
        sys::thread::within(Duration::from_secs(10), probe).unwrap_or_default().unwrap_or_default()
    }

    fn publish(&self, service: &[u8], port: &[u8]) -> Result<()> {
        names::publish(&self.connection.pmix, service, port)
    }

    fn unpublish(&self, service: &[u8]) -> Result<()> {
        names::unpublish(&self.connection.pmix, service)
    }

    fn lookup(&self, service: &[u8]) -> Result<Vec<u8>> {
        names::lookup(&self.connection.pmix, service)
    }

    fn spawn(&self, request: &Spawn) -> Result<()> {
        spawn::spawn(&self.connection.pmix, request)
    }

    fn abort(&self, code: i32, message: &[u8]) {
        _ = self.connection.pmix.abort(code, message);
    }

    fn finalize(&self) -> Result<()> {
        close_after_remote_readers(&self.connection, &self.barrier, self.wait_for_readers)
    }
}
