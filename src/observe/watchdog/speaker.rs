//! Behind `pmishim run` the node's agent watches the programs' calls. It has one wrapper put each stall into
//! words, since only a wrapper can ask the launcher about other nodes.

use std::time::{Duration, Instant};

use super::stall::Due;
use super::wait::Wait;
use super::{Watch, Watchdog};

/// A stalled call for which this wrapper speaks.
#[derive(Clone)]
pub struct Speaker {
    watchdog: Watchdog,
    id: u64,
}

impl Watchdog {
    /// For a wait of the link's, which is not watched. In a group's barrier it learns who is missing.
    pub fn keep_notes(&self, wait: Wait) -> Watch<'_> {
        Watch { watchdog: &self.0, id: self.0.state.lock().add("", wait, false), _timer: None }
    }

    pub fn speak_for(&self, function: String, wait: Wait, age: Duration) -> Speaker {
        let mut state = self.0.state.lock();
        let id = state.add(function, wait, false);
        if let Some(call) = state.call(id) {
            call.since = Instant::now() - age;
        }
        Speaker { watchdog: self.clone(), id }
    }
}

impl Speaker {
    /// Takes the agent's latest view of the call, and adds what the link has found out.
    pub fn update(&self, mut wait: Wait) {
        let mut state = self.watchdog.0.state.lock();
        for call in &state.calls {
            if call.id != self.id && call.wait.detail == wait.detail {
                wait.missing_members.extend(&call.wait.missing_members);
            }
        }
        wait.missing_members.sort_unstable();
        wait.missing_members.dedup();
        if let Some(call) = state.call(self.id) {
            call.wait = wait;
        }
    }

    pub fn report(&self, round: u32, age: Duration) {
        self.watchdog.0.look_into(self.id, |_, _| Some(Due::Report { round, age }));
    }

    /// Ends the job when it is this rank's turn to. Returns only if the call ends before that.
    pub fn time_out(&self, limit: Duration) {
        while self
            .watchdog
            .0
            .look_into(self.id, |stall, call| stall.due_after(limit, call.age, &call.wait))
            .is_some()
        {
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    pub fn end(self, succeeded: bool) {
        Watch { watchdog: &self.watchdog.0, id: self.id, _timer: None }.end(succeeded);
    }
}
