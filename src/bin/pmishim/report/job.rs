//! One job's ranks, on one time line.

use std::collections::BTreeMap;

use pmishim::model::ranks::RankSet;

use super::clocks;
use super::observation::Observation;
use super::rank::{Pending, Rank};

pub struct Job {
    pub name: String,
    pub size: u32,
    /// Those that left a trace, in order.
    pub ranks: Vec<Rank>,
    /// How far each host's clock is ahead, where that matters.
    pub clock_offsets: BTreeMap<String, i64>,
    /// What stall reports saw of ranks that left no trace.
    pub observed_without_trace: Vec<(RankSet, Observation)>,
    /// The time of the first record, on the common clock.
    origin: i64,
}

/// A barrier that some rank has entered and not left.
pub struct StuckBarrier<'a> {
    pub number: u32,
    /// As in `PMI_Barrier #2`.
    pub call: &'a str,
}

impl Job {
    /// `ranks` are in order.
    pub fn new(name: String, ranks: Vec<Rank>) -> Self {
        let mut size = 0;
        for rank in &ranks {
            size = size.max(rank.size.unwrap_or(0)).max(rank.rank + 1);
        }
        let clock_offsets = clocks::offsets(&ranks);
        let mut job =
            Self { name, size, ranks, clock_offsets, observed_without_trace: Vec::new(), origin: 0 };
        let with_records = job.ranks.iter().filter(|rank| rank.has_records);
        job.origin = with_records.map(|rank| job.time(rank, rank.start)).min().unwrap_or(0);
        job
    }

    /// A time on `rank`'s clock, as microseconds since the job's first record.
    pub fn time(&self, rank: &Rank, time: u64) -> i64 {
        // A file's date may be that of a copy.
        if !rank.has_records {
            return 0;
        }
        let offset = self.clock_offsets.get(&rank.host).copied().unwrap_or(0);
        time as i64 - offset - self.origin
    }

    pub fn duration(&self) -> i64 {
        self.ranks.iter().map(|rank| self.time(rank, rank.end)).max().unwrap_or(0)
    }

    /// The first such barrier.
    pub fn stuck_barrier(&self) -> Option<StuckBarrier<'_>> {
        let mut entered = Vec::new();
        for rank in &self.ranks {
            for Pending { barrier, text, .. } in &rank.pending {
                if let Some(number) = *barrier {
                    entered.push(StuckBarrier { number, call: text });
                }
            }
        }
        entered.into_iter().min_by_key(|barrier| (barrier.number, barrier.call))
    }

    pub fn is_traced_in_part(&self) -> bool {
        self.ranks.len() < self.size as usize
    }

    pub fn cut_ranks(&self) -> Vec<&Rank> {
        self.ranks.iter().filter(|rank| rank.is_cut).collect()
    }

    /// The ranks that were meant to trace, and of which neither a file nor a stall report tells.
    pub fn unknown_ranks(&self) -> RankSet {
        let mut unknown = self.untraced();
        for (ranks, _) in &self.observed_without_trace {
            unknown = unknown.minus(ranks);
        }
        unknown
    }

    /// The ranks that were meant to trace and left no file.
    pub fn untraced(&self) -> RankSet {
        // Only a header tells which ranks were meant to.
        let Some(witness) = self.ranks.iter().find(|rank| rank.has_records) else {
            return RankSet::default();
        };
        let chosen = witness.traced.clone().unwrap_or_else(RankSet::all);
        chosen.without(self.ranks.iter().map(|rank| rank.rank), self.size)
    }
}
