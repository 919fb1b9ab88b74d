//! A libpmix that was loaded at run time.

mod arguments;
mod client;
mod functions;
mod group_data;
pub mod handover;
mod info_list;
mod job_upcalls;
mod open_gets;
pub(crate) mod replies;
mod server;
pub mod types;
mod upcalls;

pub use self::arguments::{Application, Peer, Published};
pub use self::client::{Client, IfAbsent, PendingFence, SpawnedApp};
pub use self::functions::{Failure, Version};
pub use self::info_list::InfoList;
pub use self::server::Server;
pub use self::types::Datum;
pub use self::upcalls::Upcall;
