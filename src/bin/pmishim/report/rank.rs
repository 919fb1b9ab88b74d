//! What is kept of one rank's trace.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use pmishim::model::error::Status;
use pmishim::model::ranks::RankSet;
use pmishim::model::text::{quoted, stable_hash};
use pmishim::observe::trace::read::{Event, Record, text};

pub const PHASES: [&str; 6] = ["init", "put", "barrier", "get", "other", "finalize"];
/// A timeline needs no more to show where a rank's time went.
const SPANS_KEPT: usize = 400;

#[derive(Clone, Copy)]
pub struct Span {
    /// An index into [`PHASES`].
    pub phase: usize,
    pub start: u64,
    pub end: u64,
}

/// A call that was entered and has not returned.
pub struct Pending {
    pub function: String,
    pub text: String,
    pub barrier: Option<u32>,
    pub since: u64,
}

#[derive(Default)]
pub struct Rank {
    pub file: PathBuf,
    pub rank: u32,
    pub size: Option<u32>,
    pub host: String,
    pub launch: Option<String>,
    pub job: Option<String>,
    pub backend: Option<String>,
    /// The ranks that `PMISHIM_TRACE_RANKS` chose, if not all.
    pub traced: Option<RankSet>,
    pub start: u64,
    pub end: u64,
    pub last_call: Option<String>,
    pub pending: Vec<Pending>,
    pub finalized: bool,
    /// How the program of `pmishim run` ended, if it failed or never called PMI.
    pub ending: Option<String>,
    /// The first call that failed for a reason other than its arguments, with that reason.
    pub failure: Option<(String, String)>,
    pub phase_us: [Option<u64>; PHASES.len()],
    pub spans: Vec<Span>,
    pub barriers: BTreeMap<u32, Span>,
    /// For each key, by its hash, how many barriers had passed when it was first put.
    pub puts: HashMap<u128, u32>,
    /// For each key that was not found, how many barriers had passed at the last try.
    pub absent: BTreeMap<String, u32>,
}

pub fn phase_of(function: &str) -> usize {
    let phase = match function.split_once('_').map_or(function, |(_, name)| name) {
        "Init" => "init",
        "KVS_Put" | "KVS_Commit" | "Info_PutNodeAttr" => "put",
        "Barrier" | "Barrier_group" | "KVS_Fence" | "Ring" => "barrier",
        "KVS_Get" | "Info_GetNodeAttr" | "Info_GetJobAttr" => "get",
        "Finalize" => "finalize",
        _ => "other",
    };
    PHASES.iter().position(|known| *known == phase).unwrap_or_default()
}

/// The function with the argument that tells most, as in `PMI_Barrier #2` or `PMI_KVS_Get "key"`.
fn call_text(record: &Record) -> String {
    let subject = ["key", "name", "service", "message"].iter().find_map(|name| text(record.args.get(*name)?));
    let detail = record.barrier.map(|number| format!("#{number}")).or(subject.map(quoted));
    [record.call.clone()].into_iter().chain(detail).collect::<Vec<_>>().join(" ")
}

impl Rank {
    pub fn read(file: PathBuf, warnings: &mut Vec<String>) -> Option<Self> {
        let mut rank: Option<Self> = None;
        warnings.extend(super::read::records(&file, |record| {
            rank.get_or_insert_with(|| Self { file: file.clone(), start: record.time_us, ..Self::default() })
                .take_in(record);
        }));
        rank
    }

    fn take_in(&mut self, record: Record) {
        (self.rank, self.size, self.end) = (record.rank, record.size, self.end.max(record.time_us));
        match record.event {
            Event::Header => {
                (self.host, self.launch) = (record.host, record.launch.as_ref().and_then(text));
                self.traced = record.ranks.and_then(|ranks| ranks.parse().ok());
            }
            Event::Joined => {
                (self.job, self.backend, self.finalized) =
                    (record.job.as_ref().and_then(text), record.backend, false)
            }
            Event::Enter => self.pending.push(Pending {
                text: call_text(&record),
                barrier: record.barrier,
                since: record.time_us,
                function: record.call,
            }),
            Event::Call => self.take_in_call(&record),
            Event::Ended if record.code != 0 || record.used_pmi == Some(0) => {
                self.ending = Some(pmishim::observe::trace::ending(record.code, record.used_pmi != Some(0)));
            }
            Event::Ended | Event::Note | Event::Other => {}
        }
    }

    fn take_in_call(&mut self, record: &Record) {
        let call = call_text(record);
        if let Some(index) = self.pending.iter().rposition(|pending| pending.text == call) {
            self.pending.remove(index);
        }
        let span = Span {
            phase: phase_of(&record.call),
            start: record.time_us.saturating_sub(record.duration_us),
            end: record.time_us,
        };
        self.phase_us[span.phase] =
            Some(self.phase_us[span.phase].unwrap_or(0).saturating_add(record.duration_us));
        self.push_span(span, record.barrier.is_some());

        let (passed, succeeded) = (self.barriers.keys().next_back().copied().unwrap_or(0), record.code == 0);
        match record.args.get("key").and_then(text) {
            Some(key) if succeeded && record.call.ends_with("_Put") => {
                _ = self.puts.entry(stable_hash(key.as_bytes())).or_insert(passed)
            }
            Some(key) if record.code == Status::InvalidKey as i32 && record.call.ends_with("_Get") => {
                _ = self.absent.insert(key, passed)
            }
            _ => {}
        }
        self.barriers.extend(record.barrier.filter(|_| succeeded).map(|number| (number, span)));
        self.finalized |= succeeded && record.call.ends_with("_Finalize");
        let is_vital =
            matches!(PHASES[span.phase], "init" | "put" | "get" | "finalize") || record.barrier.is_some();
        if is_vital && [Status::Fail as i32, Status::NoMemory as i32].contains(&record.code) {
            self.failure.get_or_insert_with(|| (call.clone(), record.error.clone().unwrap_or_default()));
        }
        self.last_call = Some(if succeeded {
            call
        } else {
            format!("{call} = {}", record.result.as_deref().unwrap_or("?"))
        });
    }

    fn push_span(&mut self, span: Span, stands_alone: bool) {
        const NEGLIGIBLE_GAP: u64 = 1000;
        match self.spans.last_mut() {
            Some(last)
                if last.phase == span.phase && !stands_alone && span.start < last.end + NEGLIGIBLE_GAP =>
            {
                last.end = span.end
            }
            _ => self.spans.push(span),
        }
        if self.spans.len() > 2 * SPANS_KEPT {
            self.spans.sort_unstable_by_key(|span| std::cmp::Reverse(span.end.saturating_sub(span.start)));
            self.spans.truncate(SPANS_KEPT);
            self.spans.sort_unstable_by_key(|span| span.start);
        }
    }

    pub fn has_reached(&self, barrier: u32) -> bool {
        self.barriers.contains_key(&barrier)
            || self.pending.iter().any(|pending| pending.barrier == Some(barrier))
    }

    pub fn abort(&self) -> Option<&Pending> {
        self.pending.iter().find(|pending| pending.function.ends_with("_Abort"))
    }

    /// Where the trace ends.
    pub fn whereabouts(&self) -> String {
        if let Some(ending) = &self.ending {
            return ending.clone();
        }
        match (self.pending.last(), &self.last_call) {
            (Some(pending), _) => format!("in {}", pending.text),
            (None, Some(call)) => format!("last call {call}"),
            (None, None) => "no call".to_owned(),
        }
    }
}
