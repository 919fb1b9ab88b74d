//! The fronts that `pmishim run` serves.

use super::{Front, Service, pmix, wire};
use crate::model::error::Result;
use crate::sys;

/// Under a lower limit, a server that may not be needed could leave the program no process.
const FEW_TASKS: u64 = 64;

/// The protocols that a program is offered.
#[derive(Clone, Debug)]
pub struct Offer {
    pub wire: bool,
    pub pmix: Option<pmix::Need>,
}

pub fn start_all(service: &Service, offer: &Offer) -> Result<Vec<Box<dyn Front>>> {
    let mut fronts: Vec<Box<dyn Front>> = Vec::new();
    if offer.wire {
        fronts.push(Box::new(wire::WireFront::start(service)?));
    }
    let has_tasks_to_spare = sys::process::task_limit().is_none_or(|limit| limit >= FEW_TASKS);
    if let Some(need) = &offer.pmix
        && (need.is_sure || has_tasks_to_spare)
    {
        match pmix::PmixFront::start(service, need) {
            Ok(front) => fronts.push(Box::new(front)),
            Err(error) if need.is_sure => return Err(error),
            Err(error) => log::info!("not serving PMIx: {error}"),
        }
    }
    Ok(fronts)
}
