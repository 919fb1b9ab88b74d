//! Ranks that stall reports found late, and ranks whose programs never began PMI.

use super::finding::{Finding, Groups, Kind};
use crate::report::job::Job;
use crate::report::rank::Role;

pub fn late_ranks(job: &Job) -> Vec<Finding> {
    let mut by_cause = Groups::new();
    for rank in &job.ranks {
        if rank.role == Some(Role::Late) {
            let cause = rank.observation.as_ref().map(|observation| observation.without_place());
            by_cause.add((rank.progress(), cause), rank);
        }
    }
    let mut findings = Vec::new();
    for ((progress, _), ranks) in by_cause.in_order() {
        let mut observed = ranks[0].observation.clone();
        let mut state = progress;
        if let Some(observed) = &mut observed {
            for other in ranks[1..].iter().filter_map(|rank| rank.observation.as_ref()) {
                observed.widen(other);
            }
            state = ranks[0].progress_with(observed);
        }
        let finding = Finding::about(Kind::MissingRank, &ranks, &state);
        findings.push(Finding { role: Some(Role::Late), observed, ..finding });
    }
    findings
}

pub fn late_ranks_without_trace(job: &Job) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (ranks, observation) in &job.observed_without_trace {
        let text = match &observation.host {
            Some(host) => format!("{} on {host}: {}", ranks.named(), observation.describe()),
            None => format!("{}: {}", ranks.named(), observation.describe()),
        };
        let finding = Finding::new(Kind::MissingRank, ranks, text);
        let role = if observation.is_of_a_termination() {
            Role::Victim
        } else if observation.is_of_an_end() {
            Role::Failed
        } else {
            Role::Late
        };
        findings.push(Finding { role: Some(role), observed: Some(observation.clone()), ..finding });
    }
    findings
}
