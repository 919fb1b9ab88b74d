//! Finds out about each rank of this node, from the status records and from /proc.

use std::time::Duration;

use super::processes::{self, Tasks};
use crate::model::status::{NodeStatus, Progress, RankStatus};
use crate::node::status::{Ending, LocalJob, Record, Stage};
use crate::observe::inspect::{self, State};
use crate::sys::process_id::ProcessId;
use crate::sys::task;

impl RankStatus {
    fn recorded(record: &Record) -> Self {
        let mut status = Self {
            rank: record.rank,
            progress: match record.stage {
                Stage::Silent => Progress::NoInit,
                Stage::InInit => Progress::InInit,
                Stage::InitFailed => Progress::InitFailed,
                Stage::Initialized => Progress::Initialized,
                Stage::Finalized => Progress::Finalized,
            },
            has_record: true,
            session: record.session,
            barriers_reached: record.barriers_reached,
            barriers_passed: record.barriers_passed,
            call: record.call.clone(),
            pid: record.program_pid(),
            command: record.command.clone(),
            ..Self::default()
        };
        let is_alive = record.is_alive();
        match record.ending {
            // Exit handlers that run after ours can still hang.
            Some(_) if is_alive && !record.is_wrapper => {}
            Some(Ending::Exited(code)) => status.set_state(&State::Exited(Some(code))),
            Some(Ending::Killed(signal)) => status.set_state(&State::Killed { signal }),
            None if !is_alive => status.set_state(&State::Exited(None)),
            None => {}
        }
        if status.has_ended {
            status.call = None;
        } else if record.is_wrapper && is_stopped(record.process) {
            status.is_stopped = true;
            status.pid = Some(record.process.pid);
        } else {
            status.is_stopped = record.program.is_some_and(is_stopped);
        }
        status
    }

    fn unrecorded(rank: u32, tasks: &Tasks, job: &LocalJob) -> Self {
        // Records of other ranks do turn up where this one's would.
        let is_folder_shared = job.records.len() > 1;
        let is_under_run = job.records.values().any(|record| record.is_wrapper);
        let mut status = Self { rank, ..Self::default() };
        let would_have_a_record = match tasks.by_rank.get(&rank) {
            Some(task) => {
                status.pid = Some(task.pid);
                // Beside `pmishim run`, such a program speaks to the launcher by itself.
                let is_bare = is_under_run && task.has_mpi_library;
                (task.shares_files || is_folder_shared) && !is_bare
            }
            None if tasks.is_complete => {
                status.has_ended = true;
                status.state = "no process (it has ended, or was never started)".to_owned();
                status.kind = "absent".to_owned();
                true
            }
            None => is_folder_shared,
        };
        if would_have_a_record {
            status.progress = Progress::NoInit;
        }
        status
    }

    pub(crate) fn set_state(&mut self, state: &State) {
        self.has_ended |= state.has_ended();
        self.is_stopped |= state.is_stopped();
        self.is_working = state.is_working();
        self.state = state.to_string();
        self.kind = state.kind().to_owned();
    }
}

/// A process that strace follows stops all the time, but not for long.
fn is_stopped(process: ProcessId) -> bool {
    let Some(pid) = process.local_pid() else { return false };
    for _ in 0..3 {
        match task::status(pid).map(|status| status.state) {
            Some(b'T') => return true,
            Some(b't') => std::thread::sleep(Duration::from_millis(2)),
            _ => return false,
        }
    }
    true
}

impl NodeStatus {
    /// Says what ranks are doing only where their records do: see [`inspect`](Self::inspect).
    pub fn of(job: &LocalJob) -> Self {
        // After a barrier, a rank that has no record never will: it does not use pmishim, or not this folder.
        let has_passed_a_barrier = job.records.values().any(|record| record.barriers_passed > 0);
        let knows_its_ranks = job.records.values().any(|record| !record.neighbours.is_empty());
        let has_every_record = knows_its_ranks && job.records.len() >= job.ranks.len();
        let tasks = if has_passed_a_barrier || has_every_record { Tasks::default() } else { find_tasks(job) };
        let mut numbers = job.ranks.clone();
        if !knows_its_ranks {
            numbers.extend(tasks.by_rank.keys().filter(|&&rank| rank < job.size.unwrap_or(u32::MAX)));
            numbers.sort_unstable();
            numbers.dedup();
        }

        let mut ranks = Vec::new();
        for rank in numbers {
            ranks.push(match job.record(rank) {
                Some(record) => RankStatus::recorded(record),
                None if has_passed_a_barrier => RankStatus { rank, ..RankStatus::default() },
                None => RankStatus::unrecorded(rank, &tasks, job),
            });
        }
        let name = job.name.clone().or(job.launch.clone().map(String::into_bytes));
        Self { host: job.host.clone(), job: name, backend: job.backend.clone(), size: job.size, ranks }
    }

    /// Asks /proc what each rank is doing, which takes 50 ms or more. Only for the caller's own node.
    pub fn inspect(&mut self) {
        let pids: Vec<u32> = self.ranks.iter().filter_map(|status| status.pid).collect();
        let mut activities = inspect::activities(&pids).into_iter();
        for status in &mut self.ranks {
            if status.pid.is_none() {
                continue;
            }
            let Some(Some(activity)) = activities.next() else { continue };
            if status.has_ended && activity.state == State::Exited(None) {
                continue;
            }
            status.set_state(&activity.state);
            if status.pid != Some(activity.pid) || status.command.is_empty() || !status.has_ended {
                status.command = activity.command;
            }
            status.pid = Some(activity.pid);
        }
    }
}

fn find_tasks(job: &LocalJob) -> Tasks {
    for record in job.records.values() {
        if record.process.is_running() == Some(true) {
            return processes::find(record.process.pid, record.rank);
        }
    }
    Tasks::default()
}
