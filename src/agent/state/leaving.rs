//! When the agent may go, since other nodes may need it; and how the agents end a job.

use std::time::Duration;

use super::Agent;
use crate::agent::hub::{Hub, TIME_FOR_NEXT_RUN};
use crate::link::message::{EndedRank, Goodbye, JobEnd, Up};
use crate::model::exit::OWN_FAILURE;
use crate::protocol::agent::{Ender, Order, Stage};

/// How long a node that is done waits to tell the others so, or for others that are yet to begin: from its first
/// init, from a failure before init, and from the end of the job.
const STAY_AFTER_INIT: Duration = Duration::from_secs(1);
const STAY_AFTER_FAILURE: Duration = Duration::from_secs(2);
const STAY_AFTER_END: Duration = Duration::from_secs(5);
/// Each node may have a terminal or a log of its own, but a thousand lines would bury the cause.
const NODES_THAT_TELL: u32 = 8;

#[derive(Default)]
pub struct Leaving {
    /// The last wrapper, whose program has ended. A launcher would kill the agent once that has gone.
    pub lingering: Option<u32>,
    stay_until: Option<Duration>,
    has_used_pmi: bool,
    /// Other nodes can ask for its clients' data.
    pub has_served_pmix: bool,
    /// If this node has ended the job, and whether the hub has been told.
    own_end: Option<JobEnd>,
    has_told_end: bool,
    /// A failure before init that the root has left behind, and from when it ends a job that uses PMI.
    inherited_failure: Option<(EndedRank, Duration)>,
}

impl Agent {
    pub(super) fn note_use_of_pmi(&mut self) {
        if !std::mem::replace(&mut self.leaving.has_used_pmi, true) {
            self.stay_for(STAY_AFTER_INIT);
        }
    }

    pub(super) fn note_early_failure(&mut self) {
        self.stay_for(STAY_AFTER_FAILURE);
    }

    /// An agent that waits in a launcher's barrier may not find the next root, so there a script's failure cannot count.
    pub(super) fn inherit_early_failure(&mut self, failure: EndedRank) {
        if !failure.may_run_again {
            self.leaving.inherited_failure = Some((failure, self.now));
        } else if self.job.linking.replaces_launcher() {
            self.leaving.inherited_failure = Some((failure, self.now + TIME_FOR_NEXT_RUN));
        }
    }

    fn end_job_for_inherited_failure(&mut self) {
        self.leaving.inherited_failure.take_if(|_| self.links.is_linked);
        if let Some((failure, time)) = self.leaving.inherited_failure
            && time <= self.now
            && self.is_pmi_in_use()
        {
            let message = failure.ending.without_pmi(&[failure.rank].into_iter().collect());
            let is_told = self.job.linking.node_number < NODES_THAT_TELL;
            self.end_job(failure.ending.shell_status(), message.filter(|_| is_told));
        }
    }

    pub(super) fn note_end_of_job(&mut self, rank: Option<u32>, code: i32) {
        if !std::mem::replace(&mut self.is_ending, true) {
            self.stay_for(STAY_AFTER_END);
            self.leaving.own_end = Some(JobEnd { code, rank, host: self.host.clone() });
        }
    }

    fn stay_for(&mut self, time: Duration) {
        self.leaving.stay_until = self.leaving.stay_until.max(Some(self.now + time));
    }

    pub(super) fn tell_end_of_job(&mut self) {
        if let (Some(end), false, true) =
            (&self.leaving.own_end, self.leaving.has_told_end, self.links.is_linked)
        {
            self.leaving.has_told_end = true;
            self.tell_hub(Up::JobEnds(end.clone()));
        }
    }

    pub(super) fn leaving_deadline(&self) -> Option<Duration> {
        let is_waiting = self.leaving.lingering.is_some() || self.is_ending;
        let failure = self.leaving.inherited_failure.map(|(_, time)| time);
        let deadlines = [self.leaving.stay_until.filter(|_| is_waiting), failure];
        deadlines.into_iter().flatten().filter(|&time| time > self.now).min()
    }

    pub fn is_ending_job_without_launcher(&self) -> bool {
        self.is_ending && self.job.ender != Ender::Launcher
    }

