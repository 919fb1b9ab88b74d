//! MVAPICH's own launcher.

use super::{BLANK, Family, Launcher};

pub const MVAPICH: Launcher = Launcher {
    family: Family::Mvapich,
    commands: &["mpirun_rsh"],
    rank: "MV2_COMM_WORLD_RANK",
    size: Some("MV2_COMM_WORLD_SIZE"),
    local_rank: Some("MV2_COMM_WORLD_LOCAL_RANK"),
    local_size: Some("MV2_COMM_WORLD_LOCAL_SIZE"),
    ..BLANK
};
