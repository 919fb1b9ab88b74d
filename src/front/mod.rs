//! How clients reach us. A front only translates.
//!
//! The C functions in `abi` call the process's own session. The others turn what a program behind `pmishim run`
//! sends into requests to the node's agent.

#[allow(unsafe_code)]
mod abi;
#[cfg(feature = "command")]
pub mod call;
#[cfg(feature = "command")]
pub mod pmix;
#[cfg(feature = "command")]
pub mod wire;
