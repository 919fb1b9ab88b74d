//! Links: the TCP connections between agents, and how one is made. `docs/site.md` says what they are for.

mod card;
mod dial;
pub mod first_host;
mod listener;
pub mod message;
pub mod noise;
mod stream;

pub use self::card::{Card, Secret};
pub use self::dial::{DialFailure, dial, visit};
pub use self::listener::Listener;
pub use self::stream::Stream;
