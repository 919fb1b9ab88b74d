//! Agents whose wrappers, launcher, network and clock are the test's.

mod dead_ranks;
mod linked_nodes;
mod one_node;
mod runs_in_turn;
mod simulation;

const STALL: u64 = 30;

const fn exit(code: i32) -> i32 {
    code << 8
}
