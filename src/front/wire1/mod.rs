//! Serves the PMI-1 wire protocol.

mod extension;
mod requests;
pub mod server;
