//! Flux.

use super::{BLANK, Environment, Family, Launcher};

pub(super) const FLUX: Launcher = Launcher {
    family: Family::Flux,
    commands: &["flux run", "flux submit", "flux bulksubmit", "flux mini run", "flux mini submit"],
    daemons: &["flux-shell"],
    rank: "FLUX_TASK_RANK",
    size: Some("FLUX_JOB_SIZE"),
    local_rank: Some("FLUX_TASK_LOCAL_ID"),
    job_name: Some("FLUX_JOB_ID"),
    launch_ids: &[JOB_FOLDER],
    ..BLANK
};

/// All that runs in an instance has it, a batch script too.
pub(super) const INSTANCE: &str = "FLUX_URI";
pub(super) const JOB_FOLDER: &str = "FLUX_JOB_TMPDIR";

/// Whether the job `name` is Flux's.
pub fn named_job(environment: &Environment, name: &[u8]) -> bool {
    environment.variable("FLUX_JOB_ID").is_some_and(|id| id.as_bytes() == name)
}
