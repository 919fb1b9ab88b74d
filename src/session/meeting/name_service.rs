//! A name service as a [`Board`].
//!
//! An entry's content is percent-encoded, and published in parts that fit a port:
//!
//! | Service | Port |
//! |---|---|
//! | `shim.NAME` | `COUNT.TEXT`: the number of further parts, and the first. It comes last and goes first |
//! | `shim.NAME.INDEX`, from 1 | a further part |

use std::sync::Arc;
use std::time::Duration;

use super::board::Board;
use crate::backend::Backend;
use crate::model::error::{Error, Result};
use crate::model::text::{self, percent_decode, percent_encode, short_hash};
use crate::node::backoff::Backoff;

/// With its name, it fits the 1024 bytes that Slurm reads of a request.
const PART_LENGTH: usize = 880;

/// What a [`NameService`] is built on.
pub trait Names {
    fn publish(&self, service: &[u8], port: &[u8]) -> Result<()>;
    fn unpublish(&self, service: &[u8]) -> Result<()>;
    fn lookup(&self, service: &[u8]) -> Result<Vec<u8>>;
}

pub struct LaunchersNames(pub Arc<dyn Backend>);

impl Names for LaunchersNames {
    fn publish(&self, service: &[u8], port: &[u8]) -> Result<()> {
        self.0.publish(service, port)
    }

    fn unpublish(&self, service: &[u8]) -> Result<()> {
        self.0.unpublish(service)
    }

    fn lookup(&self, service: &[u8]) -> Result<Vec<u8>> {
        self.0.lookup(service)
    }
}

impl LaunchersNames {
    /// Whether the launcher has a name service. Most launchers tell only by a trial.
    pub fn are_served(&self) -> bool {
        if self.0.is_sure_of_name_service() {
            return true;
        }
        let job = self.0.job();
        let service = service(&format!("trial{}.{}", short_hash(&job.name), job.rank), 0);
        // A library that cuts long ports short is of no use.
        let port = [b'p'; PART_LENGTH];
        if let Err(error) = self.0.publish(&service, &port) {
            log::info!("the launcher has no name service: {error}");
            return false;
        }
        let is_found = self.0.lookup(&service).is_ok_and(|found| found == port);
        self.0.unpublish(&service).is_ok() && is_found
    }
}

pub struct NameService<N>(pub N);

impl<N: Names> NameService<N> {
    fn lookup(&self, name: &str, index: usize) -> Result<Option<Vec<u8>>> {
        match self.0.lookup(&service(name, index)) {
            Ok(port) => Ok(Some(port)),
            // Of all failures, only an absent name is quiet.
            Err(error) if !error.loud => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The number of further parts, and the first.
    fn first_part(&self, name: &str) -> Result<Option<(usize, Vec<u8>)>> {
        let Some(port) = self.lookup(name, 0)? else { return Ok(None) };
        let mut pieces = port.splitn(2, |&byte| byte == b'.');
        match (pieces.next().and_then(text::number), pieces.next()) {
            (Some(count), Some(text)) => Ok(Some((count, text.to_vec()))),
            _ => Err(damaged(name)),
        }
    }
}

impl<N: Names> Board for NameService<N> {
    /// Slurm lets a name be published twice, so each entry must have one writer.
    fn create(&self, name: &str, content: &[u8]) -> Result<bool> {
        let encoded = percent_encode(content, |byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        let (first, rest) = encoded.split_at(encoded.len().min(PART_LENGTH));
        for (index, part) in rest.chunks(PART_LENGTH).enumerate() {
            self.0.publish(&service(name, index + 1), part)?;
        }
        let count = rest.len().div_ceil(PART_LENGTH);
        self.0.publish(&service(name, 0), &[format!("{count}.").as_bytes(), first].concat())?;
        Ok(true)
    }

    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some((count, mut encoded)) = self.first_part(name)? else { return Ok(None) };
        for index in 1..=count {
            // Its writer is removing it.
            let Some(part) = self.lookup(name, index)? else { return Ok(None) };
            encoded.try_reserve(part.len())?;
            encoded.extend(part);
        }
        percent_decode(&encoded).map(Some).ok_or_else(|| damaged(name))
    }

    fn has(&self, name: &str) -> Result<bool> {
        Ok(self.lookup(name, 0)?.is_some())
    }

    fn remove(&self, name: &str) -> Result<bool> {
        let Some((count, _)) = self.first_part(name)? else { return Ok(false) };
        for index in 0..=count {
            self.0.unpublish(&service(name, index))?;
        }
        Ok(true)
    }

    /// One process of the launcher answers the whole job.
    fn backoff(&self) -> Backoff {
        Backoff::with_longest_nap(Duration::from_millis(250))
    }
}

fn service(name: &str, index: usize) -> Vec<u8> {
    let service = if index == 0 { format!("shim.{name}") } else { format!("shim.{name}.{index}") };
    service.into_bytes()
}

fn damaged(name: &str) -> Error {
    Error::failed(format!("the launcher's name service has damaged the entry shim.{name}"))
}
