//! What stall reports saw of late ranks while the job ran.

use pmishim::model::ranks::RankSet;
use pmishim::observe::trace::read::{Record, text};
use serde::Serialize;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Observation {
    /// These two are `None` for ranks that differ in them.
    pub host: Option<String>,
    pub pid: Option<u32>,
    command: Option<String>,
    /// As in `has not called PMI_Init`.
    pub progress: Option<String>,
    /// One word, such as `blocked`.
    kind: Option<String>,
    /// The same in words.
    cause: Option<String>,
}

/// A `late` record.
pub struct Sighting {
    pub ranks: RankSet,
    pub time: u64,
    /// That in which the others waited.
    pub barrier: Option<u32>,
    pub observation: Observation,
}

impl Sighting {
    pub fn of(record: &Record) -> Option<Self> {
        let observation = Observation {
            host: record.on.as_ref().and_then(text),
            pid: record.pid,
            command: record.command.as_ref().and_then(text),
            progress: record.progress.as_ref().and_then(text),
            kind: record.kind.clone(),
            cause: record.cause.as_ref().and_then(text),
        };
        let ranks = record.ranks.as_ref()?.parse().ok()?;
        Some(Self { ranks, time: record.time_us, barrier: record.barrier, observation })
    }
}

impl Observation {
    /// Whether the rank was gone by then.
    pub fn is_of_an_end(&self) -> bool {
        matches!(self.kind.as_deref(), Some("exited" | "killed" | "absent"))
    }

    /// Whether it was gone by a signal such as launchers send. A report made while a job is being ended sees that.
    pub fn is_of_a_termination(&self) -> bool {
        matches!(self.cause.as_deref(), Some("killed by SIGTERM" | "killed by SIGINT" | "killed by SIGHUP"))
    }

    /// What ranks with one cause have in common.
    pub fn without_place(&self) -> Self {
        Self { host: None, pid: None, ..self.clone() }
    }

    /// Makes it hold also for the ranks of `other`, which have the same cause.
    pub fn widen(&mut self, other: &Self) {
        self.pid = None;
        if self.host != other.host {
            self.host = None;
        }
    }

    /// As in `has not called PMI_Init: sleeping (pid 4121, ./app)`.
    pub fn describe(&self) -> String {
        let mut text = match (&self.progress, &self.cause) {
            (Some(progress), Some(cause)) => format!("{progress}: {cause}"),
            (Some(one), None) | (None, Some(one)) => one.clone(),
            (None, None) => "late".to_owned(),
        };
        match (self.pid, &self.command) {
            (Some(pid), Some(command)) => text += &format!(" (pid {pid}, {command})"),
            (Some(pid), None) => text += &format!(" (pid {pid})"),
            (None, Some(command)) => text += &format!(" ({command})"),
            (None, None) => {}
        }
        text
    }
}
