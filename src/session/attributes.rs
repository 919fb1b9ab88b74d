//! PMI-2's job and node attributes.

use std::sync::atomic::{AtomicBool, Ordering};

use super::{Session, limits, not_initialized};
use crate::model::error::Result;
use crate::model::layout::MAPPING_KEY;
use crate::model::text::quoted;
use crate::node::backoff::Backoff;
use crate::observe::call::Call;
use crate::observe::watchdog::Scope;

impl Session {
    pub fn put_node_attribute(&self, call: &Call<'_>, name: &[u8], value: &[u8]) -> Result<()> {
        self.check_pair(name, value)?;
        self.ask(call, format!("for {}", quoted(name)), || self.node.put_attribute(name, value))
    }

    pub fn node_attribute(&self, call: &Call<'_>, name: &[u8], wait: bool) -> Result<Option<Vec<u8>>> {
        self.find_node_attribute(call, name, if wait { Some(&self.is_closing) } else { None })
    }

    /// Waits on behalf of a client, which may finalize or die while the session goes on.
    pub fn await_node_attribute(
        &self,
        call: &Call<'_>,
        name: &[u8],
        is_cancelled: &AtomicBool,
    ) -> Result<Option<Vec<u8>>> {
        self.find_node_attribute(call, name, Some(is_cancelled))
    }

    /// Looks once, or else until the flag `wait_until` is set.
    fn find_node_attribute(
        &self,
        call: &Call<'_>,
        name: &[u8],
        wait_until: Option<&AtomicBool>,
    ) -> Result<Option<Vec<u8>>> {
        const ADVICE: &str = "No rank on this node has put it: the one that should is slow, has exited, \
            or does not share this rank's /dev/shm and temporary folder";
        limits::check_key(name)?;
        match name {
            b"localRanksCount" => {
                return Ok(self.node.ranks().map(|ranks| ranks.len().to_string().into_bytes()));
            }
            b"localRanks" => return Ok(self.node.ranks().map(with_commas)),
            _ => {}
        }
        let watch = call.blocking(self.wait(format!("for {}", quoted(name)), Scope::Node, ADVICE));
        let backoff = Backoff::start();
        loop {
            let value = self.node.attribute(name)?;
            if value.is_some() || wait_until.is_none() {
                watch.end(true);
                return Ok(value);
            }
            let is_cancelled = wait_until.is_some_and(|flag| flag.load(Ordering::Relaxed));
            if is_cancelled || self.is_closing.load(Ordering::Relaxed) {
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
