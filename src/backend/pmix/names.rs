//! The name service.

use crate::backend::not_published;
use crate::model::error::{Error, Result};
use crate::model::text::short_hash;
use crate::sys::pmix::{Client, Datum, Failure, types};

pub fn publish(pmix: &Client, service: &[u8], port: &[u8]) -> Result<()> {
    pmix.publish(&service_key(service), port).map_err(|failure| explain(service, failure))
}

pub fn unpublish(pmix: &Client, service: &[u8]) -> Result<()> {
    // A server need not fail for a name that nobody published.
    lookup(pmix, service)?;
    pmix.unpublish(&service_key(service)).map_err(|failure| explain(service, failure))
}

pub fn lookup(pmix: &Client, service: &[u8]) -> Result<Vec<u8>> {
    match pmix.lookup(&service_key(service)).map_err(|failure| explain(service, failure))? {
        Datum::Bytes(port) => Ok(port),
        _ => Err(not_published(service, None)),
    }
}

/// PMIx's keys are shorter than a service's name can be, and those that begin with `pmix` are its own.
fn service_key(service: &[u8]) -> Vec<u8> {
    if service.len() < 256 && !service.starts_with(b"pmix") {
        service.to_vec()
    } else {
        format!("shim.{}", short_hash(service)).into_bytes()
    }
}

fn explain(service: &[u8], failure: Failure) -> Error {
    match failure.status {
        types::ERR_NOT_SUPPORTED => Error::unsupported("the name service", &failure.to_string()),
        types::ERR_NOT_FOUND => not_published(service, Some(failure.to_string())),
        _ => failure.into(),
    }
}
