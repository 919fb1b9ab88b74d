//! Names late ranks, and their causes, from status records: this node's, or through `PMISHIM_SHARED_DIR` all
//! nodes'.

use std::sync::Arc;
use std::time::Duration;

use super::missing::{Inquiry, LAUNCHER_IS_STUCK};
use super::wait::{Scope, Wait};
use crate::model::ranks::RankSet;
use crate::observe::late::causes::{self, Cause};
use crate::observe::late::hosts::{self, NodeRanks};
use crate::observe::late::remote::{self, JobClaim};
use crate::observe::late::{Finder, Goal, NodeStatus};
use crate::settings::Settings;
use crate::sys::thread;

/// In a larger job a node does not repeat what it has said: there may be thousands like it.
const REPEATING_SIZE: u32 = 512;
/// The file system of `PMISHIM_SHARED_DIR` may be the very cause of the stall.
const CLAIM_LIMIT: Duration = Duration::from_secs(2);
const ASKING_LIMIT: Duration = Duration::from_secs(20);

/// The occasion of the last report.
pub const TIMEOUT: &str = "timeout";

pub struct Finding {
    /// Follows the call's title.
    pub text: String,
    pub causes: Vec<Cause>,
    /// Whether no other node can have anything to add.
    pub covers_job: bool,
}

/// One rank's part in the search, for one slow call.
pub struct RecordSearch {
    settings: Arc<Settings>,
    finder: Arc<Finder>,
    /// Kept until the call ends, so that a node that stalls later does not say the same.
    claims: Vec<Arc<JobClaim>>,
}

impl RecordSearch {
    pub fn new(settings: Arc<Settings>, finder: Arc<Finder>) -> Self {
        Self { settings, finder, claims: Vec::new() }
    }

    /// `None` for a wait that is not for the job's other ranks.
    pub fn goal(&self, wait: &Wait) -> Option<Goal> {
        match wait.scope {
            Scope::Barrier(number) => Some(Goal::Barrier { session: self.finder.session(), number }),
            Scope::StartUp => Some(Goal::StartUp),
            Scope::Job if wait.job.is_none() => Some(Goal::Init),
            Scope::Job | Scope::Node => None,
        }
    }

    /// This node's late ranks, and whether it has all the job's ranks.
    pub fn late_here(&self, wait: &Wait) -> Option<LateHere> {
        let goal = self.goal(wait)?;
        let node = self.finder.survey()?;
        Some(LateHere {
            ranks: late_among(&node, goal, wait.late_here.as_deref()).numbers(),
            is_only_node: node.size == Some(node.ranks.len() as u32),
            have_all_arrived: node.ranks.iter().all(|rank| rank.has_record),
        })
    }

    /// Whether some node speaks for the whole job.
    pub fn has_shared_dir(&self) -> bool {
        let Some(shared) = self.finder.shared_dir() else { return false };
        matches!(thread::within(CLAIM_LIMIT, move || shared.job.check()), Ok(Some(Ok(()))))
    }

    /// What this rank has to say about `wait` on this `occasion`. One rank of a node looks.
    pub fn search(&mut self, title: &str, occasion: &str, wait: &Wait) -> Option<Finding> {
        let goal = self.goal(wait)?;
        let subject = format!("{title} {goal:?} {occasion}");
        if !self.finder.status.claim(&subject) {
            return None;
        }
        let mut node = self.finder.survey()?;
        let size = node.size.unwrap_or(u32::MAX);
        let is_only_node = node.ranks.len() == size as usize;
        if !is_only_node && let Some(shared) = self.finder.shared_dir() {
            let job = node.job.clone().unwrap_or_default();
            match thread::within(CLAIM_LIMIT, move || JobClaim::take(shared, &job, &subject)) {
                Ok(Some(Ok(None))) => return None,
                Ok(Some(Ok(Some(claim)))) => {
                    if let Some(nodes) = self.ask_job(claim, &mut node) {
                        return self.describe_job(goal, &nodes, wait);
                    }
                }
                Ok(Some(Err(error))) => log::info!("only this node's ranks can be named: {error}"),
                _ => log::info!("only this node's ranks can be named: PMISHIM_SHARED_DIR does not answer"),
            }
        }

        let late_ranks = late_among(&node, goal, wait.late_here.as_deref()).numbers();
        if late_ranks.is_empty() {
            return None;
        }
        let is_repeatable = size <= REPEATING_SIZE || is_only_node || occasion == TIMEOUT;
        if !is_repeatable && !self.finder.status.claim(&format!("{title} {goal:?} {late_ranks:?}")) {
            return None;
        }
        node.inspect();
        let (places, late) = late_by_node(goal, &[node], wait.late_here.as_deref());
        let causes = causes::group(&late);
        let count = late.iter().map(|node| node.ranks.len()).sum();
        let text = format!("; missing ranks: {}{}", hosts::describe(places), causes::lines(&causes, count));
        Some(Finding { text, causes, covers_job: is_only_node })
    }

