//! The PMI-1 and PMI-2 C interfaces, forwarded to whatever the launcher offers.
//!
//! The public interface is the C one in `include/`. The Rust modules are public only for the `pmishim`
//! command and the tests, and may change in any release. `docs/architecture.md` shows how they fit.

#[cfg(feature = "command")]
pub mod agent;
pub mod backend;
pub mod front;
pub mod launcher;
#[cfg(feature = "command")]
pub mod link;
pub mod model;
pub mod node;
pub mod observe;
pub mod protocol;
pub mod session;
pub mod settings;
#[allow(unsafe_code)]
pub mod sys;
