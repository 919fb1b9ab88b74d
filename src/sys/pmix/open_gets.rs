//! Lets a process have one open get for each rank.
//!
//! libpmix merges a get with an open one for the same rank, whatever their keys. Version 5.0 then frees what it
//! needs to find the second (`_getnb_cbfunc` in pmix_client_get.c), which is never answered.

use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

#[derive(Default)]
pub struct OpenGets {
    ranks: Mutex<HashSet<u32>>,
    has_shrunk: Condvar,
}

/// The rank's next get can begin once this is dropped.
pub struct OpenGet {
    all: Arc<OpenGets>,
    rank: u32,
}

impl OpenGets {
    pub fn begin(self: &Arc<Self>, rank: u32) -> OpenGet {
        let waited = self.has_shrunk.wait_while(self.lock(), |ranks| ranks.contains(&rank));
        waited.unwrap_or_else(PoisonError::into_inner).insert(rank);
        OpenGet { all: self.clone(), rank }
    }

    /// `None` if another get for `rank` is still open at `deadline`.
    pub fn begin_by(self: &Arc<Self>, rank: u32, deadline: Instant) -> Option<OpenGet> {
        let limit = deadline.saturating_duration_since(Instant::now());
        let waited = self.has_shrunk.wait_timeout_while(self.lock(), limit, |ranks| ranks.contains(&rank));
        let (mut ranks, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if ranks.insert(rank) { Some(OpenGet { all: self.clone(), rank }) } else { None }
    }

    fn lock(&self) -> MutexGuard<'_, HashSet<u32>> {
        self.ranks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for OpenGet {
    fn drop(&mut self) {
        self.all.lock().remove(&self.rank);
        self.all.has_shrunk.notify_all();
    }
}
