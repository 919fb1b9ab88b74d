//! What is kept of one rank's trace.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use pmishim::model::error::Status;
use pmishim::model::ranks::RankSet;
use pmishim::model::text::{quoted, stable_hash};
use pmishim::observe::trace::read::{Event, Record, text};

use super::ending::Ending;
use super::observation::{Observation, Sighting};
use super::phase::{self, Phase, Span};

/// A timeline needs no more to show where a rank's time went.
const SPANS_KEPT: usize = 400;
/// Calls of one phase that are closer together make one span.
const NEGLIGIBLE_GAP_US: u64 = 1000;

/// A call that was entered and has not returned.
pub struct Pending {
    pub function: String,
    pub text: String,
    pub barrier: Option<u32>,
    pub since: u64,
}

pub struct Failure {
    pub call: String,
    pub reason: String,
    pub is_of_barrier: bool,
    pub time: u64,
}

/// A rank's part in a job's failure, the gravest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It was the first to crash, exit or abort.
    Failed,
    /// It keeps the others waiting.
    Late,
    /// The launcher ended it afterwards.
    Victim,
}

#[derive(Default)]
pub struct Rank {
    pub file: PathBuf,
    pub rank: u32,
    pub size: Option<u32>,
    pub host: String,
    /// The launcher's name for the job.
    pub launch: Option<String>,
    /// The back end's name for the job.
    pub job: Option<String>,
    pub backend: Option<String>,
    /// The ranks that `PMISHIM_TRACE_RANKS` chose, if not all.
    pub traced: Option<RankSet>,
    /// If not, all that is known comes from the file's name and date.
    pub has_records: bool,
    /// Whether the rank may have done more than its trace shows.
    pub is_cut: bool,
    pub start: u64,
    pub end: u64,
    /// The time of the last sign of the program's progress.
    pub last_active: u64,
    /// The program's, and so never the init or finalize that `pmishim run` makes by itself.
    pub last_call: Option<String>,
    /// Whether the trace is known to be that of `pmishim run`.
    is_wrapper: bool,
    pub pending: Vec<Pending>,
    pub finalized: bool,
    pub ending: Option<Ending>,
    /// Whether it has reported a stall.
    pub has_stalled: bool,
    /// What it has reported of other ranks.
    pub sightings: Vec<Sighting>,
    /// The last that a stall report said of it, unless it has moved on since.
    pub observation: Option<Observation>,
    /// What it was doing when it held up a barrier that it reached after all, by the barrier's number.
    pub past_observations: BTreeMap<u32, Observation>,
    pub role: Option<Role>,
    /// The first call that failed for a reason other than its arguments.
    pub failure: Option<Failure>,
    /// The time in each phase that the rank went through.
    pub phase_us: [Option<u64>; Phase::ALL.len()],
    pub spans: Vec<Span>,
    /// Those that it has left, by number.
    pub barriers: BTreeMap<u32, Span>,
    /// For each key, by its hash, how many barriers had passed when it was first put.
    pub puts: HashMap<u128, u32>,
    /// For each key that was not found, how many barriers had passed at the last try.
    pub absent: BTreeMap<String, u32>,
}

impl Rank {
    pub fn new(file: &Path, first: Record) -> Self {
        let mut rank =
            Self { file: file.to_owned(), has_records: true, start: first.time_us, ..Self::default() };
        rank.add(first);
        rank
    }

    pub fn without_records(file: &Path, rank: u32, host: &str, time_us: u64) -> Self {
        Self {
            file: file.to_owned(),
            rank,
            host: host.to_owned(),
            is_cut: true,
            start: time_us,
            end: time_us,
            ..Self::default()
        }
    }

    pub fn add(&mut self, record: Record) {
        // Before init these are a guess, so the last record knows best.
        self.rank = record.rank;
        self.size = record.size;
        self.end = self.end.max(record.time_us);
        self.is_wrapper |= record.own == Some(1);
        if matches!(record.event, Event::Enter | Event::Call) && !self.is_own(&record) {
            self.last_active = record.time_us;
        }
        match record.event {
            Event::Header => {
                self.host = record.host;
                self.launch = record.launch.as_ref().and_then(text);
                self.traced = record.ranks.and_then(|ranks| ranks.parse().ok());
            }
            Event::Joined => {
                self.job = record.job.as_ref().and_then(text);
                self.backend = record.backend;
                self.finalized = false;
            }
            Event::Enter => self.add_entry(record),
            Event::Call => self.add_call(&record),
            Event::Ended => self.add_ending(&record),
            Event::Program => self.add_stage(&record),
            Event::Late => {
                self.has_stalled = true;
                self.sightings.extend(Sighting::of(&record));
            }
            Event::Note => {
                let message = record.message.as_ref().and_then(text).unwrap_or_default();
                self.has_stalled |= message.starts_with("stalled for");
            }
            Event::Other => {}
        }
    }

