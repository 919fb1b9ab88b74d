//! Tells how far the work has come, once it has proved long.

use std::time::{Duration, Instant};

use crate::output;

const INTERVAL: Duration = Duration::from_secs(2);

pub struct Progress {
    verb: &'static str,
    done: usize,
    total: usize,
    last_shown: Instant,
}

impl Progress {
    pub fn new(verb: &'static str, total: usize) -> Self {
        Self { verb, done: 0, total, last_shown: Instant::now() }
    }

    pub fn advance(&mut self) {
        self.done += 1;
        if self.last_shown.elapsed() > INTERVAL {
            output::warn(&format!("{} {} of {} files", self.verb, self.done, self.total));
            self.last_shown = Instant::now();
        }
    }
}
