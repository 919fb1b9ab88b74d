//! The job of one, for a process that no launcher started.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::provider::{Evidence, Joining, Provider};
use super::{Backend, Exchange, Sink, already_published, cannot_spawn, cray, not_published};
use crate::launcher;
use crate::model::error::Result;
use crate::model::job::{Job, Spawn};
use crate::model::layout::Layout;
use crate::settings::Settings;

pub struct Singleton;

impl Provider for Singleton {
    fn name(&self) -> &'static str {
        "singleton"
    }

    fn evidence(&self, settings: &Settings) -> Evidence {
        if settings.asks_only_for(self.name()) {
            return Evidence::Found("PMISHIM_BACKEND asks for it".into());
        }
        match sign_of_a_parallel_job() {
            Some(sign) => Evidence::Missing(format!(
                "this is a rank of a parallel job ({sign}); PMISHIM_BACKEND=singleton would run it alone"
            )),
            None => Evidence::Found("no launcher of a parallel job is in sight".into()),
        }
    }

    fn takes_the_rank(&self) -> bool {
        false
    }

    fn connect(&self, _: Joining<'_>) -> Result<Arc<dyn Backend>> {
        join()
    }
}

pub(super) fn join() -> Result<Arc<dyn Backend>> {
    let job = Job::new(format!("singleton.{}", std::process::id()).into_bytes(), 0, 1)?;
    Ok(Arc::new(Alone { job, services: Mutex::default() }))
}

fn sign_of_a_parallel_job() -> Option<String> {
    for claim in launcher::claims() {
        // These two come with no size, so their rank 0 may be one of many.
        if claim.is_parallel() || matches!(claim.rank_variable, "PMIX_RANK" | "PMI_ID") {
            return Some(claim.to_string());
        }
    }
    cray::sign_of_a_parallel_job()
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

    fn is_sure_of_name_service(&self) -> bool {
        true
    }

    fn publish(&self, service: &[u8], port: &[u8]) -> Result<()> {
        let mut services = self.services.lock();
        if services.contains_key(service) {
            return Err(already_published(service));
        }
        services.insert(service.to_vec(), port.to_vec());
        Ok(())
    }

    fn unpublish(&self, service: &[u8]) -> Result<()> {
        match self.services.lock().remove(service) {
            Some(_) => Ok(()),
            None => Err(not_published(service, None)),
        }
    }

    fn lookup(&self, service: &[u8]) -> Result<Vec<u8>> {
        self.services.lock().get(service).cloned().ok_or_else(|| not_published(service, None))
    }

    fn spawn(&self, _: &Spawn) -> Result<()> {
        Err(cannot_spawn("no launcher started this process"))
    }

    fn abort(&self, _: i32, _: &[u8]) {}

    fn finalize(&self) -> Result<()> {
        Ok(())
    }
}
