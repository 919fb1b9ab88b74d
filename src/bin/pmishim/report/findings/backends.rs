//! Ranks that chose different back ends.

use super::finding::{Finding, Groups, Kind, located, set_of};
use crate::report::job::Job;

pub fn mixed_backends(job: &Job) -> Vec<Finding> {
    let mut by_backend = Groups::new();
    for rank in &job.ranks {
        if let Some(backend) = &rank.backend {
            by_backend.add(backend, rank);
        }
    }
    let groups = by_backend.in_order();
    if groups.len() < 2 {
        return Vec::new();
    }

    let mut choices = Vec::new();
    let (_, first) = &groups[0];
    let mut minority = first;
    for (backend, ranks) in &groups {
        choices.push(format!("{backend} for {}", located(ranks)));
        if ranks.len() < minority.len() {
            minority = ranks;
        }
    }
    let text = format!("the ranks chose different back ends, and cannot meet: {}", choices.join("; "));
    vec![Finding::new(Kind::MixedBackends, &set_of(minority), text)]
}