    /// Every node that answers, this one among them.
    fn ask_job(&mut self, claim: JobClaim, own: &mut NodeStatus) -> Option<Vec<NodeStatus>> {
        let claim = Arc::new(claim);
        self.claims.push(claim.clone());
        let settings = self.settings.clone();
        let asked = thread::within(ASKING_LIMIT, move || remote::ask_job(claim.shared_dir(), &settings));
        let mut nodes = asked.ok()??.ok()?;
        if !nodes.iter().any(|node| node.numbers() == own.numbers()) {
            own.inspect();
            nodes.push(own.clone());
        }
        Some(nodes)
    }

    fn describe_job(&self, goal: Goal, nodes: &[NodeStatus], wait: &Wait) -> Option<Finding> {
        let (places, late) = late_by_node(goal, nodes, None);
        let causes = causes::group(&late);
        let count = late.iter().map(|node| node.ranks.len()).sum();
        let mut cause_lines = causes::lines(&causes, count);
        let mut missing = Vec::new();
        if !places.is_empty() {
            missing.push(hosts::describe(places));
        }

        let silent = silent_ranks(nodes, wait);
        if !silent.is_empty() {
            missing.push(self.locate(&silent, wait));
            cause_lines += &format!(
                "\nno answer from {} through PMISHIM_SHARED_DIR: no rank there has called PMI_Init, or all \
                 have ended or are stopped, or the node is down",
                silent.iter().copied().collect::<RankSet>().named()
            );
        }
        let text = if !missing.is_empty() {
            format!("; missing ranks: {}{cause_lines}", missing.join(", "))
        } else if goal == Goal::StartUp {
            return None;
        } else if wait.barrier().is_some()
            && nodes.iter().all(|node| node.ranks.iter().all(|rank| rank.has_record))
        {
            format!("; no rank is missing. {LAUNCHER_IS_STUCK}")
        } else {
            format!(". {}", wait.advice)
        };
        Some(Finding { text, causes, covers_job: true })
    }

    /// A launcher that is not PMIx cannot be asked for its layout while a call waits.
    fn locate(&self, ranks: &[u32], wait: &Wait) -> String {
        match (self.finder.hosts(), &wait.job) {
            (Some(known), _) => hosts::describe(known.by_node(ranks)),
            (None, Some(job)) if job.arrived(1, &[]).is_some() => job.locate(ranks),
            _ => hosts::describe(hosts::unplaced(ranks)),
        }
    }

    /// For the rank that ends the job, since the others get no time to take their claims back.
    pub fn clear_shared_dir(&self) {
        if let Some(shared) = self.finder.shared_dir() {
            _ = thread::within(CLAIM_LIMIT, move || remote::remove_entries(&shared));
        }
    }

    /// Lines on those of the sorted `ranks` that are on this node.
    pub fn explain(&self, ranks: &[u32]) -> String {
        let Some(mut node) = self.finder.survey() else { return String::new() };
        node.ranks.retain(|rank| ranks.binary_search(&rank.rank).is_ok());
        node.inspect();
        let count = node.ranks.len();
        causes::lines(&causes::group(&[node]), count)
    }
}

impl Drop for RecordSearch {
    fn drop(&mut self) {
        if !self.claims.is_empty() {
            let claims = std::mem::take(&mut self.claims);
            _ = thread::within(CLAIM_LIMIT, move || drop(claims));
        }
    }
}

pub struct LateHere {
    pub ranks: Vec<u32>,
    pub is_only_node: bool,
    /// If none is late: whether that is known of each.
    pub have_all_arrived: bool,
}

/// `node` with only its late ranks, which its agent may have `known`.
fn late_among(node: &NodeStatus, goal: Goal, known: Option<&[u32]>) -> NodeStatus {
    let Some(known) = known else { return goal.late_ranks(node) };
    let mut late = node.clone();
    late.ranks.retain(|rank| known.contains(&rank.rank));
    late
}

fn late_by_node(
    goal: Goal,
    nodes: &[NodeStatus],
    known: Option<&[u32]>,
) -> (Vec<NodeRanks>, Vec<NodeStatus>) {
    let mut places = Vec::new();
    let mut late_nodes = Vec::new();
    for node in nodes {
        let late = late_among(node, goal, known);
        if !late.ranks.is_empty() {
            let is_whole_node = late.ranks.len() == node.ranks.len();
            let host = Some(node.host.replace('\n', "\\n"));
            places.push(NodeRanks { ranks: late.numbers(), is_whole_node, host });
            late_nodes.push(late);
        }
    }
    (places, late_nodes)
}

/// The ranks that are on none of `nodes`, less those that the launcher has seen arrive.
fn silent_ranks(nodes: &[NodeStatus], wait: &Wait) -> Vec<u32> {
    let mut answered = Vec::new();
    for node in nodes {
        answered.extend(node.numbers());
    }
    answered.sort_unstable();
    let size = nodes.iter().find_map(|node| node.size).unwrap_or(0);
    let mut silent: Vec<u32> = RankSet::all().without(answered.into_iter(), size).iter().collect();
    if let Some(inquiry) = Inquiry::about(wait) {
        inquiry.drop_arrived(&mut silent);
    }
    silent
}
