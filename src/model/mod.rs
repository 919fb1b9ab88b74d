//! Plain data, with no I/O and no state.

pub mod error;
pub mod exit;
pub(crate) mod group;
pub mod job;
pub mod layout;
mod mapping;
pub mod ranks;
pub mod record;
pub mod signal;
pub mod status;
pub mod text;
