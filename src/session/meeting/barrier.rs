//! A group's barrier on a [`Board`]. The member of the lowest rank leads it.
//!
//! 1. Each member leaves its object in the entry `NAME-RANK`.
//! 2. The leader waits for them all, and leaves them together in `NAME-all`.
//! 3. Each member reads that, and removes its own entry.
//! 4. The leader waits for that, and removes its two. Then the others go on.
//!
//! So a member looks at one entry, however large the group. Nothing is left for a later session of the same
//! ranks to take for its own, and nobody exits while its entry is needed.

use super::board::Board;
use crate::backend::Sink;
use crate::backend::group::GroupBarrier;
use crate::model::error::{Error, Result};
use crate::model::{record, text};

pub fn pass(board: &dyn Board, barrier: &mut GroupBarrier<'_>, delivered: Sink<'_>) -> Result<()> {
    let all =
        if barrier.rank == barrier.members[0] { lead(board, barrier)? } else { follow(board, barrier)? };
    for member in record::read(&all) {
        let (rank, object) = member?;
        let Some(rank) = text::number(rank) else {
            return Err(Error::failed("exchanged data is damaged: an object has no rank"));
        };
        delivered(rank, object)?;
    }
    Ok(())
}

/// Returns a record for each member: its rank, and its object.
fn lead(board: &dyn Board, barrier: &mut GroupBarrier<'_>) -> Result<Vec<u8>> {
    let followers = &barrier.members[1..];
    // Only a survey looks at it.
    create(board, &members_entry(barrier, barrier.rank), b"")?;
    let mut all = Vec::new();
    record::append(&mut all, barrier.rank.to_string().as_bytes(), barrier.object)?;
    for &rank in followers {
        let object = await_entry(board, &members_entry(barrier, rank), barrier)?;
        record::append(&mut all, rank.to_string().as_bytes(), &object)?;
    }
    barrier.survey.record(Vec::new());
    create(board, &joint_entry(barrier), &all)?;
    for &rank in followers {
        await_removal(board, &members_entry(barrier, rank))?;
    }
    board.remove(&members_entry(barrier, barrier.rank))?;
    board.remove(&joint_entry(barrier))?;
    Ok(all)
}

/// Returns the same as [`lead`].
fn follow(board: &dyn Board, barrier: &mut GroupBarrier<'_>) -> Result<Vec<u8>> {
    create(board, &members_entry(barrier, barrier.rank), barrier.object)?;
    let all = await_entry(board, &joint_entry(barrier), barrier)?;
    barrier.survey.record(Vec::new());
    board.remove(&members_entry(barrier, barrier.rank))?;
    await_removal(board, &joint_entry(barrier))?;
    Ok(all)
}

fn members_entry(barrier: &GroupBarrier<'_>, rank: u32) -> String {
    format!("{}-{rank}", barrier.name)
}

fn joint_entry(barrier: &GroupBarrier<'_>) -> String {
    format!("{}-all", barrier.name)
}

fn create(board: &dyn Board, name: &str, content: &[u8]) -> Result<()> {
    if !board.create(name, content)? {
        return Err(Error::failed(format!(
            "the group's entry {name} exists already. A killed job of the same name has left it"
        )));
    }
    Ok(())
}

fn await_entry(board: &dyn Board, name: &str, barrier: &mut GroupBarrier<'_>) -> Result<Vec<u8>> {
    let backoff = board.backoff();
    loop {
        if let Some(content) = board.read(name)? {
            return Ok(content);
        }
        if let Some(members) = barrier.survey.due_members() {
            let mut missing = Vec::new();
            for rank in members {
                if !board.has(&members_entry(barrier, rank))? {
                    missing.push(rank);
                }
            }
            barrier.survey.record(missing);
        }
        backoff.sleep();
    }
}

fn await_removal(board: &dyn Board, name: &str) -> Result<()> {
    let backoff = board.backoff();
    while board.has(name)? {
        backoff.sleep();
    }
    Ok(())
}
