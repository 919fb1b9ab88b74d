//! The report on one job, as JSON and as text.

use std::collections::{BTreeMap, BTreeSet};

use pmishim::model::text::counted;
use serde::Serialize;

use super::findings::{self, Finding, Kind};
use super::job::Job;
use super::phase::Phase;
use crate::timing::{PhaseTimes, micros};

/// The findings of one kind that the text shows. JSON has them all.
const FINDINGS_SHOWN: usize = 8;

#[derive(Serialize)]
pub struct Verdict {
    name: String,
    size: u32,
    traced: usize,
    hosts: usize,
    backends: BTreeSet<String>,
    pub ok: bool,
    /// The text of the gravest finding.
    verdict: String,
    findings: Vec<Finding>,
    phases: PhaseTimes,
    clock_offsets_us: BTreeMap<String, i64>,
}

impl Verdict {
    pub fn of(job: &Job) -> Self {
        let findings = findings::of(job);
        let verdict = match findings.first() {
            Some(gravest) if gravest.kind != Kind::SlowBarrier => gravest.text.clone(),
            _ => "every traced rank finished".to_owned(),
        };
        let hosts: BTreeSet<&String> = job.ranks.iter().map(|rank| &rank.host).collect();
        Self {
            name: job.name.clone(),
            size: job.size,
            traced: job.ranks.len(),
            hosts: hosts.len(),
            backends: job.ranks.iter().filter_map(|rank| rank.backend.clone()).collect(),
            ok: findings.iter().all(|finding| finding.kind.is_harmless()),
            verdict,
            findings,
            phases: phase_times(job),
            clock_offsets_us: job.clock_offsets.clone(),
        }
    }

    pub fn describe(&self) -> Vec<String> {
        let mut lines = vec![format!("verdict: {}", self.verdict)];
        lines.extend(self.describe_findings());
        lines.push(self.describe_job());
        if let Some(line) = self.describe_clocks() {
            lines.push(line);
        }
        lines.extend(self.phases.describe());
        lines
    }

    fn describe_findings(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for same_kind in self.findings.chunk_by(|first, second| first.kind == second.kind) {
            for finding in same_kind.iter().take(FINDINGS_SHOWN) {
                if finding.text != self.verdict {
                    lines.push(format!("  {}", finding.text));
                }
            }
            if same_kind.len() > FINDINGS_SHOWN {
                let more = same_kind.len() - FINDINGS_SHOWN;
                lines.push(format!("  and {more} more like these; --json lists them all"));
            }
        }
        lines
    }

    fn describe_job(&self) -> String {
        let names: Vec<&str> = self.backends.iter().map(String::as_str).collect();
        let backends = if names.is_empty() { "no back end".to_owned() } else { names.join(" and ") };
        let ranks = counted(self.size, "rank");
        let hosts = counted(self.hosts, "host");
        format!("job {}: {ranks}, {} traced on {hosts}, {backends}", self.name, self.traced)
    }

    fn describe_clocks(&self) -> Option<String> {
        let (worst_host, offset) = self.clock_offsets_us.iter().max_by_key(|(_, offset)| offset.abs())?;
        Some(format!(
            "times on {} were shifted to match the rest; the clock of {worst_host} is off by {}",
            counted(self.clock_offsets_us.len(), "host"),
            micros(offset.unsigned_abs())
        ))
    }
}

fn phase_times(job: &Job) -> PhaseTimes {
    let mut phases = PhaseTimes::default();
    for phase in Phase::ALL {
        let times = job.ranks.iter().filter_map(|rank| rank.phase_us[phase as usize]);
        phases.add(phase.name(), times.collect());
    }
    phases
}
