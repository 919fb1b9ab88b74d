//! A group's barrier in the node's folder. The member of the lowest rank leads it.
//!
//! 1. Each member leaves its object in the entry `NAME-RANK`.
//! 2. The leader waits for them all, and leaves them together in `NAME-all`.
//! 3. Each member reads that, and removes its own entry.
//! 4. The leader waits for that, and removes its two. Then the others go on.
//!
//! So a member looks at one entry, however large the group. Nothing is left for a later session of the same
//! ranks to take for its own, and nobody exits while its entry is needed.

use crate::backend::Sink;
use crate::backend::group::GroupBarrier;
use crate::model::error::{Error, Result};
use crate::model::{record, text};
use crate::node::Node;
use crate::node::backoff::Backoff;

pub fn pass(node: &Node, barrier: &mut GroupBarrier<'_>, delivered: Sink<'_>) -> Result<()> {
    let all = if barrier.rank == barrier.members[0] { lead(node, barrier)? } else { follow(node, barrier)? };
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
fn lead(node: &Node, barrier: &mut GroupBarrier<'_>) -> Result<Vec<u8>> {
    let followers = &barrier.members[1..];
    // Only a survey looks at it.
    create(node, &members_entry(barrier, barrier.rank), b"")?;
    let mut all = Vec::new();
    record::append(&mut all, barrier.rank.to_string().as_bytes(), barrier.object)?;
    for &rank in followers {
        let object = await_entry(node, &members_entry(barrier, rank), barrier)?;
        record::append(&mut all, rank.to_string().as_bytes(), &object)?;
    }
    barrier.survey.record(Vec::new());
    create(node, &joint_entry(barrier), &all)?;
    for &rank in followers {
        await_removal(node, &members_entry(barrier, rank))?;
    }
    node.remove_entry(&members_entry(barrier, barrier.rank))?;
    node.remove_entry(&joint_entry(barrier))?;
    Ok(all)
}

/// Returns the same as [`lead`].
fn follow(node: &Node, barrier: &mut GroupBarrier<'_>) -> Result<Vec<u8>> {
    create(node, &members_entry(barrier, barrier.rank), barrier.object)?;
    let all = await_entry(node, &joint_entry(barrier), barrier)?;
    barrier.survey.record(Vec::new());
    node.remove_entry(&members_entry(barrier, barrier.rank))?;
    await_removal(node, &joint_entry(barrier))?;
    Ok(all)
}

fn members_entry(barrier: &GroupBarrier<'_>, rank: u32) -> String {
    format!("{}-{rank}", barrier.name)
}

fn joint_entry(barrier: &GroupBarrier<'_>) -> String {
    format!("{}-all", barrier.name)
}

fn create(node: &Node, name: &str, content: &[u8]) -> Result<()> {
    if !node.create_entry(name, content)? {
        return Err(Error::failed(format!(
            "the group's entry {name} exists already. A killed job of the same name has left it"
        )));
    }
    Ok(())
}

fn await_entry(node: &Node, name: &str, barrier: &mut GroupBarrier<'_>) -> Result<Vec<u8>> {
    let backoff = Backoff::start();
    loop {
        if let Some(content) = node.read_entry(name)? {
            return Ok(content);
        }
        if let Some(members) = barrier.survey.due_members() {
            let mut missing = Vec::new();
            for rank in members {
                if !node.has_entry(&members_entry(barrier, rank))? {
                    missing.push(rank);
                }
            }
            barrier.survey.record(missing);
        }
        backoff.sleep();
    }
}

fn await_removal(node: &Node, name: &str) -> Result<()> {
    let backoff = Backoff::start();
    while node.has_entry(name)? {
        backoff.sleep();
    }
    Ok(())
}
