//! Keys that were asked for and not found.

use std::collections::{BTreeMap, HashMap, HashSet};

use pmishim::model::text::{quoted, stable_hash};

use super::finding::{Finding, Kind, set_of};
use crate::report::job::Job;
use crate::report::rank::Rank;

/// Clients ask for these in case the launcher has them.
const OPTIONAL_PREFIXES: [&str; 3] = ["PMI_", "flux.", "-NONEXIST-KEY"];

#[derive(Clone, Copy)]
struct Put {
    rank: u32,
    barriers_passed: u32,
}

pub fn absent_keys(job: &Job) -> Vec<Finding> {
    let askers_by_key = askers_by_key(job);
    let hashes: HashSet<u128> = askers_by_key.keys().map(|key| stable_hash(key.as_bytes())).collect();
    let first_puts = first_puts(job, &hashes);
    let never_put = never_put_wording(job);

    let mut findings = Vec::new();
    for (key, askers) in askers_by_key {
        let ranks = set_of(&askers);
        let asked = format!("key {} was asked for by {}", quoted(key), ranks.named());
        let Some(put) = first_puts.get(&stable_hash(key.as_bytes())) else {
            findings.push(Finding::new(Kind::KeyNeverPut, &ranks, format!("{asked} and {never_put}")));
            continue;
        };
        if askers.iter().any(|asker| asker.absent[key] <= put.barriers_passed) {
            let barrier = u64::from(put.barriers_passed) + 1;
            let text = format!(
                "{asked}, but put too late: rank {}'s put shows only after barrier #{barrier}",
                put.rank
            );
            findings.push(Finding::new(Kind::KeyPutTooLate, &ranks, text));
        } else {
            let text = format!(
                "{asked} and not found, although rank {} had put it; compare their kvsnames",
                put.rank
            );
            findings.push(Finding::new(Kind::FailedCall, &ranks, text));
        }
    }
    findings
}

fn askers_by_key(job: &Job) -> BTreeMap<&str, Vec<&Rank>> {
    let mut askers: BTreeMap<&str, Vec<&Rank>> = BTreeMap::new();
    for rank in &job.ranks {
        for key in rank.absent.keys() {
            if !OPTIONAL_PREFIXES.iter().any(|prefix| key.starts_with(prefix)) {
                askers.entry(key).or_default().push(rank);
            }
        }
    }
    askers
}

/// The earliest put of each of the keys with these hashes.
fn first_puts(job: &Job, hashes: &HashSet<u128>) -> HashMap<u128, Put> {
    let mut first_puts = HashMap::new();
    for rank in &job.ranks {
        for (hash, &barriers_passed) in &rank.puts {
            if !hashes.contains(hash) {
                continue;
            }
            let put = Put { rank: rank.rank, barriers_passed };
            let first = first_puts.entry(*hash).or_insert(put);
            if put.barriers_passed < first.barriers_passed {
                *first = put;
            }
        }
    }
    first_puts
}

/// Claims no more than the traces can show.
fn never_put_wording(job: &Job) -> &'static str {
    if !job.cut_ranks().is_empty() {
        "not put as far as the traces go"
    } else if job.is_traced_in_part() {
        "never put by a traced rank"
    } else {
        "never put"
    }
}
