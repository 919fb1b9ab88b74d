//! Ranks that have died between init and finalize, in a job that [keeps going](crate::protocol::agent::JobInfo).
//!
//! The job's barriers no longer wait for them, and PMIx clients get an event for each.

use super::{Action, Agent};
use crate::model::ranks::RankSet;
use crate::protocol::agent::{Order, Stage};

impl Agent {
    /// For a rank of this node.
    pub(super) fn is_dead(&self, number: u32) -> bool {
        let has_died = self
            .ranks
            .get(&number)
            .is_some_and(|rank| rank.stage == Stage::Initialized && !rank.is_running());
        self.job.keeps_going && has_died && !self.is_ending && !self.is_launchers_concern(number)
    }

    pub(super) fn update_dead_ranks(&mut self) {
        if !self.job.keeps_going {
            return;
        }
        let own: RankSet = self.ranks.keys().copied().filter(|&rank| self.is_dead(rank)).collect();
        let news = own.union(&self.links.job.dead).minus(&self.known_dead);
        self.known_dead = self.known_dead.union(&news);
        for rank in news.iter() {
            self.actions.push_back(Action::RankDied { rank });
            if let Some(ending) = self.ranks.get(&rank).and_then(|rank| rank.ending()) {
                let message = format!(
                    "the program ended ({}) before PMI_Finalize, and the job goes on",
                    ending.status()
                );
                self.order(rank, Order::Log { is_warning: true, message });
            }
        }
        // A launcher that saw such a rank's status would end the others.
        if self.ranks.values().any(|rank| rank.is_running())
            || (self.links.is_linked && self.links.job.is_running)
        {
            return;
        }
        for number in own.iter() {
            let rank = &self.ranks[&number];
            if let (Some(ending), true) =
                (rank.ending(), rank.is_waiting_to_leave() && self.leaving.lingering != Some(number))
            {
                self.let_leave(number, ending);
            }
        }
    }
}
