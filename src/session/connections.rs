//! The jobs to which a rank has connected with `PMI2_Job_Connect`. No launcher lets it read their keys, so that
//! takes `pmishim run`, whose agents ask each other.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::{Session, absent_key, limits};
use crate::model::error::{Error, Result, Status};
use crate::model::job::Spawn;
use crate::model::text::{quoted, short_hash};
use crate::observe::call::Call;

/// The preput key that holds the id which a parent has given this job. No user's key begins with a NUL.
const ID_KEY: &[u8] = b"\0job.id";

#[derive(Default)]
pub struct Connections {
    /// Whether each job that was ever connected still is.
    jobs: Mutex<HashMap<Vec<u8>, bool>>,
    spawned_jobs: AtomicU32,
    id_from_parent: OnceCell<Option<Vec<u8>>>,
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

    /// By which other jobs connect to this one.
    pub fn own_id(&self, call: &Call<'_>) -> Result<Vec<u8>> {
        Ok(self.id_from_parent(call)?.unwrap_or_else(|| self.job.name.clone()))
    }

    pub fn connect(&self, call: &Call<'_>, job: &[u8]) -> Result<()> {
        self.connect_by(call, job, || self.backend().connect(job))
    }

    /// `offer_keys` lets other jobs read this one's.
    pub fn connect_by(
        &self,
        call: &Call<'_>,
        job: &[u8],
        offer_keys: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if job.is_empty() {
            return Err(Error::quiet(Status::InvalidArg, "the job's id is empty"));
        }
        if job != self.own_id(call)? {
            offer_keys()?;
            self.connections.jobs.lock().insert(job.to_vec(), true);
        }
        Ok(())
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

    /// An id that was never connected means this job.
    pub fn is_other_job(&self, job: &[u8]) -> Result<bool> {
        match self.connections.jobs.lock().get(job) {
            Some(false) => Err(not_connected(job)),
            known => Ok(known.is_some()),
        }
    }

    /// The value of `key` in `job`. `None` if that means this job.
    pub fn get_from_job(&self, job: &[u8], key: &[u8]) -> Result<Option<Vec<u8>>> {
        if !self.is_other_job(job)? {
            return Ok(None);
        }
        limits::check_key(key)?;
        self.backend().get_from_job(job, key)?.map(Some).ok_or_else(absent_key)
    }
}

fn not_connected(job: &[u8]) -> Error {
    Error::quiet(Status::InvalidArg, format!("the job {} is not connected", quoted(job)))
}
