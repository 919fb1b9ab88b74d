//! The job's barrier, in its two forms.
//!
//! At first every rank commits an object at each barrier, so a reader needs one get and never asks for a
//! key that may be absent, which hangs or takes seconds (flux-core#2684). But servers keep every key, and
//! send them all again with each fence. So in later barriers each node's leader commits one roll for all
//! its ranks. It has a record for each rank that put something: the rank, and its object if that is small.
//! A rank commits a larger object itself.
//!
//! The object's key is also the rank's mark of arrival, so a rank that is kept waiting commits after all.
//! The roll cannot serve as a mark: PMIx merges a rank's pending questions about one peer, whatever their keys.

use std::cell::OnceCell;
use std::time::Duration;

use super::client::Client;
use super::gate::Gate;
use crate::model::error::{Error, Result};
use crate::settings as config;
use crate::sys::pmix::types::RANK_WILDCARD;

/// More than Flux needs, and few enough that their keys cost little.
pub const FULL_BARRIERS: u32 = 4;
const MARK_AFTER: Duration = Duration::from_millis(250);
const GATE_PATIENCE: Duration = Duration::from_secs(1);
pub const LEADER_KEY: &str = "shim.leader";

/// A new key each time, since PMIx may return the old value of one that is put again.
pub fn object_key(barrier: u32) -> String {
    format!("shim.{barrier}")
}

pub fn roll_key(barrier: u32) -> String {
    format!("shim.roll{barrier}")
}

impl Client {
    /// The fence has no `PMIX_TIMEOUT`: with one, some ranks hang on and others get a false success.
    pub(super) fn pass_barrier(&self, number: u32, object: &[u8]) -> Result<()> {
        let open = || Gate::open(self.node_dir.as_ref()?, self.neighbours.as_deref()?, self.job.rank);
        match self.gate.get_or_init(open).as_ref().filter(|gate| gate.is_shared()) {
            Some(gate) if number > FULL_BARRIERS => self.sparse_barrier(gate, number, object),
            gate => self.full_barrier(gate, number, object),
        }
    }

    fn full_barrier(&self, gate: Option<&Gate>, number: u32, object: &[u8]) -> Result<()> {
        if number == FULL_BARRIERS {
            // No leader means that this rank goes on committing at every barrier.
            self.put(
                LEADER_KEY,
                &Vec::from_iter(gate.into_iter().flat_map(|gate| gate.leader().to_le_bytes())),
            )?;
        }
        let key = object_key(number);
        self.commit(&key, object)?;
        if let Some(gate) = gate {
            let launcher_saw_all = || self.probe(&key, gate.ranks()).len() == gate.ranks().len();
            gate.pass(number, GATE_PATIENCE, || Ok(self.pmix.commit()?), launcher_saw_all)
                .map_err(with_likely_cause)?;
        }
        self.pmix.fence(&[RANK_WILDCARD]).map_err(with_likely_cause)
    }

    fn sparse_barrier(&self, gate: &Gate, number: u32, object: &[u8]) -> Result<()> {
        let committed = OnceCell::new();
        let commit = || committed.get_or_init(|| self.commit(&object_key(number), object)).clone();
        if !gate.hand_in(object) {
            commit()?;
        }
        let patience = config::get().short_of_a_stall(MARK_AFTER);
        let mark = || commit().and_then(|()| Ok(self.pmix.commit()?));
        gate.pass(number, patience, mark, || false).map_err(with_likely_cause)?;
        if gate.leader() == self.job.rank {
            self.commit(&roll_key(number), &gate.roll()?)?;
            gate.announce_roll(number);
        } else {
            // A leader that dies now would be dropped from the fence, and leave the readers no roll.
            gate.await_roll(number, patience, mark).map_err(with_likely_cause)?;
        }
        // A mark that cannot be committed means a lost server, which the fence reports.
        self.pmix.fence_job(patience, || _ = commit()).map_err(with_likely_cause)
    }
}

fn with_likely_cause(error: impl Into<Error>) -> Error {
    error
        .into()
        .with_advice("Another rank or a launcher daemon has probably died; its own message may be above")
}
