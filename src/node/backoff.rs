//! Waiting for something that gives no notice, such as a file's content.

use std::time::{Duration, Instant};

/// Sleeps between looks, for a fixed share of the time waited so far.
pub struct Backoff {
    start: Instant,
    longest_nap: Duration,
}

impl Backoff {
    pub fn start() -> Self {
        Self::with_longest_nap(Duration::from_millis(20))
    }

    pub fn with_longest_nap(longest_nap: Duration) -> Self {
        Self { start: Instant::now(), longest_nap }
    }

    pub fn sleep(&self) {
        let nap = self.start.elapsed() / 4;
        std::thread::sleep(nap.clamp(Duration::from_micros(300), self.longest_nap));
    }
}
