//! Where ranks meet outside a barrier of the whole job. Group barriers and names are built on it.
//!
//! The choice rests only on what all who meet know alike, so they make it without talking. Best first:
//!
//! 1. the launcher's own group barrier, or its own name service for names;
//! 2. the node's folder, if all are on one node;
//! 3. the launcher's name service;
//! 4. the job's place in `PMISHIM_SHARED_DIR`.

pub(super) mod barrier;
pub(super) mod board;
pub(super) mod name_service;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use self::board::{Board, Memory};
use self::name_service::{LaunchersNames, NameService};
use super::Session;
use crate::backend::group::{GroupBarrier, Survey};
use crate::backend::{Backend, Sink};
use crate::model::error::{Error, Result};
use crate::model::group::GroupId;
use crate::model::text::{quoted, short_hash};
use crate::node::shared_dir;
use crate::observe::advice;
use crate::observe::call::Call;
use crate::observe::watchdog::Scope;
use crate::settings::Settings;

pub struct Meetings {
    name_service: NameService<LaunchersNames>,
    has_name_service: OnceCell<bool>,
    has_group_barriers: OnceCell<bool>,
    memory: Memory,
    /// How many barriers each group has begun.
    barriers: Mutex<HashMap<GroupId, u64>>,
    first_deadline: Option<Duration>,
}

impl Meetings {
    pub fn new(backend: Arc<dyn Backend>, settings: &Settings) -> Self {
        Self {
            name_service: NameService(LaunchersNames(backend)),
            has_name_service: OnceCell::new(),
            has_group_barriers: OnceCell::new(),
            memory: Memory::default(),
            barriers: Mutex::default(),
            first_deadline: settings.first_deadline(),
        }
    }
}

impl Session {
    /// Whether a barrier of any subset of the job will work. All ranks get the same answer.
    pub fn has_group_barriers(&self, call: &Call<'_>) -> bool {
        *self.meetings.has_group_barriers.get_or_init(|| {
            if self.backend().is_behind_run() {
                return self.backend().has_group_barriers();
            }
            if self.job.size == 1 || self.backend().has_group_barriers() {
                return true;
            }
            if self.is_one_node() {
                return self.node.entries().is_ok();
            }
            if self.has_name_service(call) {
                return true;
            }
            let Some(shared_dir) = &self.shared_dir else { return false };
            let checked = shared_dir.job.check();
            if let Err(error) = &checked {
                log::warn!("there are no barriers among some ranks: {error}");
            }
            checked.is_ok()
        })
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
        let mut board = None;
        if !backend.is_behind_run() && !backend.has_group_barriers() {
            board = Some(self.board_of_group(call, members)?);
        }
        let mut watch = None;
        if backend.is_behind_run() {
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
        let result = match board {
            Some(board) => barrier::pass(board, &mut barrier, delivered),
            None => backend.group_barrier(&mut barrier, delivered),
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
        // Jobs that one launcher has spawned share its name service.
        format!("group{}-{count}", short_hash(&[&group.to_bytes(), &self.job.name[..]].concat()))
    }

    fn board_of_group(&self, call: &Call<'_>, members: &[u32]) -> Result<&dyn Board> {
        let neighbours = self.node.ranks().unwrap_or_default();
        if members.iter().all(|member| neighbours.binary_search(member).is_ok()) {
            return Ok(&*self.node);
        }
        if self.has_name_service(call) {
            return Ok(&self.meetings.name_service);
        }
        self.shared_board("a barrier among some ranks of several nodes")
    }

    /// Where the job's names are if the launcher has no name service.
    pub(super) fn board_of_names(&self) -> Result<&dyn Board> {
        if self.job.size == 1 {
            return Ok(&self.meetings.memory);
        }
        if self.is_one_node() {
            return Ok(&*self.node);
        }
        self.shared_board("publishing and looking up names on several nodes")
    }

    fn shared_board(&self, purpose: &str) -> Result<&dyn Board> {
        match &self.shared_dir {
            Some(shared_dir) => Ok(&shared_dir.job),
            None => Err(nowhere_to_meet(purpose)),
        }
    }

    pub(super) fn has_name_service(&self, call: &Call<'_>) -> bool {
        let NameService(names) = &self.meetings.name_service;
        let try_it =
            || self.ask(call, "for the name service".into(), || Ok(names.are_served())).unwrap_or(false);
        *self.meetings.has_name_service.get_or_init(try_it)
    }

    fn is_one_node(&self) -> bool {
        self.node.ranks().is_some_and(|ranks| ranks.len() == self.job.size as usize)
    }
}

pub(super) fn nowhere_to_meet(purpose: &str) -> Error {
    let why = format!(
        "this launcher has no means for it. Set {} to a folder that all nodes see",
        shared_dir::VARIABLE
    );
    Error::unsupported(purpose, &why)
}
