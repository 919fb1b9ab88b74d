//! The fronts that `pmishim run` serves.

use super::{Front, Service, wire1};
use crate::model::error::Result;

pub fn start_all(service: &Service) -> Result<Vec<Box<dyn Front>>> {
    Ok(vec![Box::new(wire1::WireFront::start(service)?)])
}
