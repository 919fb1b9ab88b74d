//! Published names.
//!
//! A job's names are with the launcher, or else on its one node. With `PMISHIM_SHARED_DIR` each is also copied
//! there, for other jobs.

use std::collections::HashMap;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::{Session, limits};
use crate::backend::{already_published, needs_run, not_published};
use crate::model::error::{Error, Result, Status};
use crate::model::text::{quoted, short_hash, stable_hash};
use crate::observe::call::Call;

#[derive(Default)]
pub struct Names {
    place: OnceCell<Place>,
    in_memory: Mutex<HashMap<Vec<u8>, Vec<u8>>>,
}

/// Where a job's names are.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Launcher,
    /// For a job of one rank.
    Memory,
    NodesFolder,
    /// Only the agents' links reach all its ranks.
    Nowhere,
}

impl Session {
    pub fn publish(&self, call: &Call<'_>, service: &[u8], port: &[u8]) -> Result<()> {
        limits::check_port(port)?;
        let detail = describe(service)?;
        let place = self.usable_place(call)?;
        self.ask(call, detail, || {
            if let Some(shared_dir) = &self.shared_dir {
                shared_dir.check()?;
            }
            let is_new = match place {
                Place::Launcher => self.backend().publish(service, port).map(|()| true)?,
                Place::Memory => {
                    let mut names = self.names.in_memory.lock();
                    !names.contains_key(service) && names.insert(service.to_vec(), port.to_vec()).is_none()
                }
                Place::NodesFolder => self.node.create_entry(&entry(service), port)?,
                Place::Nowhere => true,
            };
            if is_new { self.share_name(service, port) } else { Err(already_published(service)) }
        })
    }

    pub fn unpublish(&self, call: &Call<'_>, service: &[u8]) -> Result<()> {
        let detail = describe(service)?;
        let place = self.usable_place(call)?;
        self.ask(call, detail, || {
            let was_in_job = match place {
                Place::Launcher => self.backend().unpublish(service).map(|()| true)?,
                Place::Memory => self.names.in_memory.lock().remove(service).is_some(),
                Place::NodesFolder => self.node.remove_entry(&entry(service))?,
                Place::Nowhere => false,
            };
            let was_shared = self.unshare_name(service)?;
            if was_in_job || was_shared { Ok(()) } else { Err(not_published(service, None)) }
        })
    }

    pub fn lookup(&self, call: &Call<'_>, service: &[u8]) -> Result<Vec<u8>> {
        let detail = describe(service)?;
        let place = self.usable_place(call)?;
        self.ask(call, detail, || {
            let in_job = match place {
                Place::Launcher => self.lookup_with_launcher(service)?,
                Place::Memory => self.names.in_memory.lock().get(service).cloned(),
                Place::NodesFolder => self.node.read_entry(&entry(service))?,
                Place::Nowhere => None,
            };
            match in_job {
                Some(port) => Ok(port),
                None => self.shared_name(service)?.ok_or_else(|| not_published(service, None)),
            }
        })
    }

    pub fn publish_with_launcher(&self, service: &[u8], port: &[u8]) -> Result<()> {
        self.backend().publish(service, port)
    }

    pub fn lookup_with_launcher(&self, service: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.backend().lookup(service) {
            Ok(port) => Ok(Some(port)),
            // Of all failures, only an absent name is quiet.
            Err(error) if !error.loud => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// These three do nothing without `PMISHIM_SHARED_DIR`.
    pub fn share_name(&self, service: &[u8], port: &[u8]) -> Result<()> {
        self.shared_dir.as_ref().map_or(Ok(()), |shared_dir| shared_dir.publish(&entry(service), port))
    }

    pub fn shared_name(&self, service: &[u8]) -> Result<Option<Vec<u8>>> {
        self.shared_dir.as_ref().map_or(Ok(None), |shared_dir| shared_dir.lookup(&entry(service)))
    }

    /// Returns whether this job had it there.
    pub fn unshare_name(&self, service: &[u8]) -> Result<bool> {
        self.shared_dir.as_ref().map_or(Ok(false), |shared_dir| shared_dir.unpublish(&entry(service)))
    }

    pub fn names_need_links(&self, call: &Call<'_>) -> bool {
        self.place_of_names(call) == Place::Nowhere
    }

    pub fn check_that_jobs_can_meet(&self, call: &Call<'_>) -> Result<()> {
        if self.shared_dir.is_none() && self.place_of_names(call) != Place::Launcher {
            let why =
                "this launcher has no name service. Set PMISHIM_SHARED_DIR to a folder that both jobs see";
            return Err(Error::unsupported("connecting jobs", why));
        }
        Ok(())
    }

    /// Whether the launcher is known to have a name service, without a trial.
    pub fn is_sure_of_name_service(&self) -> bool {
        self.backend().is_sure_of_name_service()
    }

    fn usable_place(&self, call: &Call<'_>) -> Result<Place> {
        match self.place_of_names(call) {
            Place::Nowhere if self.shared_dir.is_none() => {
                Err(needs_run("publishing and looking up names on several nodes"))
            }
            place => Ok(place),
        }
    }

    fn place_of_names(&self, call: &Call<'_>) -> Place {
        *self.names.place.get_or_init(|| {
            let try_it = || self.ask(call, "for the name service".into(), || Ok(self.try_name_service()));
            if self.is_sure_of_name_service() || try_it() == Ok(true) {
                Place::Launcher
            } else if self.job.size == 1 {
                Place::Memory
            } else if self.is_one_node() {
                Place::NodesFolder
            } else {
                Place::Nowhere
            }
        })
    }

    fn try_name_service(&self) -> bool {
        let backend = self.backend();
        let service = format!("shim.trial{}.{}", short_hash(&self.job.name), self.job.rank).into_bytes();
        // A library that cuts long ports short is of no use. This one fits a request of Slurm's.
        let port = [b'p'; 880];
        if let Err(error) = backend.publish(&service, &port) {
            log::info!("the launcher has no name service: {error}");
            return false;
        }
        let is_found = backend.lookup(&service).is_ok_and(|found| found == port);
        backend.unpublish(&service).is_ok() && is_found
    }
}

fn entry(service: &[u8]) -> String {
    format!("name-{:032x}", stable_hash(service))
}

/// The wait for `service` in words, if that can be a service's name.
pub fn describe(service: &[u8]) -> Result<String> {
    if service.is_empty() {
        return Err(Error::quiet(Status::InvalidArg, "the service's name is empty"));
    }
    Ok(format!("for service {}", quoted(service)))
}
