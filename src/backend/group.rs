//! One barrier among some ranks, as the session hands it to whatever carries it out.

use std::time::{Duration, Instant};

use crate::observe::watchdog::Watch;

/// Looking for the missing members costs a request for each, so only a group's first few do it.
const MOST_SURVEYORS: usize = 8;

pub struct GroupBarrier<'a> {
    /// The same on every member, and different for each barrier of every group, tag and job.
    pub name: String,
    /// Sorted, and at least two.
    pub members: &'a [u32],
    pub tag: &'a [u8],
    /// This member's rank.
    pub rank: u32,
    /// What every other member is to get from this one.
    pub object: &'a [u8],
    pub survey: Survey<'a>,
}

/// Keeps the watchdog told which members are missing, from shortly before it would report a stall.
///
/// The waiting thread does the asking, since a launcher that hangs must not hold up the watchdog.
pub struct Survey<'a> {
    /// `None` if this member makes no survey.
    watch: Option<&'a Watch<'a>>,
    due: Instant,
    interval: Duration,
    missing: Vec<u32>,
}

impl<'a> Survey<'a> {
    /// `deadline` is the time after which the watchdog first acts, if it ever does.
    pub fn new(watch: Option<&'a Watch<'a>>, deadline: Option<Duration>, members: &[u32], rank: u32) -> Self {
        let mut survey =
            Self { watch: None, due: Instant::now(), interval: Duration::ZERO, missing: Vec::new() };
        let Some(deadline) = deadline else { return survey };
        if members.partition_point(|&member| member < rank) < MOST_SURVEYORS {
            survey.watch = watch;
            survey.due += deadline / 2;
            survey.interval = deadline / 30;
            survey.missing = members.to_vec();
            survey.missing.retain(|&member| member != rank);
        }
        survey
    }

    /// The members to ask about, if it is time to. [`record`](Self::record) takes the answer.
    pub fn due_members(&self) -> Option<Vec<u32>> {
        if self.watch.is_none() || self.missing.is_empty() || Instant::now() < self.due {
            return None;
        }
        Some(self.missing.clone())
    }

    pub fn record(&mut self, missing: Vec<u32>) {
        if let Some(watch) = self.watch {
            watch.update(|wait| wait.missing_members.clone_from(&missing));
        }
        self.missing = missing;
        self.due = Instant::now() + self.interval;
    }
}
