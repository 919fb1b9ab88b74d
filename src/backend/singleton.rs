//! The job of one, for a process that no launcher started.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;

use super::select::{Evidence, Joining, Provider};
use super::{Backend, Exchange, Job, Pairs, Program, Sink, not_published};
use crate::model::error::{Error, Result};
use crate::model::layout::Layout;
use crate::model::text::quoted;
use crate::settings::launcher::{self, Claim};
use crate::settings::{self as config, BackendKind};

pub struct Singleton;

impl Provider for Singleton {
    fn evidence(&self) -> Evidence {
        if config::get().backends == [BackendKind::Singleton] {
            return Evidence::Found("PMISHIM_BACKEND asks for it".into());
        }
        let is_launched =
            |claim: &Claim| claim.is_parallel() || matches!(claim.rank_variable, "PMIX_RANK" | "PMI_ID");
        let launched = launcher::claims().into_iter().find(is_launched).map(|claim| claim.to_string());
        match launched.or_else(super::cray::parallel_job) {
            Some(sign) => Evidence::Missing(format!(
                "this is a rank of a parallel job ({sign}); PMISHIM_BACKEND=singleton would run it alone"
            )),
            None => Evidence::Found("no launcher of a parallel job is in sight".into()),
        }
    }

    fn connect(&self, _: Joining<'_>) -> Result<Arc<dyn Backend>> {
        let job = Job::new(format!("singleton.{}", std::process::id()).into_bytes(), 0, 1)?;
        Ok(Arc::new(Alone { job, services: Mutex::default() }))
    }
}

struct Alone {
    job: Job,
    services: Mutex<HashMap<Vec<u8>, Vec<u8>>>,
}

impl Backend for Alone {
    fn job(&self) -> &Job {
        &self.job
    }

    fn layout(&self) -> Result<Option<Layout>> {
        Ok(Some(Layout::one_node(1)))
    }

    fn exchange(&self) -> Exchange<'_> {
        Exchange::Delivered
    }

    fn barrier(&self, _: u32, _: &[u8], _: Sink<'_>) -> Result<()> {
        Ok(())
    }

    fn publish(&self, service: &[u8], port: &[u8]) -> Result<()> {
        match self.services.lock().entry(service.to_vec()) {
            Entry::Occupied(_) => {
                return Err(Error::failed(format!("the service {} is already published", quoted(service))));
            }
            Entry::Vacant(entry) => entry.insert(port.to_vec()),
        };
        Ok(())
    }

    fn unpublish(&self, service: &[u8]) -> Result<()> {
        self.services.lock().remove(service).map(drop).ok_or_else(|| not_published(service, ""))
    }

    fn lookup(&self, service: &[u8]) -> Result<Vec<u8>> {
        self.services.lock().get(service).cloned().ok_or_else(|| not_published(service, ""))
    }

    fn spawn(&self, _: &[Program], _: &Pairs) -> Result<()> {
        Err(Error::unsupported("spawning", "no launcher started this process"))
    }

    fn abort(&self, _: i32, _: &[u8]) {}

    fn finalize(&self) -> Result<()> {
        Ok(())
    }
}
