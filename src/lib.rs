//! The PMI-1 and PMI-2 C interfaces, forwarded to whatever the launcher offers.
//!
//! The public interface is the C one in `include/`. The Rust modules are public only for the `pmishim`
//! command and the tests, and may change in any release. `docs/architecture.md` shows how they fit.

#[allow(unsafe_code)]
mod abi;
pub mod backend;
pub mod call;
pub mod config;
pub mod error;
pub mod identity;
pub mod launcher;
pub mod layout;
mod logging;
pub mod node_dir;
mod pause;
pub mod ranks;
pub mod record;
pub mod serve;
pub mod session;
#[allow(unsafe_code)]
pub mod sys;
pub mod text;
pub mod trace;
pub mod watchdog;
pub mod wire;
pub mod workaround;
