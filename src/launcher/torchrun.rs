//! PyTorch's torchrun. It has no PMI.

use super::{BLANK, Environment, Family, Launcher};

/// Many scripts set these variables for other purposes, so they count only beside [`RUN_ID`].
pub(super) const TORCHRUN: Launcher = Launcher {
    family: Family::Torchrun,
    daemons: &["pt_elastic", "torchrun"],
    rank: "RANK",
    size: Some("WORLD_SIZE"),
    local_rank: Some("LOCAL_RANK"),
    local_size: Some("LOCAL_WORLD_SIZE"),
    job_name: Some(RUN_ID),
    launch_ids: &JOB_KEYS,
    ..BLANK
};

/// It is `none` unless the user gives one.
pub const RUN_ID: &str = "TORCHELASTIC_RUN_ID";
pub const FIRST_HOST: &str = "MASTER_ADDR";
const JOB_KEYS: [&str; 2] = ["MASTER_PORT", "TORCHELASTIC_RESTART_COUNT"];

/// The same on all nodes. Nodes count their restarts by themselves, so that number is left out.
pub fn job_name(environment: &Environment) -> String {
    let [id, port] = [RUN_ID, JOB_KEYS[0]].map(|name| environment.variable(name).unwrap_or_default());
    format!("torchrun.{id}.{port}")
}
