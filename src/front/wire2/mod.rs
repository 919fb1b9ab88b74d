//! Serves the PMI-2 wire protocol.

mod requests;
pub mod server;
mod waiting;
