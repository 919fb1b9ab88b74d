//! The table of times that `check` and `report` print.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

/// How long the ranks took in each phase. In JSON it is an object with a member for each.
#[derive(Default, Serialize)]
#[serde(transparent)]
pub struct PhaseTimes {
    spreads: BTreeMap<&'static str, Spread>,
    #[serde(skip)]
    order: Vec<&'static str>,
}

#[derive(Serialize)]
struct Spread {
    min_us: u64,
    median_us: u64,
    max_us: u64,
}

impl PhaseTimes {
    /// Adds a row, unless no rank went through the phase.
    pub fn add(&mut self, phase: &'static str, mut times_us: Vec<u64>) {
        if times_us.is_empty() {
            return;
        }
        times_us.sort_unstable();
        let spread = Spread {
            min_us: times_us[0],
            median_us: times_us[times_us.len() / 2],
            max_us: times_us[times_us.len() - 1],
        };
        self.spreads.insert(phase, spread);
        self.order.push(phase);
    }

    pub fn describe(&self) -> Vec<String> {
        let mut lines = vec![row("phase", "min", "median", "max")];
        for phase in &self.order {
            let spread = &self.spreads[phase];
            lines.push(row(phase, &micros(spread.min_us), &micros(spread.median_us), &micros(spread.max_us)));
        }
        lines
    }
}

fn row(phase: &str, min: &str, median: &str, max: &str) -> String {
    format!("{phase:<12}{min:>10}{median:>10}{max:>10}")
}

/// A time as in `12 us` or `3.4 ms`.
pub fn micros(micros: u64) -> String {
    pmishim::model::text::duration(Duration::from_micros(micros))
}
