//! Puts a stall into words for the whole job, from what the agents have found.

use super::Observer;
use super::advice::NO_LINK;
use super::late::causes;
use super::late::hosts::{self, NodeRanks};
use super::watchdog::{Inquiry, LAUNCHER_IS_STUCK, Scope, Wait};
use crate::launcher;
use crate::model::ranks::RankSet;
use crate::model::status::NodeStatus;
use crate::model::text;
use crate::protocol::agent::{MpiCall, StallKind, StallReport};

/// What only the wrapper knows.
pub struct JobReport<'a> {
    pub observer: &'a Observer,
    pub stall: &'a StallReport,
    /// With the job's back end, and the means to ask the launcher.
    pub wait: Wait,
    pub job_size: u32,
    /// If not, a rank that has no link cannot have arrived.
    pub has_launcher: bool,
}

impl JobReport<'_> {
    /// As in `MPI_Init`, or `PMI_Barrier #2 (pmix)`.
    pub fn title(&self) -> String {
        match self.awaited() {
            MpiCall::Init => "MPI_Init".to_owned(),
            MpiCall::Finalize => "MPI_Finalize".to_owned(),
            MpiCall::NoMpi | MpiCall::Other => self.wait.title(&self.stall.function),
        }
    }

    fn awaited(&self) -> MpiCall {
        match (&self.stall.kind, self.stall.mpi_call) {
            (StallKind::MpiFinalize, _) => MpiCall::Finalize,
            (StallKind::Other, _) => MpiCall::Other,
            (_, mpi_call) => mpi_call,
        }
    }

    /// Traces the late ranks too. `None` if there is nothing to say.
    pub fn text(&self) -> Option<String> {
        let age = text::duration(self.stall.age);
        let (verb, cause) = match (&self.stall.kind, self.stall.round) {
            (StallKind::MpiFinalize, _) => ("waiting for", self.cause()?),
            (_, Some(_)) => ("stalled for", self.cause()?),
            (_, None) => ("timed out after", self.cause().unwrap_or(format!(". {}", self.stall.advice))),
        };
        Some(format!("{verb} {age} in {}{cause}", self.title()))
    }

    fn cause(&self) -> Option<String> {
        let StallReport { kind, survey, advice, .. } = self.stall;
        let mut places = Vec::new();
        let mut late: Vec<NodeStatus> = Vec::new();
        for node in survey.nodes.iter().filter(|node| !node.status.ranks.is_empty()) {
            places.push(NodeRanks::of(&node.status, node.ranks.count() as usize));
            late.push(node.status.clone());
        }
        late.sort_by_key(|node| node.ranks[0].rank);
        if *kind == StallKind::MpiFinalize
            && late.iter().flat_map(|node| &node.ranks).all(|rank| rank.is_working)
        {
            return None;
        }
        let causes = causes::group(&late, self.awaited());
        if *kind != StallKind::MpiFinalize {
            for cause in &causes {
                cause.trace(&self.observer.tracer, &self.stall.function, self.wait.barrier());
            }
        }
        let mut lines = causes::lines(&causes, late.iter().map(|node| node.ranks.len()).sum());

        let (silent, are_missing) = self.silent_ranks(!late.is_empty());
        if !silent.is_empty() {
            let why = survey.link_problem.as_deref().unwrap_or(NO_LINK);
            lines += &format!("\nno answer from {}: {why}", self.describe_silent(&silent));
            if !self.has_launcher && launcher::is_slurm_task() {
                lines += "\nif only some nodes have a working libpmi, set PMISHIM_BACKEND=links";
            }
        }
        if are_missing {
            places.extend(self.locate(&silent));
        }
        if !places.is_empty() {
            return Some(format!("; missing ranks: {}{lines}", hosts::describe(places)));
        }
        match kind {
            StallKind::StartUp if lines.is_empty() => None,
            StallKind::Barrier { is_launchers: true, .. } if lines.is_empty() => {
                Some(format!("; no rank is missing. {LAUNCHER_IS_STUCK}"))
            }
            _ if lines.is_empty() => Some(format!(". {advice}")),
            _ => Some(lines),
        }
    }

    /// The awaited ranks of which no agent has spoken, and whether it is sure that they have not arrived.
    fn silent_ranks(&self, has_late_ranks: bool) -> (Vec<u32>, bool) {
        let unanswered = self.stall.survey.unanswered(self.job_size);
        let mut silent: Vec<u32> = match &self.stall.kind {
            StallKind::Group(members) => members.minus(&members.minus(&unanswered)).iter().collect(),
            StallKind::Barrier { .. } => unanswered.iter().collect(),
            StallKind::StartUp if !self.has_launcher || !has_late_ranks => unanswered.iter().collect(),
            // Such a wait may be for no other node.
            StallKind::StartUp | StallKind::MpiFinalize | StallKind::Other => Vec::new(),
        };
        let mut is_sure = !self.has_launcher && self.stall.survey.link_problem.is_none();
        if let StallKind::Barrier { number, is_launchers: true } = self.stall.kind {
            let wait = Wait { scope: Scope::Barrier(number), ..self.wait.clone() };
            if let Some(inquiry) = Inquiry::about(&wait).filter(|_| !silent.is_empty()) {
                inquiry.drop_arrived(&mut silent);
                is_sure = true;
            }
        }
        (silent, is_sure)
    }

    fn describe_silent(&self, ranks: &[u32]) -> String {
        let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
        format!("{noun} {}", hosts::describe(self.locate(ranks)))
    }

    /// `ranks` are sorted.
    fn locate(&self, ranks: &[u32]) -> Vec<NodeRanks> {
        let mut unplaced: RankSet = ranks.iter().copied().collect();
        let mut places = Vec::new();
        for (host, its_ranks) in &self.stall.survey.silent_hosts {
            let others = its_ranks.minus(&unplaced);
            let ranks: Vec<u32> = its_ranks.minus(&others).iter().collect();
            unplaced = unplaced.minus(its_ranks);
            places.push(NodeRanks { ranks, is_whole_node: others.is_empty(), host: Some(host.clone()) });
        }
        let unplaced: Vec<u32> = unplaced.iter().collect();
        // A launcher that is not PMIx cannot be asked for its layout while a call waits.
        match (self.observer.finder.hosts(), &self.wait.job) {
            _ if unplaced.is_empty() => {}
            (Some(known), _) => places.extend(known.by_node(&unplaced)),
            (None, Some(job)) if job.arrived(1, &[]).is_some() => places.extend(job.nodes_of(&unplaced)),
            _ => places.push(NodeRanks { ranks: unplaced, is_whole_node: false, host: None }),
        }
        places.retain(|place| !place.ranks.is_empty());
        places
    }
}
