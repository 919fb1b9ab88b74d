//! Calls, traces, messages, the watchdog and pausing.

pub mod call;
pub mod identity;
pub mod logging;
pub mod pause;
pub mod trace;
pub mod watchdog;
