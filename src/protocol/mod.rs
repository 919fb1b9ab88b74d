//! The wire protocols' messages, for fronts and back ends alike.

pub mod wire1;
