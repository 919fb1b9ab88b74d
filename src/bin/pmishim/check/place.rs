//! Where a rank really runs. Its host name does not tell: a container may have a name of its own, and
//! containers on different machines may all have the same.

use std::fs;
use std::os::unix::fs::MetadataExt;

use pmishim::model::text::printable;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Place {
    pub host: String,
    /// Names the running kernel.
    pub boot_id: Option<String>,
    /// The inode of the network namespace.
    network: Option<u64>,
    /// The device of /dev/shm.
    shared_memory: Option<u64>,
}

impl Place {
    pub fn here() -> Self {
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id");
        Self {
            host: printable(&rustix::system::uname().nodename().to_string_lossy()),
            boot_id: boot_id.ok().map(|id| id.trim().to_owned()),
            network: fs::metadata("/proc/self/ns/net").ok().map(|namespace| namespace.ino()),
            shared_memory: fs::metadata("/dev/shm").ok().map(|folder| folder.dev()),
        }
    }

    pub fn is_same_node(&self, other: &Self) -> bool {
        let (Some(our_kernel), Some(their_kernel)) = (&self.boot_id, &other.boot_id) else {
            return self.host == other.host;
        };
        if our_kernel != their_kernel {
            return false;
        }
        // One kernel can carry a whole virtual cluster, whose nodes share none of these.
        self.host == other.host
            || (self.network.is_some() && self.network == other.network)
            || (self.shared_memory.is_some() && self.shared_memory == other.shared_memory)
    }
}
