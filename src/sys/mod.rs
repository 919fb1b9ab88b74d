//! Safe wrappers around the operating system and other people's libraries.

pub mod c_text;
pub mod child;
pub mod daemon;
pub mod debugger;
pub mod environment;
pub mod exit_note;
pub mod fork;
pub mod kill_timer;
pub mod loader;
pub mod name_lock;
pub mod pmix;
pub mod process;
pub mod process_id;
pub mod procfs;
pub mod queue;
pub mod reentry;
pub mod shared_memory;
pub mod signals;
pub mod socket;
pub mod standard_streams;
pub mod startup;
pub mod stderr;
pub mod task;
pub mod tcp_peers;
pub mod thread;
pub mod vendor;
