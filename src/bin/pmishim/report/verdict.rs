//! What a job's traces show, gravest first.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use pmishim::model::ranks::RankSet;
use pmishim::model::text::{counted, quoted, stable_hash};
use serde::Serialize;

use super::job::Job;
use super::rank::{PHASES, Rank};
use crate::output::{Spread, micros};

/// The lines of one kind that the text shows. JSON has them all.
const SHOWN: usize = 8;
/// Shorter waits are the scheduler's doing.
const NOTABLE_DELAY_US: u64 = 20_000;

#[derive(Serialize)]
pub struct Verdict {
    name: String,
    size: u32,
    traced: usize,
    hosts: usize,
    backends: BTreeSet<String>,
    ok: bool,
    /// One sentence.
    verdict: String,
    findings: Vec<Finding>,
    phases: BTreeMap<&'static str, Spread>,
    clock_offsets_us: BTreeMap<String, i64>,
}

#[derive(Serialize)]
struct Finding {
    kind: Kind,
    ranks: String,
    text: String,
}

/// Those before `Unfinished` mean that the job was not healthy.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    MixedBackends,
    StuckBarrier,
    MissingRank,
    Aborted,
    FailedCall,
    ProgramEnded,
    StuckCall,
    KeyPutTooLate,
    KeyNeverPut,
    NoTrace,
    Unfinished,
    SlowBarrier,
}

impl Finding {
    fn new(kind: Kind, ranks: &RankSet, text: String) -> Self {
        Self { kind, ranks: ranks.to_string(), text }
    }
}

fn set_of(ranks: &[&Rank]) -> RankSet {
    ranks.iter().map(|rank| rank.rank).collect()
}

/// As in `ranks 5-6 on n3`.
fn located(ranks: &[&Rank]) -> String {
    let hosts: BTreeSet<&str> = ranks.iter().map(|rank| rank.host.as_str()).collect();
    let hosts = if hosts.len() > 4 {
        counted(hosts.len(), "host")
    } else {
        hosts.into_iter().collect::<Vec<_>>().join(", ")
    };
    format!("{} on {hosts}", set_of(ranks).named())
}

/// The ranks by what `key` gives for each, in the order of each group's first rank.
fn grouped<'a, K: Ord>(
    ranks: impl IntoIterator<Item = &'a Rank>,
    key: impl Fn(&'a Rank) -> Option<K>,
) -> Vec<(K, Vec<&'a Rank>)> {
    let mut groups: BTreeMap<K, Vec<&Rank>> = BTreeMap::new();
    ranks
        .into_iter()
        .filter_map(|rank| Some((key(rank)?, rank)))
        .for_each(|(key, rank)| groups.entry(key).or_default().push(rank));
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, ranks)| ranks[0].rank);
    groups
}

impl Verdict {
    pub fn of(job: &Job) -> Self {
        let mut findings: Vec<Finding> =
            [mixed_backends, stuck_barrier, unfinished_calls, absent_keys, slow_barriers]
                .iter()
                .flat_map(|find| find(job))
                .collect();
        findings.sort_by_key(|finding| finding.kind);
        let gravest = findings.first().filter(|finding| finding.kind < Kind::SlowBarrier);
        let phase = |(index, name): (usize, &&'static str)| {
            Some((*name, Spread::of(job.ranks.iter().filter_map(|rank| rank.phase_us[index]))?))
        };
        Self {
            name: job.name.clone(),
            size: job.size,
            traced: job.ranks.len(),
            hosts: job.ranks.iter().map(|rank| &rank.host).collect::<BTreeSet<_>>().len(),
            backends: job.ranks.iter().filter_map(|rank| rank.backend.clone()).collect(),
            ok: gravest.is_none_or(|finding| finding.kind >= Kind::Unfinished),
            verdict: gravest
                .map_or_else(|| "every traced rank finished".to_owned(), |finding| finding.text.clone()),
            findings,
            phases: PHASES.iter().enumerate().filter_map(phase).collect(),
            clock_offsets_us: job.clock_offsets.clone(),
        }
    }

    pub fn is_ok(&self) -> bool {
        self.ok
    }

