//! The exchange that `check` tests, and how each rank's outcome reaches rank 0.

use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::place::Place;
use super::pmi::Pmi;

/// What a rank tells rank 0.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub init_us: u64,
    pub put_us: u64,
    pub barrier_us: u64,
    pub get_us: u64,
    pub wrong_values: u32,
    pub place: Place,
}

/// Puts this rank's value and verifies those of some others. `start` is when init began.
pub fn measure(pmi: &Pmi, start: Instant) -> Result<Outcome> {
    let init_us = micros_since(start);

    let start = Instant::now();
    pmi.put(&format!("check.{}", pmi.rank()), &value_of(pmi, pmi.rank()))?;
    let put_us = micros_since(start);

    let start = Instant::now();
    pmi.barrier()?;
    let barrier_us = micros_since(start);

    let start = Instant::now();
    let wrong_values = count_wrong_values(pmi);
    let get_us = micros_since(start);

    Ok(Outcome { init_us, put_us, barrier_us, get_us, wrong_values, place: Place::here() })
}

fn micros_since(start: Instant) -> u64 {
    start.elapsed().as_micros() as u64
}

/// A value of a realistic length, with the characters that launchers are known to mangle.
fn value_of(pmi: &Pmi, rank: u32) -> Vec<u8> {
    const LENGTH: usize = 256;
    let mut value = format!("{rank} ;=/\\\u{192}").repeat(LENGTH).into_bytes();
    value.truncate(LENGTH.min(pmi.longest_value()));
    value
}

/// Peers at doubling distances reach near and far nodes, in a number that stays small.
fn count_wrong_values(pmi: &Pmi) -> u32 {
    let mut wrong_values = 0;
    for power in 0..=pmi.size().ilog2() {
        let peer = (pmi.rank() + (1 << power)) % pmi.size();
        match pmi.get(&format!("check.{peer}")) {
            Ok(value) if value == value_of(pmi, peer) => {}
            _ => wrong_values += 1,
        }
    }
    wrong_values
}

/// Puts the outcome as one line of JSON, in as many pieces as the limit on values requires.
pub fn put_outcome(pmi: &Pmi, outcome: &Outcome) -> Result<()> {
    let mut line = serde_json::to_vec(outcome)?;
    line.push(b'\n');
    for (index, piece) in line.chunks(pmi.longest_value()).enumerate() {
        pmi.put(&piece_key(pmi.rank(), index), piece)?;
    }
    Ok(())
}

/// Every rank's outcome, in order.
pub fn get_outcomes(pmi: &Pmi) -> Result<Vec<Outcome>> {
    let mut outcomes = Vec::new();
    for rank in 0..pmi.size() {
        let mut line = Vec::new();
        let mut index = 0;
        while !line.ends_with(b"\n") {
            line.extend(pmi.get(&piece_key(rank, index))?);
            index += 1;
        }
        outcomes.push(serde_json::from_slice(&line)?);
    }
    Ok(outcomes)
}

fn piece_key(rank: u32, index: usize) -> String {
    format!("outcome.{rank}.{index}")
}