    /// Whether the agent is to stay although its ranks are done.
    pub fn is_needed_by_job(&self) -> bool {
        let has_time = self.leaving.stay_until.is_some_and(|time| self.now < time);
        if self.is_ending {
            return self.job.ender != Ender::Launcher && has_time && !self.has_ended_all_ranks();
        }
        if !self.has_other_nodes() || self.links.job.end.is_some() {
            return false;
        }
        if !self.links.is_linked {
            return has_time && !self.search.is_over() && self.link_failure().is_none();
        }
        if self.links.is_root() && has_time && !self.links.job.have_all_begun {
            return true;
        }
        // A launcher must hear of a failure at once.
        let has_succeeded =
            self.ranks.values().all(|rank| rank.ending().is_some_and(|ending| ending.status().success()));
        let is_asked = self.links.tree.has_children() || self.leaving.has_served_pmix;
        self.leaving.has_used_pmi && has_succeeded && is_asked && self.links.job.is_in_pmi
    }

    /// Whether the word of the job's end has reached every `pmishim run`. With no launcher it is enough that it will.
    fn has_ended_all_ranks(&self) -> bool {
        let job = &self.links.job;
        if self.job.ender == Ender::AgentsOrLauncher {
            let have_others_ended = !self.has_other_nodes() || (job.have_all_come && !job.is_running);
            return self.has_met_whole_node() && !self.node_news().is_running && have_others_ended;
        }
        let has_reached_hub = job.end.is_some() && (job.have_all_come || !self.links.is_root());
        self.has_met_whole_node() && (has_reached_hub || !self.has_other_nodes())
    }

    /// For a job with no launcher: whether some ranks may never hear of its end, and no other agent will see to that.
    pub fn has_left_ranks_running(&self) -> bool {
        let is_to_tell_all = self.links.is_root() || self.links.job.end.is_none();
        self.is_ending && self.job.ender == Ender::Agents && is_to_tell_all && !self.has_ended_all_ranks()
    }

    pub(super) fn update_leaving(&mut self) {
        self.end_job_for_inherited_failure();
        self.tell_end_of_job();
        if self.job.linking.replaces_launcher() {
            self.end_job_if_cut_off();
        }
        if self.job.ender != Ender::Launcher {
            self.end_own_ranks_with_job();
        }
        let Some(rank) = self.leaving.lingering else { return };
        let has_successor = self.ranks.values().filter(|rank| rank.has_wrapper()).count() > 1;
        if has_successor || !self.is_needed_by_job() {
            self.leaving.lingering = None;
            self.dismiss(rank);
        }
    }

    fn end_job_if_cut_off(&mut self) {
        let is_running = self.ranks.values().any(|rank| rank.is_running() && rank.stage != Stage::Finalized);
        let needs_link =
            self.is_pmi_in_use() || (is_running && self.links.job.is_in_pmi && !self.links.is_linked);
        if let Some(error) = self.link_failure().filter(|_| needs_link && self.links.job.end.is_none()) {
            self.end_job(OWN_FAILURE, Some(error.to_string()));
        }
    }

    fn end_own_ranks_with_job(&mut self) {
        let Some(end) = self.leaving.own_end.clone().or(self.links.job.end.clone()) else { return };
        let mut message = None;
        if !std::mem::replace(&mut self.is_ending, true) {
            self.stay_for(STAY_AFTER_END);
            let who = end.rank.map_or("the node".to_owned(), |rank| format!("rank {rank} on"));
            let words = format!("{who} {} has ended it", end.host);
            // A launcher's output has the guilty rank's own words.
            let is_told = self.job.ender == Ender::Agents && self.job.linking.node_number < NODES_THAT_TELL;
            message = Some(words).filter(|_| is_told);
        }
        let ranks: Vec<u32> =
            self.ranks.values().filter(|rank| rank.has_wrapper()).map(|rank| rank.info.number).collect();
        for rank in ranks {
            self.hand_over(rank, Order::EndJob { code: end.code, message: message.take() });
        }
    }

    /// The agent's last act.
    pub fn leave_tree(&mut self) {
        self.tell_news();
        self.tell_hub(Up::Leave);
        if let Some(hub) = self.links.tree.hub_mut() {
            hub.update();
        }
        self.hear_hub();
        let failure = self.links.tree.hub().and_then(Hub::early_failure);
        self.links.tree.detach(match (self.links.is_root(), self.leaving.has_used_pmi) {
            (true, true) => Goodbye::RootAfterPmi,
            (true, false) => Goodbye::RootWithoutPmi(failure),
            (false, _) => Goodbye::Branch,
        });
    }
}
