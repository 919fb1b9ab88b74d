//! The wire protocols' messages, for fronts and back ends alike. Streams come from the caller.

pub mod agent;
pub mod wire1;
pub mod wire2;
