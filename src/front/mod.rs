//! How clients reach us.

#[allow(unsafe_code)]
mod abi;
pub mod wire1;
