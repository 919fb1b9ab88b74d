//! Meeting another job, and reading its keys for `PMI2_Job_Connect`.
//!
//! No launcher offers that, so the keys travel as published names. That is too dear for every job. A rank
//! offers its puts, at each barrier, only once it has connected to a job itself, or if its parent asked for
//! its job's id.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU32, Ordering};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::meeting::board::Board;
use super::meeting::name_service::{NameService, Names};
use super::meeting::{barrier, nowhere_to_meet};
use super::{Session, absent_key, limits};
use crate::backend::group::{GroupBarrier, Survey};
use crate::model::error::{Error, Result, Status};
use crate::model::job::Spawn;
use crate::model::record;
use crate::model::text::{quoted, short_hash, stable_hash};
use crate::observe::advice;
use crate::observe::call::Call;
use crate::observe::watchdog::Scope;

/// The preput key that holds the id which a parent has given this job. No user's key begins with a NUL.
const ID_KEY: &[u8] = b"\0job.id";

#[derive(Default)]
pub struct Connections {
    /// Whether each job that was ever connected still is.
    jobs: Mutex<HashMap<Vec<u8>, bool>>,
    /// The entries that this rank has published.
    offered: Mutex<HashSet<String>>,
    spawned_jobs: AtomicU32,
    id_from_parent: OnceCell<Option<Vec<u8>>>,
}

/// The names that a user's call would reach, those in the shared folder included.
struct SessionsNames<'a> {
    session: &'a Session,
    call: &'a Call<'a>,
}

impl Names for SessionsNames<'_> {
    fn publish(&self, service: &[u8], port: &[u8]) -> Result<()> {
        self.session.publish(self.call, service, port)
    }

    fn unpublish(&self, service: &[u8]) -> Result<()> {
        self.session.unpublish(self.call, service)
    }

    fn lookup(&self, service: &[u8]) -> Result<Vec<u8>> {
        self.session.lookup(self.call, service)
    }
}

impl Session {
    /// Gives the job that `spawn` will start an id, since not every launcher tells a spawned job's name.
    pub fn name_spawned_job(&self, spawn: &mut Spawn) -> Vec<u8> {
        let number = self.connections.spawned_jobs.fetch_add(1, Ordering::Relaxed);
        let origin = format!("{} {} {number} ", self.job.rank, self.node.session_number());
        let id = format!("job{}", short_hash(&[origin.as_bytes(), &self.job.name].concat())).into_bytes();
        spawn.preput.push((ID_KEY.to_vec(), id.clone()));
        id
    }

    /// The id from [`name_spawned_job`](Self::name_spawned_job), if this job has one.
    pub fn id_from_parent(&self, call: &Call<'_>) -> Result<Option<Vec<u8>>> {
        if !self.job.spawned {
            return Ok(None);
        }
        let get = || Ok(self.get_stored(call, ID_KEY, None)?.map(|id| id.to_vec()));
        self.connections.id_from_parent.get_or_try_init(get).cloned()
    }

    pub fn connect(&self, call: &Call<'_>, job: &[u8]) -> Result<()> {
        if job.is_empty() {
            return Err(Error::quiet(Status::InvalidArg, "the job's id is empty"));
        }
        self.check_that_jobs_can_meet(call)?;
        if job != self.own_id(call)? {
            self.connections.jobs.lock().insert(job.to_vec(), true);
        }
        Ok(())
    }

    fn check_that_jobs_can_meet(&self, call: &Call<'_>) -> Result<()> {
        if self.shared_dir.is_none() && !self.has_name_service(call) {
            return Err(nowhere_to_meet("connecting jobs"));
        }
        Ok(())
    }

    /// A barrier of `count` ranks of any jobs, among which this one has `place`. Returns their objects, in order.
    pub fn meet_jobs(
        &self,
        call: &Call<'_>,
        name: &str,
        place: u32,
        count: u32,
        object: &[u8],
    ) -> Result<Vec<Vec<u8>>> {
        if count == 1 {
            return Ok(vec![object.to_vec()]);
        }
        self.check_that_jobs_can_meet(call)?;
        let watch = call.blocking(self.wait("for another job".into(), Scope::Node, advice::OTHER_JOB));
        let members: Vec<u32> = (0..count).collect();
        let survey = Survey::new(None, None, &members, place);
        let mut barrier = GroupBarrier {
            name: format!("jobs{name}"),
            members: &members,
            tag: b"",
            rank: place,
            object,
            survey,
        };
        let mut objects = Vec::new();
        let board = NameService(SessionsNames { session: self, call });
        let mut result = barrier::pass(&board, &mut barrier, &mut |_, object| {
            objects.push(object.to_vec());
            Ok(())
        });
        if result.is_ok() && objects.len() != members.len() {
            result = Err(Error::failed("exchanged data is damaged: a job's object is missing"));
        }
        watch.end(result.is_ok());
        result.map(|()| objects)
    }

    pub fn disconnect(&self, call: &Call<'_>, job: &[u8]) -> Result<()> {
        if job == self.own_id(call)? {
            return Ok(());
        }
        match self.connections.jobs.lock().get_mut(job) {
            Some(is_connected) if *is_connected => *is_connected = false,
            _ => return Err(not_connected(job)),
        }
        Ok(())
    }

    /// The value of `key` in `job`. `None` if that was never connected, and so means this job.
    pub fn get_from_job(&self, call: &Call<'_>, job: &[u8], key: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some(is_connected) = self.connections.jobs.lock().get(job).copied() else { return Ok(None) };
        if !is_connected {
            return Err(not_connected(job));
        }
        limits::check_key(key)?;
        let board = NameService(SessionsNames { session: self, call });
        board.read(&entry(job, key))?.map(Some).ok_or_else(absent_key)
    }

    /// Comes before each `barrier`, so that once it is over, the puts of all ranks are on offer.
    pub(super) fn offer_puts(&self, call: &Call<'_>, barrier: u32) -> Result<()> {
        let has_connected = !self.connections.jobs.lock().is_empty();
        if !has_connected && !self.job.spawned {
            return Ok(());
        }
        // The requests below would show the call's entry without the barrier's number.
        call.enter(Some(barrier));
        if !has_connected && self.id_from_parent(call)?.is_none() {
            return Ok(());
        }
        let id = self.own_id(call)?;
        let board = NameService(SessionsNames { session: self, call });
        let mut offered = self.connections.offered.lock();
        for put in record::read(&self.kvs.outgoing()) {
            let (key, value) = put?;
            let entry = entry(&id, key);
            if offered.contains(&entry) {
                board.remove(&entry)?;
            } else if board.has(&entry)? {
                // Another rank has put this key too, and either value may show.
                continue;
            }
            match board.create(&entry, value) {
                Ok(_) => _ = offered.insert(entry),
                Err(_) if board.has(&entry)? => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn own_id(&self, call: &Call<'_>) -> Result<Vec<u8>> {
        Ok(self.id_from_parent(call)?.unwrap_or_else(|| self.job.name.clone()))
    }
}

fn entry(job: &[u8], key: &[u8]) -> String {
    format!("key{:032x}", stable_hash(&[job, b"\0", key].concat()))
}

fn not_connected(job: &[u8]) -> Error {
    Error::quiet(Status::InvalidArg, format!("the job {} is not connected", quoted(job)))
}
