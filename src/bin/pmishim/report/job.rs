//! Sorts ranks into jobs, and puts their hosts' clocks on one time line.

use std::collections::{BTreeMap, HashMap, HashSet};

use pmishim::model::ranks::RankSet;

use super::rank::Rank;

/// Smaller differences between hosts are as likely to be real.
const SKEW_AT_BARRIER: i64 = 50_000;
const SKEW_AT_START: i64 = 600_000_000;

pub struct Job {
    pub name: String,
    pub size: u32,
    /// Those that left a trace, in order.
    pub ranks: Vec<Rank>,
    /// How far each host's clock is ahead, where that matters.
    pub clock_offsets: BTreeMap<String, i64>,
    origin: i64,
}

impl Job {
    /// The jobs, oldest first.
    pub fn group(mut ranks: Vec<Rank>) -> Vec<Self> {
        ranks.sort_by_key(|rank| rank.start);
        // The launcher's name comes first: ranks on different back ends have different names for one job.
        let (named, nameless): (Vec<Rank>, Vec<Rank>) =
            ranks.into_iter().partition(|rank| rank.launch.is_some() || rank.job.is_some());
        let mut groups: Vec<(String, Vec<Rank>)> = Vec::new();
        // A name may be used again, and then a rank turns up twice.
        let (mut runs_of_name, mut seen) =
            (HashMap::<String, Vec<usize>>::new(), HashMap::<(String, u32), usize>::new());
        for rank in named {
            let name = rank.launch.clone().or(rank.job.clone()).unwrap_or_default();
            let run = *seen.entry((name.clone(), rank.rank)).and_modify(|run| *run += 1).or_default();
            let runs = runs_of_name.entry(name.clone()).or_default();
            if run == runs.len() {
                runs.push(groups.len());
                groups.push((name, Vec::new()));
            }
            groups[runs[run]].1.push(rank);
        }
        for runs in runs_of_name.values() {
            for pair in runs.windows(2) {
                let Ok([(_, earlier), (_, later)]) = groups.get_disjoint_mut([pair[0], pair[1]]) else {
                    continue;
                };
                move_latecomers(earlier, later);
            }
        }
        // Under Hydra, a rank that never finished its init knows no name. It joins the nearest job that lacks it.
        let mut members: Vec<HashSet<u32>> =
            groups.iter().map(|(_, ranks)| ranks.iter().map(|rank| rank.rank).collect()).collect();
        for rank in nameless {
            let has_room = |&index: &usize| {
                !members[index].contains(&rank.rank)
                    && rank.size.is_none_or(|size| groups[index].1[0].size == Some(size))
            };
            let nearest = (0..groups.len())
                .filter(has_room)
                .min_by_key(|&index| groups[index].1[0].start.abs_diff(rank.start));
            let index = nearest.unwrap_or_else(|| {
                groups.push(("(no name)".to_owned(), Vec::new()));
                members.push(HashSet::new());
                groups.len() - 1
            });
            members[index].insert(rank.rank);
            groups[index].1.push(rank);
        }
        groups.sort_by_key(|(_, ranks)| ranks[0].start);
        groups.into_iter().map(|(name, ranks)| Self::new(name, ranks)).collect()
    }

    fn new(name: String, mut ranks: Vec<Rank>) -> Self {
        ranks.sort_by_key(|rank| rank.rank);
        let size = ranks.iter().map(|rank| rank.size.unwrap_or(0).max(rank.rank + 1)).max().unwrap_or(0);
        let mut job = Self { name, size, clock_offsets: clock_offsets(&ranks), ranks, origin: 0 };
        job.origin = job.ranks.iter().map(|rank| job.time(rank, rank.start)).min().unwrap_or(0);
        job
    }

    /// Microseconds since the job's first record.
    pub fn time(&self, rank: &Rank, time: u64) -> i64 {
        time as i64 - self.clock_offsets.get(&rank.host).unwrap_or(&0) - self.origin
    }

    pub fn duration(&self) -> i64 {
        self.ranks.iter().map(|rank| self.time(rank, rank.end)).max().unwrap_or(0)
    }

    /// The number and the text of the first barrier that some rank has not left.
    pub fn stuck_barrier(&self) -> Option<(u32, &str)> {
        self.ranks
            .iter()
            .flat_map(|rank| &rank.pending)
            .filter_map(|call| Some((call.barrier?, call.text.as_str())))
            .min()
    }

    /// The ranks that were meant to trace and left no file.
    pub fn untraced(&self) -> RankSet {
        let chosen = self.ranks[0].traced.clone().unwrap_or_else(RankSet::all);
        chosen.without(self.ranks.iter().map(|rank| rank.rank), self.size)
    }
}

/// A rank that left no trace in one run would otherwise have its place filled from the next run.
fn move_latecomers(earlier: &mut Vec<Rank>, later: &mut Vec<Rank>) {
    let midway = earlier[0].start.midpoint(later[0].start);
    let taken: HashSet<u32> = later.iter().map(|rank| rank.rank).collect();
    later.extend(earlier.extract_if(1.., |rank| rank.start > midway && !taken.contains(&rank.rank)));
}

/// All ranks leave a barrier at nearly one moment. Without one, only the ranks' starts can be compared.
fn clock_offsets(ranks: &[Rank]) -> BTreeMap<String, i64> {
    let barrier = ranks.iter().filter_map(|rank| rank.barriers.keys().next()).min();
    let moment =
        |rank: &Rank| barrier.map_or(Some(rank.start), |number| Some(rank.barriers.get(number)?.end));
    let mut earliest: BTreeMap<String, i64> = BTreeMap::new();
    for (rank, moment) in ranks.iter().filter_map(|rank| Some((rank, moment(rank)? as i64))) {
        earliest.entry(rank.host.clone()).and_modify(|known| *known = moment.min(*known)).or_insert(moment);
    }
    let mut moments: Vec<i64> = earliest.values().copied().collect();
    moments.sort_unstable();
    let reference = moments.get(moments.len().saturating_sub(1) / 2).copied().unwrap_or(0);
    let threshold = if barrier.is_some() { SKEW_AT_BARRIER } else { SKEW_AT_START };
    earliest
        .into_iter()
        .map(|(host, moment)| (host, moment - reference))
        .filter(|(_, offset)| offset.abs() > threshold)
        .collect()
}
