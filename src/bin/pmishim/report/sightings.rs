//! Gives each rank the last thing that any stall report said of it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use pmishim::model::ranks::RankSet;

use super::job::Job;
use super::observation::{Observation, Sighting};

pub fn distribute(job: &mut Job) {
    let barriers_ended = job.ranks.iter().map(|rank| rank.barriers_passed()).max().unwrap_or(0);
    let mut unexplained = RankSet::all().without(job.ranks.iter().map(|rank| rank.rank), job.size);
    let mut without_trace: BTreeMap<Observation, (RankSet, Observation)> = BTreeMap::new();
    for (time, sighting) in take_latest_first(job) {
        // A wait outside any barrier is one for the job's start, which the first barrier ends.
        let barrier = sighting.barrier.unwrap_or(1);
        let is_over = barrier <= barriers_ended;
        for index in traced_among(job, &sighting.ranks) {
            let has_moved_on = job.time(&job.ranks[index], job.ranks[index].last_active) > time;
            let rank = &mut job.ranks[index];
            if has_moved_on || rank.has_left(barrier) && sighting.barrier.is_some() {
                rank.past_observations.entry(barrier).or_insert_with(|| sighting.observation.clone());
            } else if rank.observation.is_none() {
                rank.observation = Some(sighting.observation.clone());
            }
        }

        let ranks = sighting.ranks.minus(&sighting.ranks.minus(&unexplained));
        if is_over || ranks.is_empty() {
            continue;
        }
        unexplained = unexplained.minus(&ranks);
        let cause = sighting.observation.without_place();
        if let Some((alike, observation)) = without_trace.get_mut(&cause) {
            *alike = alike.union(&ranks);
            observation.widen(&sighting.observation);
        } else {
            without_trace.insert(cause, (ranks, sighting.observation));
        }
    }
    job.observed_without_trace = without_trace.into_values().collect();
    job.observed_without_trace.sort_by_key(|(ranks, _)| ranks.iter().next());
}

/// Each with its time on the common clock.
fn take_latest_first(job: &mut Job) -> Vec<(i64, Sighting)> {
    let mut sightings = Vec::new();
    for index in 0..job.ranks.len() {
        for sighting in std::mem::take(&mut job.ranks[index].sightings) {
            sightings.push((job.time(&job.ranks[index], sighting.time), sighting));
        }
    }
    sightings.sort_by_key(|(time, _)| Reverse(*time));
    sightings
}

/// Their places in `job.ranks`.
fn traced_among(job: &Job, ranks: &RankSet) -> Vec<usize> {
    let mut places = Vec::new();
    for &(first, last) in ranks.ranges() {
        let start = job.ranks.partition_point(|rank| rank.rank < first);
        places.extend(start..job.ranks.partition_point(|rank| rank.rank <= last));
    }
    places
}
