//! The fences of a PMIx client.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::types::{self, Info, Proc, Value};
use super::{Client, Result};
use crate::sys::mailbox::Mailbox;

const FENCE_NB: &std::ffi::CStr = c"PMIx_Fence_nb";

fn collect() -> Info {
    Info::new(b"pmix.collect", Value::yes())
}

impl Client {
    fn procs(&self, ranks: &[u32]) -> Vec<Proc> {
        ranks.iter().map(|&rank| self.proc(rank)).collect()
    }

    /// Waits for `ranks`, and collects what they committed.
    pub fn fence(&self, ranks: &[u32]) -> Result<()> {
        // SAFETY: both arrays are as long as stated.
        unsafe { self.functions.fence(self.procs(ranks).as_ptr(), ranks.len(), &collect(), 1) }
    }

    /// Does the same for the whole job, and calls `when_slow` if that takes longer than `patience`.
    pub fn fence_job(&self, patience: Duration, when_slow: impl FnOnce()) -> Result<()> {
        let outcome = self.start_fence(&[types::RANK_WILDCARD], &[collect()]);
        let status = outcome.receive(patience).unwrap_or_else(|| {
            when_slow();
            outcome.wait()
        });
        self.functions.check(FENCE_NB, status)
    }

    /// Waits up to `limit` for `ranks`, and collects nothing.
    pub fn meet(&self, ranks: &[u32], limit: Duration) {
        self.start_fence(ranks, &[]).receive(limit);
    }

    /// The fence's status arrives in the result.
    fn start_fence(&self, ranks: &[u32], infos: &[Info]) -> Arc<Mailbox<c_int>> {
        unsafe extern "C" fn done(status: c_int, outcome: *mut c_void) {
            // SAFETY: this is the reference that was given up below, and it comes back once.
            unsafe { Arc::from_raw(outcome.cast::<Mailbox<c_int>>()) }.send(status);
        }
        let (outcome, procs) = (Arc::new(Mailbox::new()), self.procs(ranks));
        let (first, state) =
            (infos.first().map_or(ptr::null(), ptr::from_ref), Arc::into_raw(outcome.clone()));
        // SAFETY: the arrays are as long as stated, and PMIx packs them before it returns. It calls back
        // only after a plain success.
        unsafe {
            let start = self.functions.fence_nb;
            let state = state.cast_mut().cast();
            match start.map(|start| start(procs.as_ptr(), procs.len(), first, infos.len(), done, state)) {
                Some(types::SUCCESS) => {}
                status => done(status.unwrap_or(types::ERR_NOT_SUPPORTED), state),
            }
        }
        outcome
    }
}
