//! Ranks whose places the user gives, as in a Kubernetes indexed job, or under pdsh.

use super::{BLANK, Family, Launcher};

pub const RANK: &str = "PMISHIM_RANK";
pub const SIZE: &str = "PMISHIM_SIZE";
pub const FIRST_HOST: &str = "PMISHIM_FIRST_HOST";
pub const JOB: &str = "PMISHIM_JOB";

pub(super) const BY_HAND: Launcher = Launcher {
    family: Family::ByHand,
    rank: RANK,
    size: Some(SIZE),
    job_name: Some(JOB),
    launch_ids: &[FIRST_HOST],
    ..BLANK
};
