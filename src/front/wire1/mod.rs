//! Serves the PMI-1 wire protocol.

mod extension;
mod groups;
mod meetings;
mod requests;
pub mod server;
