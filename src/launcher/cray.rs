//! Cray's PALS, and the older ALPS. Slurm's `cray_shasta` and Flux's coral2 plug-in imitate PALS.

use super::{BLANK, Environment, Family, Launcher};

pub(super) const PALS: Launcher = Launcher {
    family: Family::Cray,
    daemons: &["palsd"],
    rank: "PALS_RANKID",
    local_rank: Some("PALS_LOCAL_RANKID"),
    local_size: Some("PALS_LOCAL_SIZE"),
    job_name: Some("PALS_APID"),
    launch_ids: &["PALS_APID"],
    contacts: &[
        "PALS_APID",
        "PALS_APINFO",
        JOB_FOLDER,
        "PALS_FD",
        "PALS_PMI",
        "PMI_CONTROL_FD",
        "PMI_CONTROL_PORT",
        "PMI_SHARED_SECRET",
    ],
    ..BLANK
};

pub(super) const ALPS: Launcher = Launcher {
    family: Family::Cray,
    commands: &["aprun"],
    rank: "ALPS_APP_PE",
    contacts: &["ALPS_APP_ID"],
    ..BLANK
};

pub(super) const JOB_FOLDER: &str = "PALS_SPOOL_DIR";

pub fn is_pals(environment: &Environment) -> bool {
    environment.is_set("PALS_APID")
}

pub fn is_alps(environment: &Environment) -> bool {
    environment.is_set(ALPS.rank)
}