    /// Notes that the trace stops early. The calls that were under way may well have returned, except an
    /// abort.
    pub fn mark_cut(&mut self) {
        self.is_cut = true;
        self.pending.retain(Pending::is_abort);
        if let Some(ending) = &mut self.ending {
            ending.has_finalized = true;
        }
    }

    /// The first release marks no call as `run`'s own, but its program can make none after it has ended.
    fn is_own(&self, record: &Record) -> bool {
        record.own == Some(1) || self.ending.is_some()
    }

    fn add_entry(&mut self, record: Record) {
        self.note_leaving(&record);
        self.pending.push(Pending {
            text: call_text(&record),
            barrier: record.barrier,
            since: record.time_us,
            function: record.call,
        });
    }

    /// `run` leaves the job in this way only if its program has not abandoned it.
    fn note_leaving(&mut self, record: &Record) {
        if let Some(ending) = &mut self.ending
            && Phase::of(&record.call) == Phase::Finalize
        {
            ending.has_finalized = true;
        }
    }

    fn add_stage(&mut self, record: &Record) {
        self.is_wrapper = true;
        self.last_active = record.time_us;
        match record.stage.as_deref() {
            Some("initialized") => self.last_call = Some("PMI_Init".to_owned()),
            Some("finalized") => self.last_call = Some("PMI_Finalize".to_owned()),
            _ => {}
        }
    }

    fn add_ending(&mut self, record: &Record) {
        let used_pmi = record.used_pmi != Some(0);
        self.is_wrapper = true;
        if !used_pmi {
            self.last_call = None;
        }
        self.ending = Some(Ending {
            code: record.code,
            used_pmi,
            has_finalized: self.last_call.as_deref() == Some("PMI_Finalize"),
            by_launcher: record.by_launcher == Some(1),
            time: record.time_us,
        });
    }

    fn add_call(&mut self, record: &Record) {
        self.note_leaving(record);
        let call = call_text(record);
        if let Some(index) = self.pending.iter().rposition(|pending| pending.text == call) {
            self.pending.remove(index);
        }

        let phase = Phase::of(&record.call);
        let span =
            Span { phase, start: record.time_us.saturating_sub(record.duration_us), end: record.time_us };
        let so_far = self.phase_us[phase as usize].unwrap_or(0);
        self.phase_us[phase as usize] = Some(so_far.saturating_add(record.duration_us));
        self.add_span(span, record.barrier.is_some());
        self.add_key(record);

        if record.code == Status::Success as i32 {
            if let Some(number) = record.barrier {
                self.barriers.insert(number, span);
            }
            if phase == Phase::Finalize {
                self.finalized = true;
            }
            if !self.is_own(record) {
                self.last_call = Some(call);
            }
        } else {
            self.last_call = Some(format!("{call} = {}", record.result.as_deref().unwrap_or("?")));
            if self.failure.is_none() && is_grave_failure(record) {
                self.failure = Some(Failure {
                    call,
                    reason: record.error.clone().unwrap_or_default(),
                    is_of_barrier: record.barrier.is_some(),
                    time: record.time_us,
                });
            }
        }
    }

    fn add_key(&mut self, record: &Record) {
        let Some(key) = record.args.get("key").and_then(text) else { return };
        let passed = self.barriers_passed();
        if record.call.ends_with("_Put") && record.code == Status::Success as i32 {
            self.puts.entry(stable_hash(key.as_bytes())).or_insert(passed);
        } else if record.call.ends_with("_Get") && record.code == Status::InvalidKey as i32 {
            self.absent.insert(key, passed);
        }
    }

