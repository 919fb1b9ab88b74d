//! Running jobs, as the command shows them.

use pmishim::model::ranks::RankSet;
use pmishim::model::status::{NodeStatus, Progress, RankStatus, Stack};
use serde::Serialize;

#[derive(Serialize)]
pub struct Job {
    pub name: Option<String>,
    pub size: Option<u32>,
    pub backend: Option<String>,
    /// In order.
    pub ranks: Vec<Rank>,
    /// The ranks of nodes that were asked and gave no answer. `None` unless the job's nodes were asked.
    pub unanswered: Option<String>,
    /// What is known of those: their hosts, and why they may have no link.
    #[serde(skip)]
    pub silent_hosts: Vec<(String, RankSet)>,
    #[serde(skip)]
    pub link_problem: Option<String>,
    /// The socket of its agent on this node.
    #[serde(skip)]
    pub agent: Option<String>,
}

#[derive(Serialize)]
pub struct Rank {
    pub rank: u32,
    pub host: String,
    /// The program, or the descendant for which it waits.
    pub pid: Option<u32>,
    pub command: Option<String>,
    #[serde(serialize_with = "stage_name")]
    pub stage: Progress,
    /// As in `PMI_Barrier #2`.
    pub call: Option<String>,
    pub call_us: Option<u64>,
    pub barriers_passed: u32,
    pub kind: Option<String>,
    pub state: Option<String>,
    pub stack: Option<Vec<String>>,
    pub stack_problem: Option<String>,
    #[serde(skip)]
    pub is_local: bool,
    /// What a debugger should attach to, if that runs on this node.
    #[serde(skip)]
    pub local_program: Option<u32>,
}

impl Job {
    /// The job of `node`, as yet without ranks.
    pub fn of(node: &NodeStatus) -> Self {
        Self {
            name: node.job.as_ref().map(|name| String::from_utf8_lossy(name).into_owned()),
            size: node.size,
            backend: node.backend.clone(),
            ranks: Vec::new(),
            unanswered: None,
            silent_hosts: Vec::new(),
            link_problem: None,
            agent: None,
        }
    }

    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or("unnamed")
    }

    /// Slurm's job `5` has the step `5.0`, which its PMIx plug-in calls `slurm.pmix.5.0`.
    pub fn is_named(&self, name: &str) -> bool {
        let step = self.label().strip_prefix("slurm.pmix.").unwrap_or(self.label());
        let is_step_of_it =
            step.split_once('.').is_some_and(|(job, number)| job == name && number.parse::<u32>().is_ok());
        self.label() == name || step == name || is_step_of_it
    }

    pub fn rank(&self, number: u32) -> Option<&Rank> {
        self.ranks.iter().find(|rank| rank.rank == number)
    }

    /// Of two entries for one rank, the earlier one stays.
    pub fn put_in_order(&mut self) {
        self.ranks.sort_by_key(|rank| rank.rank);
        self.ranks.dedup_by_key(|rank| rank.rank);
    }

    /// For a job whose ranks are in order.
    pub fn note_unanswered(&mut self) {
        let answered = self.ranks.iter().map(|rank| rank.rank);
        self.unanswered = Some(RankSet::all().without(answered, self.size.unwrap_or(0)).to_string());
    }
}

impl Rank {
    pub fn new(host: &str, status: &RankStatus) -> Self {
        let call = status.call.as_ref();
        Self {
            rank: status.rank,
            host: host.to_owned(),
            pid: status.pid,
            command: unless_empty(&status.command),
            stage: status.progress,
            call: call.map(|call| format!("{} {}", call.function, call.detail).trim_end().to_owned()),
            call_us: call.map(|call| call.age.as_micros() as u64),
            barriers_passed: status.barriers_passed,
            kind: unless_empty(&status.kind),
            state: unless_empty(&status.state),
            stack: None,
            stack_problem: None,
            is_local: false,
            local_program: None,
        }
    }

    pub fn set_stack(&mut self, stack: Stack) {
        (self.stack, self.stack_problem) = (stack.clone().ok(), stack.err());
    }

    pub fn was_asked_for_stack(&self) -> bool {
        self.stack.is_some() || self.stack_problem.is_some()
    }
}

fn unless_empty(text: &str) -> Option<String> {
    if text.is_empty() { None } else { Some(text.to_owned()) }
}

fn stage_name<S: serde::Serializer>(stage: &Progress, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(match stage {
        Progress::Unknown => "unknown",
        Progress::NoInit => "before_init",
        Progress::InInit => "in_init",
        Progress::InitFailed => "init_failed",
        Progress::Initialized => "initialized",
        Progress::Finalized => "finalized",
    })
}
