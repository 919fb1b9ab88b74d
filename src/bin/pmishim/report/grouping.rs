//! Sorts the ranks of a folder into jobs.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::job::Job;
use super::rank::Rank;

/// A job while its ranks are being found. Its start and size are those of its first rank.
struct Group {
    name: String,
    start: u64,
    size: Option<u32>,
    ranks: BTreeMap<u32, Rank>,
}

/// The jobs, oldest first.
pub fn into_jobs(mut ranks: Vec<Rank>) -> Vec<Job> {
    // Ranks without records come last, since they know too little to found a job.
    ranks.sort_by_key(|rank| (!rank.has_records, rank.start));
    let mut named: BTreeMap<String, Vec<Rank>> = BTreeMap::new();
    let mut nameless = Vec::new();
    for rank in ranks {
        // The launcher's name comes first: ranks on different back ends have different names for one job.
        match rank.launch.as_ref().or(rank.job.as_ref()) {
            Some(name) => named.entry(name.clone()).or_default().push(rank),
            None => nameless.push(rank),
        }
    }

    let mut groups = Vec::new();
    for (name, ranks) in named {
        groups.extend(split_into_runs(&name, ranks));
    }
    add_nameless(&mut groups, nameless);
    groups.sort_by_key(|group| group.start);

    let mut jobs = Vec::new();
    for group in groups {
        jobs.push(Job::new(group.name, group.ranks.into_values().collect()));
    }
    jobs
}

impl Group {
    fn new(name: &str, first: Rank) -> Self {
        let mut group =
            Self { name: name.to_owned(), start: first.start, size: first.size, ranks: BTreeMap::new() };
        group.add(first);
        group
    }

    fn add(&mut self, rank: Rank) {
        self.ranks.insert(rank.rank, rank);
    }

    fn has_room_for(&self, rank: &Rank) -> bool {
        let fits = match (rank.size, self.size) {
            (Some(_), _) => rank.size == self.size,
            (None, Some(size)) => rank.rank < size,
            (None, None) => true,
        };
        fits && !self.ranks.contains_key(&rank.rank)
    }
}

/// A name may be used again, and then a rank turns up twice. `ranks` are in the order of their starts.
fn split_into_runs(name: &str, ranks: Vec<Rank>) -> Vec<Group> {
    let mut runs: Vec<Group> = Vec::new();
    let mut times_seen: HashMap<u32, usize> = HashMap::new();
    for rank in ranks {
        let seen = times_seen.entry(rank.rank).or_default();
        match runs.get_mut(*seen) {
            Some(run) => run.add(rank),
            None => runs.push(Group::new(name, rank)),
        }
        *seen += 1;
    }
    for index in 1..runs.len() {
        let (before, after) = runs.split_at_mut(index);
        move_latecomers(&mut before[index - 1], &mut after[0]);
    }
    runs
}

/// A rank that left no trace in one run would otherwise have its place filled from the next run.
fn move_latecomers(earlier: &mut Group, later: &mut Group) {
    let midway = earlier.start.midpoint(later.start).max(earlier.start);
    for rank in std::mem::take(&mut earlier.ranks).into_values() {
        if rank.start > midway && !later.ranks.contains_key(&rank.rank) {
            later.add(rank);
        } else {
            earlier.add(rank);
        }
    }
}

/// Under Hydra a rank that never finished its init knows no name, nor does one whose trace is cut
/// early. Each joins the job that is nearest in time among those that lack it.
fn add_nameless(groups: &mut Vec<Group>, ranks: Vec<Rank>) {
    let mut vacancies: HashMap<(u32, Option<u32>), Vacancies> = HashMap::new();
    for rank in ranks {
        let for_this_rank = vacancies.entry((rank.rank, rank.size)).or_default();
        match for_this_rank.take_nearest(groups, &rank) {
            Some(index) => groups[index].add(rank),
            None => groups.push(Group::new("(no name)", rank)),
        }
    }
}

/// The groups that have room for one rank of one job size. With it a group is looked at once for all
/// such ranks, and not once for each, which would be quadratic in a folder of many small jobs.
#[derive(Default)]
struct Vacancies {
    /// The start and the index of each group.
    by_start: BTreeSet<(u64, usize)>,
    groups_seen: usize,
}

impl Vacancies {
    fn take_nearest(&mut self, groups: &[Group], rank: &Rank) -> Option<usize> {
        for (index, group) in groups.iter().enumerate().skip(self.groups_seen) {
            if group.has_room_for(rank) {
                self.by_start.insert((group.start, index));
            }
        }
        self.groups_seen = groups.len();

        loop {
            let (start, index) = self.nearest(rank.start)?;
            self.by_start.remove(&(start, index));
            // A rank that knew no size may have taken the place meanwhile, or the other way round.
            if groups[index].has_room_for(rank) {
                return Some(index);
            }
        }
    }

    fn nearest(&self, time: u64) -> Option<(u64, usize)> {
        let before = self.by_start.range(..(time, 0)).next_back().copied();
        let after = self.by_start.range((time, 0)..).next().copied();
        match (before, after) {
            (Some((earlier, _)), Some((later, _))) if later - time < time - earlier => after,
            (Some(_), _) => before,
            (None, _) => after,
        }
    }
}