    pub fn describe(&self) -> Vec<String> {
        let mut lines = vec![format!("verdict: {}", self.verdict)];
        for same_kind in self.findings.chunk_by(|first, second| first.kind == second.kind) {
            lines.extend(
                same_kind
                    .iter()
                    .take(SHOWN)
                    .filter(|finding| finding.text != self.verdict)
                    .map(|finding| format!("  {}", finding.text)),
            );
            lines.extend((same_kind.len() > SHOWN).then(|| {
                format!("  and {} more like these; --json lists them all", same_kind.len() - SHOWN)
            }));
        }
        let backends = if self.backends.is_empty() {
            "no back end".to_owned()
        } else {
            self.backends.iter().cloned().collect::<Vec<_>>().join(" and ")
        };
        lines.push(format!(
            "job {}: {}, {} traced on {}, {backends}",
            self.name,
            counted(self.size, "rank"),
            self.traced,
            counted(self.hosts, "host")
        ));
        if let Some((host, offset)) = self.clock_offsets_us.iter().max_by_key(|(_, offset)| offset.abs()) {
            let count = counted(self.clock_offsets_us.len(), "host");
            lines.push(format!(
                "times on {count} were shifted to match the rest; the clock of {host} is off by {}",
                micros(offset.unsigned_abs())
            ));
        }
        lines.push(Spread::HEADING.to_owned());
        lines.extend(PHASES.iter().filter_map(|phase| Some(self.phases.get(phase)?.row(phase))));
        lines
    }
}

fn mixed_backends(job: &Job) -> Vec<Finding> {
    let groups = grouped(&job.ranks, |rank| rank.backend.as_ref());
    let choices: Vec<String> =
        groups.iter().map(|(backend, ranks)| format!("{backend} for {}", located(ranks))).collect();
    let fewest =
        groups.iter().map(|(_, ranks)| ranks).min_by_key(|ranks| ranks.len()).filter(|_| groups.len() > 1);
    let text = format!("the ranks chose different back ends, and cannot meet: {}", choices.join("; "));
    fewest.map(|ranks| Finding::new(Kind::MixedBackends, &set_of(ranks), text)).into_iter().collect()
}

/// Ranks without a trace are reported here too, since they are what a stuck barrier usually lacks.
fn stuck_barrier(job: &Job) -> Vec<Finding> {
    let untraced = job.untraced();
    let no_trace = format!(
        "{}: no trace. Such a rank never called PMI, or cannot write to the folder",
        untraced.named()
    );
    let no_trace = |kind| (!untraced.is_empty()).then(|| Finding::new(kind, &untraced, no_trace));
    let Some((number, call)) = job.stuck_barrier() else {
        return no_trace(Kind::NoTrace).into_iter().collect();
    };
    let waiting = job
        .ranks
        .iter()
        .filter(|rank| rank.has_reached(number) && !rank.barriers.contains_key(&number))
        .count();
    let missing = grouped(&job.ranks, |rank| (!rank.has_reached(number)).then_some(&rank.host));
    let all_missing: Vec<&Rank> = job.ranks.iter().filter(|rank| !rank.has_reached(number)).collect();
    let mut places: Vec<String> = missing
        .iter()
        .take(SHOWN)
        .map(|(host, ranks)| format!("{} on {host}", set_of(ranks).abbreviated(SHOWN)))
        .collect();
    places.extend(
        (missing.len() > SHOWN).then(|| format!("others on {}", counted(missing.len() - SHOWN, "more host"))),
    );
    places.extend((!untraced.is_empty()).then(|| format!("{} (no trace)", untraced.abbreviated(SHOWN))));
    let cause = match &places[..] {
        [] if job.ranks.len() < job.size as usize => {
            "every traced rank reached it, so look at those that PMISHIM_TRACE_RANKS left out".to_owned()
        }
        [] => "every rank reached it, so the job was killed or the launcher is stuck".to_owned(),
        _ => format!("missing ranks: {}", places.join(", ")),
    };
    let text = format!("{} stuck in {call}; {cause}", counted(waiting, "rank"));
    let last_calls = grouped(all_missing.iter().copied(), |rank| Some(rank.whereabouts())).into_iter();
    let last_calls = last_calls.map(|(call, ranks)| {
        Finding::new(Kind::MissingRank, &set_of(&ranks), format!("{}: {call}", located(&ranks)))
    });
    [Finding::new(Kind::StuckBarrier, &set_of(&all_missing).union(&untraced), text)]
        .into_iter()
        .chain(last_calls)
        .chain(no_trace(Kind::MissingRank))
        .collect()
}

