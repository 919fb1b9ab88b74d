//! What is known about each rank of one node, in a form that can be sent to another.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::processes::{self, Tasks};
use crate::node::status::{BlockingCall, Ending, LocalJob, Record, Stage};
use crate::observe::inspect::{self, State};
use crate::sys::process_id::ProcessId;
use crate::sys::task;

/// How far a rank's program has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    /// It has no record that can be seen, and may need none.
    #[default]
    Unknown,
    /// It has not called PMI_Init. Under `pmishim run` that goes for the program.
    NoInit,
    InInit,
    InitFailed,
    Initialized,
    Finalized,
}

/// Its texts are not yet safe to print.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankStatus {
    pub rank: u32,
    pub progress: Progress,
    pub has_record: bool,
    /// These four are the record's.
    pub session: u32,
    pub barriers_reached: u32,
    pub barriers_passed: u32,
    #[serde(with = "call_as_tuple")]
    pub call: Option<BlockingCall>,
    /// The program, or once inspected the child for which it waits. `None` if it cannot be seen.
    pub pid: Option<u32>,
    /// Empty if it is unknown.
    pub command: String,
    pub has_ended: bool,
    pub is_stopped: bool,
    /// What it is doing or how it ended, in words, and as one word for programs. Empty if it is unknown.
    pub state: String,
    pub kind: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub host: String,
    /// The job's name, or during init the launcher's name for it.
    pub job: Option<Vec<u8>>,
    pub backend: Option<String>,
    pub size: Option<u32>,
    /// In order.
    pub ranks: Vec<RankStatus>,
}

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

    fn set_state(&mut self, state: &State) {
        self.has_ended |= state.has_ended();
        self.is_stopped |= state.is_stopped();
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

    pub fn rank(&self, rank: u32) -> Option<&RankStatus> {
        self.ranks.iter().find(|status| status.rank == rank)
    }

    pub fn numbers(&self) -> Vec<u32> {
        self.ranks.iter().map(|status| status.rank).collect()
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

/// Sends a call as its function, detail and age.
mod call_as_tuple {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::node::status::BlockingCall;

    pub fn serialize<S: Serializer>(call: &Option<BlockingCall>, output: S) -> Result<S::Ok, S::Error> {
        call.as_ref().map(|call| (&call.function, &call.detail, call.age)).serialize(output)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Option<BlockingCall>, D::Error> {
        Ok(Option::deserialize(input)?.map(|(function, detail, age)| BlockingCall { function, detail, age }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_arrives_as_it_was_sent() {
        let call = BlockingCall { function: "f".into(), detail: "a\tb".into(), age: Duration::from_secs(2) };
        let mut ranks = Vec::new();
        for (rank, progress) in [(0, Progress::NoInit), (1, Progress::Finalized)] {
            let mut status = RankStatus { rank, progress, pid: Some(7), ..RankStatus::default() };
            status.set_state(&State::Stopped);
            status.call = Some(call.clone());
            ranks.push(RankStatus { session: 1, barriers_reached: 3, barriers_passed: 2, ..status });
        }
        let job = Some(b"\xff".to_vec());
        let node =
            NodeStatus { host: "n\n1".into(), job, backend: Some("wire".into()), size: Some(9), ranks };
        let text = serde_json::to_string(&node).unwrap();
        assert_eq!(serde_json::from_str::<NodeStatus>(&text).unwrap(), node);
        assert!(serde_json::from_str::<NodeStatus>(&text.replace("\"session\":1,", "")).is_err());
    }
}
