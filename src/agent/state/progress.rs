//! Keeps each rank's status record up to date. Its wrapper writes that, and is not woken for every barrier.

use std::time::Duration;

use super::Agent;
use crate::protocol::agent::{Order, Progress};

const DELAY: Duration = Duration::from_millis(20);

impl Agent {
    pub(super) fn show_progress(&mut self, rank: u32) {
        if let Some(rank) = self.ranks.get_mut(&rank) {
            rank.progress_due.get_or_insert(self.now + DELAY);
        }
    }

    pub(super) fn update_progress(&mut self) {
        let due = self.ranks.values().filter(|rank| rank.progress_due.is_some_and(|due| due <= self.now));
        for rank in Vec::from_iter(due.map(|rank| rank.info.number)) {
            self.send_progress(rank);
        }
    }

    pub(super) fn send_progress(&mut self, rank: u32) {
        let oldest = self.calls.values().find(|call| call.rank == rank && call.is_programs_call());
        let Some(state) = self.ranks.get_mut(&rank) else { return };
        state.progress_due = None;
        state.shown = Progress {
            call: oldest.map(|call| (call.function.clone(), call.detail.clone())),
            call_age: oldest.map_or(Duration::ZERO, |call| self.now - call.schedule.since()),
            barriers_reached: state.barriers_reached,
            barriers_passed: state.barriers_passed,
        };
        let order = Order::Progress(state.shown.clone());
        self.order(rank, order);
    }
}
