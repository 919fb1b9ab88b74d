//! Where some ranks meet outside a barrier of the whole job: in the launcher's own barrier of a group, or else in
//! the node's folder.
//!
//! The choice rests only on what all who meet know alike, so they make it without talking.

mod barrier;

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;

use super::Session;
use crate::backend::group::{GroupBarrier, Survey};
use crate::backend::{Sink, needs_run};
use crate::model::error::Result;
use crate::model::group::GroupId;
use crate::model::text::{quoted, short_hash};
use crate::observe::advice;
use crate::observe::call::Call;
use crate::observe::watchdog::Scope;
use crate::settings::Settings;

pub struct Meetings {
    /// How many barriers each group has begun.
    barriers: Mutex<HashMap<GroupId, u64>>,
    first_deadline: Option<Duration>,
}

impl Meetings {
    pub fn new(settings: &Settings) -> Self {
        Self { barriers: Mutex::default(), first_deadline: settings.first_deadline() }
    }
}

impl Session {
    /// Whether a barrier of any subset of the job will work. All ranks get the same answer.
    pub fn has_group_barriers(&self) -> bool {
        self.job.size == 1
            || self.backend().has_group_barriers()
            || (self.is_one_node() && self.node.has_folder())
    }

    /// Waits for the other `members`, which are sorted, and gives `delivered` the `object` of each.
    pub fn meet(
        &self,
        call: &Call<'_>,
        members: &[u32],
        tag: &[u8],
        object: &[u8],
        delivered: Sink<'_>,
    ) -> Result<()> {
        let backend = self.backend();
        let neighbours = self.node.ranks().unwrap_or_default();
        if !backend.has_group_barriers()
            && members.iter().any(|member| neighbours.binary_search(member).is_err())
        {
            return Err(needs_run("a barrier among some ranks of several nodes"));
        }
        let mut watch = None;
        if backend.is_behind_run() || !call.is_watched() {
            call.enter(None);
        } else {
            watch = Some(call.blocking(self.wait(
                format!("with tag {}", quoted(tag)),
                Scope::Node,
                advice::GROUP,
            )));
        }
        let rank = self.job.rank;
        let survey = Survey::new(watch.as_ref(), self.meetings.first_deadline, members, rank);
        let mut barrier =
            GroupBarrier { name: self.name_next_barrier(members, tag), members, tag, rank, object, survey };
        let result = if backend.has_group_barriers() {
            backend.group_barrier(&mut barrier, delivered)
        } else {
            barrier::pass(&self.node, &mut barrier, delivered)
        };
        if let Some(watch) = watch {
            watch.end(result.is_ok());
        }
        result
    }

    fn name_next_barrier(&self, members: &[u32], tag: &[u8]) -> String {
        let group = GroupId::new(members, tag);
        let mut barriers = self.meetings.barriers.lock();
        let count = barriers.entry(group).or_default();
        *count += 1;
        format!("group{}-{count}", short_hash(&group.to_bytes()))
    }

    pub(super) fn is_one_node(&self) -> bool {
        self.node.ranks().is_some_and(|ranks| ranks.len() == self.job.size as usize)
    }
}
