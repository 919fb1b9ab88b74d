//! Waiting for something that gives no notice, such as a file's content.

use std::time::{Duration, Instant};

/// Sleeps between looks, for a fixed share of the time waited so far.
pub struct Backoff(Instant);

impl Backoff {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn sleep(&self) {
        let nap = self.0.elapsed() / 4;
        std::thread::sleep(nap.clamp(Duration::from_micros(300), Duration::from_millis(20)));
    }
}
