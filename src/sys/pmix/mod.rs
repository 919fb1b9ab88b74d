//! A libpmix that was loaded at run time.

mod client;
mod functions;
pub mod types;

pub use self::client::{Client, PendingFence, SpawnedApp};
pub use self::functions::{Failure, Version};
pub use self::types::Datum;
