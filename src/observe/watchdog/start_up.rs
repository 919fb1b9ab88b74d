//! Watches start-up as a whole: from when this rank's program has begun PMI until its node's others have.
//!
//! MPICH 5's ranks wait for their neighbours in shared memory, and Open MPI's inside libpmix, so that no call
//! of ours is slow.

use std::time::Duration;

use super::wait::Wait;
use crate::model::status::Progress;
use crate::observe::late::{self, Finder};

/// How often a rank looks in vain for ranks of which nothing is known.
const MOST_BLIND_LOOKS: u32 = 3;

#[derive(Default)]
pub struct StartUp {
    /// The wait's age at the last look.
    last_look: Option<Duration>,
    blind_looks: u32,
    is_announced: bool,
}

pub enum Look {
    Skipped,
    Pending,
    Unclear,
    Over,
}

impl StartUp {
    /// Looks once before anything `is_due`, whenever something is, and often after this rank `has_reported`.
    pub fn look(
        &mut self,
        finder: &Finder,
        wait: &Wait,
        age: Duration,
        is_due: bool,
        has_reported: bool,
    ) -> Look {
        if let Some(last) = self.last_look {
            let wants_to_see_the_end = has_reported && age > last + Duration::from_secs(1);
            if !is_due && !wants_to_see_the_end {
                return Look::Skipped;
            }
        }
        self.last_look = Some(age);
        let Some(node) = finder.survey() else { return Look::Over };
        if late::is_held_in_start_up(&node) {
            if let (false, Some(job)) = (self.is_announced, &wait.job) {
                job.announce_held();
                self.is_announced = true;
            }
            return Look::Pending;
        }
        self.blind_looks += 1;
        let is_unclear = node.ranks.iter().any(|rank| rank.progress == Progress::Unknown);
        if is_unclear && self.blind_looks < MOST_BLIND_LOOKS { Look::Unclear } else { Look::Over }
    }
}
