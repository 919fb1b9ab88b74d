//! Published names.
//!
//! A job's names are with the launcher, or else on a [board](super::meeting). With `PMISHIM_SHARED_DIR` each
//! is also copied to the user's place there, for other jobs. The copy is a record of the job's place and
//! the port. The newest wins, so that a name that a killed job left does not keep its successor out.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use super::{Session, limits};
use crate::backend::not_published;
use crate::model::error::{Error, Result, Status};
use crate::model::record;
use crate::model::text::{quoted, stable_hash};
use crate::observe::call::Call;

/// The entries that this rank has made in the shared folder, and removes at finalize.
#[derive(Default)]
pub struct SharedNames(Mutex<BTreeSet<String>>);

/// A name as other jobs see it.
struct SharedName {
    is_this_jobs: bool,
    port: Vec<u8>,
}

impl Session {
    pub fn publish(&self, call: &Call<'_>, service: &[u8], port: &[u8]) -> Result<()> {
        limits::check_port(port)?;
        let detail = describe(service)?;
        let is_launchers = self.has_name_service(call);
        self.ask(call, detail, || {
            if let Some(shared_dir) = &self.shared_dir {
                shared_dir.user.check()?;
            }
            if is_launchers {
                self.backend().publish(service, port)?;
            } else if !self.board_of_names()?.create(&entry(service), port)? {
                return Err(Error::failed(format!("the service {} is already published", quoted(service))));
            }
            self.share_name(&entry(service), port)
        })
    }

    pub fn unpublish(&self, call: &Call<'_>, service: &[u8]) -> Result<()> {
        let detail = describe(service)?;
        let is_launchers = self.has_name_service(call);
        self.ask(call, detail, || {
            if is_launchers {
                self.backend().unpublish(service)?;
            } else if !self.board_of_names()?.remove(&entry(service))? {
                return Err(not_published(service, None));
            }
            self.shared_names.0.lock().remove(&entry(service));
            self.unshare_name(&entry(service))
        })
    }

    pub fn lookup(&self, call: &Call<'_>, service: &[u8]) -> Result<Vec<u8>> {
        let detail = describe(service)?;
        let is_launchers = self.has_name_service(call);
        self.ask(call, detail, || match self.lookup_in_job(service, is_launchers) {
            // Of all failures, only an absent name is quiet.
            Err(absent) if !absent.loud => match self.shared_name(&entry(service))? {
                Some(shared) => Ok(shared.port),
                None => Err(absent),
            },
            outcome => outcome,
        })
    }

    fn lookup_in_job(&self, service: &[u8], is_launchers: bool) -> Result<Vec<u8>> {
        if is_launchers {
            return self.backend().lookup(service);
        }
        self.board_of_names()?.read(&entry(service))?.ok_or_else(|| not_published(service, None))
    }

    fn share_name(&self, entry: &str, port: &[u8]) -> Result<()> {
        let Some(shared_dir) = &self.shared_dir else { return Ok(()) };
        self.shared_names.0.lock().insert(entry.to_owned());
        let mut content = Vec::new();
        record::append(&mut content, shared_dir.job.name().as_bytes(), port)?;
        shared_dir.user.write(entry, &content)
    }

    fn shared_name(&self, entry: &str) -> Result<Option<SharedName>> {
        let Some(shared_dir) = &self.shared_dir else { return Ok(None) };
        let content = shared_dir.user.read(entry)?.unwrap_or_default();
        let Some(first) = record::read(&content).next() else { return Ok(None) };
        let (job, port) = first?;
        Ok(Some(SharedName { is_this_jobs: job == shared_dir.job.name().as_bytes(), port: port.to_vec() }))
    }

    fn unshare_name(&self, entry: &str) -> Result<()> {
        let Some(shared_dir) = &self.shared_dir else { return Ok(()) };
        if self.shared_name(entry)?.is_some_and(|shared| shared.is_this_jobs) {
            shared_dir.user.remove(entry)?;
        }
        Ok(())
    }

    /// For finalize. The launcher's names and the node's go with the job.
    pub(super) fn withdraw_shared_names(&self) {
        let Some(shared_dir) = &self.shared_dir else { return };
        for entry in self.shared_names.0.lock().iter() {
            _ = shared_dir.job.remove(entry);
            _ = self.unshare_name(entry);
        }
    }
}

fn entry(service: &[u8]) -> String {
    format!("name-{:032x}", stable_hash(service))
}

fn describe(service: &[u8]) -> Result<String> {
    if service.is_empty() {
        return Err(Error::quiet(Status::InvalidArg, "the service's name is empty"));
    }
    Ok(format!("for service {}", quoted(service)))
}
