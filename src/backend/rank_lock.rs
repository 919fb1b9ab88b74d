//! Keeps a second process from joining as a rank that is taken.
//!
//! A program that a rank runs inherits the launcher's variables, and most launchers let it take its parent's
//! place (Libensemble/libensemble#29).

use crate::launcher;
use crate::sys::name_lock::{Holder, NameLock};

/// Held from init to finalize.
pub struct RankLock {
    _locks: Vec<NameLock>,
}

impl RankLock {
    /// The error says why this process cannot be the rank.
    pub fn take() -> Result<Self, String> {
        let mut locks = Vec::new();
        if let Some(Ok(wire)) = launcher::wire_socket(false) {
            locks.push(NameLock::take(&format!("socket {}", wire.socket.inode())).map_err(refusal)?);
        }
        if let Some(token) = launcher::rank_token() {
            match NameLock::take(&token) {
                Ok(lock) => locks.push(lock),
                // Two jobs of Hydra's can have the same variables. Then the socket has decided.
                Err(_) if !locks.is_empty() => {}
                Err(holder) => return Err(refusal(holder)),
            }
        }
        Ok(Self { _locks: locks })
    }
}

fn refusal(holder: Holder) -> String {
    let process =
        if holder.pid == 0 { "another process".to_owned() } else { format!("process {}", holder.pid) };
    format!(
        "{process} is already rank {} of this job, and this one has only inherited its variables. To run it \
         alone, set PMISHIM_BACKEND=singleton; to make it a job of its own, start it with a launcher",
        launcher::guess().rank
    )
}