    fn add_span(&mut self, span: Span, stands_alone: bool) {
        if !stands_alone
            && let Some(last) = self.spans.last_mut()
            && last.phase == span.phase
            && span.start < last.end + NEGLIGIBLE_GAP_US
        {
            last.end = span.end;
            return;
        }
        self.spans.push(span);
        if self.spans.len() > 2 * SPANS_KEPT {
            phase::keep_longest(&mut self.spans, SPANS_KEPT);
            self.spans.sort_unstable_by_key(|span| span.start);
        }
    }

    pub fn barriers_passed(&self) -> u32 {
        match self.barriers.last_key_value() {
            Some((&number, _)) => number,
            None => 0,
        }
    }

    pub fn has_left(&self, barrier: u32) -> bool {
        self.barriers.contains_key(&barrier)
    }

    pub fn waits_in(&self, barrier: u32) -> bool {
        !self.has_left(barrier) && self.pending.iter().any(|pending| pending.barrier == Some(barrier))
    }

    /// Whether the trace proves that the rank has not reached `barrier`.
    pub fn is_missing_from(&self, barrier: u32) -> bool {
        !self.is_cut && !self.has_left(barrier) && !self.waits_in(barrier)
    }

    pub fn abort(&self) -> Option<&Pending> {
        self.pending.iter().find(|pending| pending.is_abort())
    }

    /// Whether its program was ended by a signal such as launchers send.
    pub fn was_terminated(&self) -> bool {
        match &self.ending {
            Some(ending) => ending.is_termination(),
            None => self.observation.as_ref().is_some_and(Observation::is_of_a_termination),
        }
    }

    pub fn has_begun_pmi(&self) -> bool {
        self.last_call.is_some() || (!self.is_wrapper && !self.pending.is_empty())
    }

    /// Whether `pmishim run` has joined the job, and has waited for its program's first call ever since.
    pub fn is_yet_to_begin_pmi(&self) -> bool {
        let has_ended_by_itself = self.ending.is_some() && !self.was_terminated();
        self.is_wrapper
            && !self.is_cut
            && !self.has_begun_pmi()
            && self.pending.is_empty()
            && !has_ended_by_itself
    }

    /// How far its program has come.
    pub fn progress(&self) -> String {
        if let Some(pending) = self.pending.last() {
            return format!("in {}", pending.text);
        }
        match &self.last_call {
            Some(call) if self.is_cut => format!("trace cut after {call}"),
            Some(call) => format!("last call {call}"),
            None if self.is_cut => "trace cut".to_owned(),
            None if self.is_wrapper => "has not called PMI_Init".to_owned(),
            None => "no call".to_owned(),
        }
    }

    /// The trace knows more of its progress than a stall report does.
    pub fn progress_with(&self, observation: &Observation) -> String {
        let mut observation = observation.clone();
        observation.progress = Some(self.progress());
        observation.describe()
    }

    /// Where the trace ends.
    pub fn whereabouts(&self) -> String {
        let progress = match &self.observation {
            Some(observation) => self.progress_with(observation),
            None => self.progress(),
        };
        match &self.ending {
            Some(ending) if ending.is_termination() && self.role != Some(Role::Failed) => {
                format!("{progress}; then the program ended with {}", ending.status())
            }
            Some(ending) if !ending.is_healthy() => ending.describe(),
            _ => progress,
        }
    }
}

impl Pending {
    fn is_abort(&self) -> bool {
        self.function.ends_with("_Abort")
    }
}

/// The function with the argument that tells most, as in `PMI_Barrier #2` or `PMI_KVS_Get "key"`.
fn call_text(record: &Record) -> String {
    if let Some(number) = record.barrier {
        return format!("{} #{number}", record.call);
    }
    for name in ["key", "name", "service", "message"] {
        if let Some(subject) = record.args.get(name).and_then(text) {
            return format!("{} {}", record.call, quoted(subject));
        }
    }
    record.call.clone()
}

/// Whether a call that a job cannot do without failed, for a reason other than its arguments. Clients
/// try the others, such as a barrier among some ranks, to see whether they work.
fn is_grave_failure(record: &Record) -> bool {
    let is_vital = match Phase::of(&record.call) {
        Phase::Init | Phase::Put | Phase::Get | Phase::Finalize => true,
        Phase::Barrier | Phase::Other => record.barrier.is_some(),
    };
    is_vital && (record.code == Status::Fail as i32 || record.code == Status::NoMemory as i32)
}
