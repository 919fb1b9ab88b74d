//! The fronts that `pmishim run` serves.

use super::{Front, Service, wire};
use crate::model::error::Result;

pub fn start_all(service: &Service) -> Result<Vec<Box<dyn Front>>> {
    Ok(vec![Box::new(wire::WireFront::start(service)?)])
}