fn unfinished_calls(job: &Job) -> Vec<Finding> {
    let any_in_barrier = job.stuck_barrier().is_some();
    let state = |rank: &Rank| match (rank.abort(), &rank.failure, rank.pending.last()) {
        (Some(abort), ..) => Some((Kind::Aborted, format!("called {}", abort.text))),
        (_, Some((call, why)), _) => {
            Some((Kind::FailedCall, format!("{call} failed: {}", why.replace('\n', " "))))
        }
        _ if any_in_barrier => None,
        _ if rank.ending.is_some() => Some((Kind::ProgramEnded, rank.whereabouts())),
        _ if rank.finalized => None,
        (.., Some(pending)) => Some((Kind::StuckCall, format!("stuck in {}", pending.text))),
        _ => Some((
            Kind::Unfinished,
            "not finalized, and in no PMI call: still running, or ended outside PMI".to_owned(),
        )),
    };
    let finding = |((kind, state), ranks): (_, Vec<&Rank>)| {
        Finding::new(kind, &set_of(&ranks), format!("{}: {state}", located(&ranks)))
    };
    grouped(&job.ranks, state).into_iter().map(finding).collect()
}

fn absent_keys(job: &Job) -> Vec<Finding> {
    // Clients ask for these in case the launcher has them.
    let is_optional =
        |key: &str| ["PMI_", "flux.", "-NONEXIST-KEY"].iter().any(|prefix| key.starts_with(prefix));
    let mut askers: BTreeMap<&str, Vec<&Rank>> = BTreeMap::new();
    for rank in &job.ranks {
        rank.absent
            .keys()
            .filter(|key| !is_optional(key))
            .for_each(|key| askers.entry(key).or_default().push(rank));
    }
    let mut putters: HashMap<u128, Option<(&Rank, u32)>> =
        askers.keys().map(|key| (stable_hash(key.as_bytes()), None)).collect();
    for (rank, (key, &passed)) in
        job.ranks.iter().flat_map(|rank| rank.puts.iter().map(move |put| (rank, put)))
    {
        putters.entry(*key).and_modify(|first| {
            *first = first.filter(|(_, earlier)| *earlier <= passed).or(Some((rank, passed)))
        });
    }
    let anyone = if job.ranks.len() < job.size as usize { " by a traced rank" } else { "" };
    let finding = |(key, askers): (&str, Vec<&Rank>)| {
        let asked = format!("key {} was asked for by {}", quoted(key), set_of(&askers).named());
        let (kind, text) = match putters[&stable_hash(key.as_bytes())] {
            None => (Kind::KeyNeverPut, format!("{asked} and never put{anyone}")),
            Some((putter, passed)) if askers.iter().any(|asker| asker.absent[key] <= passed) => (
                Kind::KeyPutTooLate,
                format!(
                    "{asked}, but put too late: rank {}'s put shows only after barrier #{}",
                    putter.rank,
                    u64::from(passed) + 1
                ),
            ),
            Some((putter, _)) => (
                Kind::FailedCall,
                format!(
                    "{asked} and not found, although rank {} had put it; compare their kvsnames",
                    putter.rank
                ),
            ),
        };
        Finding::new(kind, &set_of(&askers), text)
    };
    askers.into_iter().map(finding).collect()
}

/// The rank that came last waited least, whatever the hosts' clocks say.
fn slow_barriers(job: &Job) -> Vec<Finding> {
    let mut waits: BTreeMap<u32, Vec<(u64, &Rank)>> = BTreeMap::new();
    for rank in &job.ranks {
        rank.barriers
            .iter()
            .for_each(|(&number, span)| waits.entry(number).or_default().push((span.end - span.start, rank)));
    }
    let held_up = |(number, mut waits): (u32, Vec<(u64, &Rank)>)| {
        waits.sort_by_key(|&(wait, _)| wait);
        let (least, most) = (waits[0].0, waits[waits.len() - 1].0);
        let late: Vec<&Rank> = waits
            .iter()
            .take_while(|(wait, _)| wait - least <= (most - least) / 10)
            .map(|&(_, rank)| rank)
            .collect();
        let text = format!(
            "barrier #{number} was held up by {}, {} after the first arrival",
            located(&late),
            micros(most - least)
        );
        (most - least >= NOTABLE_DELAY_US)
            .then(|| (most - least, Finding::new(Kind::SlowBarrier, &set_of(&late), text)))
    };
    let mut slow: Vec<(u64, Finding)> = waits.into_iter().filter_map(held_up).collect();
    slow.sort_by_key(|&(delay, _)| std::cmp::Reverse(delay));
    slow.into_iter().map(|(_, finding)| finding).collect()
}
