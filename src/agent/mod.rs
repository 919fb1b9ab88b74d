//! The agent: one process for each job on a node. It serves the programs of all the node's ranks, holds their
//! keys, sees each rank come and go, and decides when a stall is reported and when the job must end.
//!
//! It has no connection to the launcher. What needs that it asks of a rank's `pmishim run`, its wrapper. All else
//! that must cross nodes goes over its links, which form a `tree` with the `hub` at its root.

mod event_loop;
mod hub;
pub mod rendezvous;
pub mod service;
mod state;
mod tree;

pub use self::event_loop::serve;

pub const SUBCOMMAND: &str = "agent";
