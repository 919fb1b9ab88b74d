//! A finding, and how it names ranks.

use std::collections::{BTreeMap, BTreeSet};

use pmishim::model::ranks::RankSet;
use pmishim::model::text::counted;
use serde::Serialize;

use crate::report::observation::Observation;
use crate::report::rank::{Rank, Role};

const HOSTS_SHOWN: usize = 4;

#[derive(Serialize)]
pub struct Finding {
    pub kind: Kind,
    #[serde(serialize_with = "as_text")]
    pub ranks: RankSet,
    pub text: String,
    pub role: Option<Role>,
    /// What a stall report saw of the ranks.
    pub observed: Option<Observation>,
}

fn as_text<S: serde::Serializer>(ranks: &RankSet, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(ranks)
}

/// The gravest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    MixedBackends,
    StuckBarrier,
    MissingRank,
    Aborted,
    FailedCall,
    ProgramEnded,
    StuckCall,
    KeyPutTooLate,
    KeyNeverPut,
    CutTrace,
    NoTrace,
    Unfinished,
    SlowBarrier,
}

impl Kind {
    /// Whether a job with such a finding still counts as healthy.
    pub fn is_harmless(self) -> bool {
        matches!(self, Self::Unfinished | Self::SlowBarrier)
    }
}

impl Finding {
    pub fn new(kind: Kind, ranks: &RankSet, text: String) -> Self {
        Self { kind, ranks: ranks.clone(), text, role: None, observed: None }
    }

    /// A finding that reads as in `ranks 5-6 on n3: STATE`.
    pub fn about(kind: Kind, ranks: &[&Rank], state: &str) -> Self {
        Self::new(kind, &set_of(ranks), format!("{}: {state}", located(ranks)))
    }
}

pub fn set_of(ranks: &[&Rank]) -> RankSet {
    ranks.iter().map(|rank| rank.rank).collect()
}

/// As in `ranks 5-6 on n3`.
pub fn located(ranks: &[&Rank]) -> String {
    let hosts: BTreeSet<&str> = ranks.iter().map(|rank| rank.host.as_str()).collect();
    let place = if hosts.len() > HOSTS_SHOWN {
        counted(hosts.len(), "host")
    } else {
        Vec::from_iter(hosts).join(", ")
    };
    format!("{} on {place}", set_of(ranks).named())
}

/// Ranks, by something that they have in common.
pub struct Groups<'a, K> {
    ranks_by_key: BTreeMap<K, Vec<&'a Rank>>,
}

impl<'a, K: Ord> Groups<'a, K> {
    pub fn new() -> Self {
        Self { ranks_by_key: BTreeMap::new() }
    }

    pub fn add(&mut self, key: K, rank: &'a Rank) {
        self.ranks_by_key.entry(key).or_default().push(rank);
    }

    /// The groups, in the order of their first ranks.
    pub fn in_order(self) -> Vec<(K, Vec<&'a Rank>)> {
        let mut groups = Vec::from_iter(self.ranks_by_key);
        groups.sort_by_key(|(_, ranks)| ranks[0].rank);
        groups
    }
}
