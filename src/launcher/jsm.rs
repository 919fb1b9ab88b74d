//! IBM's Job Step Manager: jsrun, and Livermore's lrun around it.

use super::{BLANK, Environment, Family, Launcher};

pub const JSM: Launcher = Launcher {
    family: Family::Jsm,
    commands: &["jsrun", "lrun"],
    daemons: &["jsmd"],
    rank: "JSM_NAMESPACE_RANK",
    size: Some("JSM_NAMESPACE_SIZE"),
    local_rank: Some("JSM_NAMESPACE_LOCAL_RANK"),
    local_size: Some("JSM_NAMESPACE_LOCAL_SIZE"),
    ..BLANK
};

pub fn is_jsrun(environment: &Environment) -> bool {
    environment.is_set("JSM_JSRUN_PORT")
}
