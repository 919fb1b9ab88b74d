//! The lengths of keys, values and ports, and the keys that are not stored.
//!
//! A limit counts the NUL, as most libraries have it. Slurm's do not, so a key or value may be one byte longer.

use crate::model::error::{Error, Result, Status};

pub const KEY_MAX: usize = 256;
/// The room that any space's name needs, unless the job's is longer still.
pub const NAME_MAX: usize = 256;
/// `PMI_Lookup_name` has no length, and MPICH's header gives this as `PMI_MAX_PORT_NAME`.
pub const PORT_MAX: usize = 1024;
/// For the keys and values that one process holds: over a million ranks' worth of four full values each.
pub const STORE_MAX: u64 = 4 << 30;

/// Hydra changes it between barriers.
pub const DEAD_PROCESSES_KEY: &[u8] = b"PMI_dead_processes";
/// MPICH asks for this after every PMI-2 fence, only to make a barrier of it.
pub const NONEXISTENT_KEY: &[u8] = b"-NONEXIST-KEY";

#[inline]
pub fn check_key(key: &[u8]) -> Result<()> {
    check_length("key", key, KEY_MAX, Status::InvalidKeyLength)
}

pub fn check_value(value: &[u8], value_max: usize) -> Result<()> {
    check_length("value", value, value_max, Status::InvalidValLength)
}

pub fn check_port(port: &[u8]) -> Result<()> {
    check_length("port", port, PORT_MAX - 1, Status::InvalidValLength)
}

#[inline]
fn check_length(what: &str, text: &[u8], longest: usize, status: Status) -> Result<()> {
    if text.len() <= longest {
        return Ok(());
    }
    Err(Error::quiet(status, format!("the {what} has {} bytes, and the limit is {longest}", text.len())))
}
