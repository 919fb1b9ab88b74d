//! Finds the hosts whose clocks differ from the rest.

use std::collections::BTreeMap;

use super::rank::Rank;

// Smaller differences between hosts are as likely to be real.
const SKEW_AT_BARRIER_US: i64 = 50_000;
const SKEW_AT_START_US: i64 = 600_000_000;

/// How far each host's clock is ahead, where that matters. All ranks leave a barrier at nearly one
/// moment. Without one, only the ranks' starts can be compared.
pub fn offsets(ranks: &[Rank]) -> BTreeMap<String, i64> {
    let barrier = first_barrier(ranks);
    let mut earliest_of_host: BTreeMap<&str, i64> = BTreeMap::new();
    for rank in ranks {
        if let Some(moment) = common_moment(rank, barrier) {
            let earliest = earliest_of_host.entry(&rank.host).or_insert(moment);
            *earliest = moment.min(*earliest);
        }
    }

    let mut offsets = BTreeMap::new();
    let mut moments: Vec<i64> = earliest_of_host.values().copied().collect();
    if moments.is_empty() {
        return offsets;
    }
    moments.sort_unstable();
    let median = moments[(moments.len() - 1) / 2];
    let threshold = if barrier.is_some() { SKEW_AT_BARRIER_US } else { SKEW_AT_START_US };
    for (host, moment) in earliest_of_host {
        let offset = moment - median;
        if offset.abs() > threshold {
            offsets.insert(host.to_owned(), offset);
        }
    }
    offsets
}

/// The first barrier that any rank has left.
fn first_barrier(ranks: &[Rank]) -> Option<u32> {
    ranks.iter().filter_map(|rank| rank.barriers.keys().next().copied()).min()
}

fn common_moment(rank: &Rank, barrier: Option<u32>) -> Option<i64> {
    match barrier {
        Some(number) => Some(rank.barriers.get(&number)?.end as i64),
        None if rank.has_records => Some(rank.start as i64),
        None => None,
    }
}
