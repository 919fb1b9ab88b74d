//! PMI-2's job and node attributes.

use std::sync::atomic::Ordering;

use super::{Session, limits, not_initialized};
use crate::model::error::Result;
use crate::model::layout::MAPPING_KEY;
use crate::model::text::quoted;
use crate::node::backoff::Backoff;
use crate::observe::advice;
use crate::observe::call::Call;
use crate::observe::watchdog::Scope;

impl Session {
    pub fn put_node_attribute(&self, call: &Call<'_>, name: &[u8], value: &[u8]) -> Result<()> {
        self.check_pair(name, value)?;
        self.ask(call, format!("for {}", quoted(name)), || self.node.put_attribute(name, value))
    }

    pub fn node_attribute(&self, call: &Call<'_>, name: &[u8], wait: bool) -> Result<Option<Vec<u8>>> {
        limits::check_key(name)?;
        match name {
            b"localRanksCount" => {
                return Ok(self.node.ranks().map(|ranks| ranks.len().to_string().into_bytes()));
            }
            b"localRanks" => return Ok(self.node.ranks().map(with_commas)),
            _ => {}
        }
        let watch = call.blocking(self.wait(format!("for {}", quoted(name)), Scope::Node, advice::ATTRIBUTE));
        let backoff = Backoff::start();
        loop {
            let value = self.node.attribute(name)?;
            if value.is_some() || !wait {
                watch.end(true);
                return Ok(value);
            }
            if self.is_closing.load(Ordering::Relaxed) {
                return Err(not_initialized());
            }
            backoff.sleep();
        }
    }

    pub fn job_attribute(&self, call: &Call<'_>, name: &[u8]) -> Result<Option<Vec<u8>>> {
        limits::check_key(name)?;
        match name {
            MAPPING_KEY => self.mapping(call),
            b"universeSize" => Ok(Some(self.job.universe_size.to_string().into_bytes())),
            _ => self.ask(call, format!("for {}", quoted(name)), || self.backend().job_attribute(name)),
        }
    }
}

fn with_commas(ranks: &[u32]) -> Vec<u8> {
    let texts: Vec<String> = ranks.iter().map(u32::to_string).collect();
    texts.join(",").into_bytes()
}
