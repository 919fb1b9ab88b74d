//! What any launcher's PMIx server tells its clients.

use super::{BLANK, Environment, Launcher};

pub(super) const PMIX: Launcher = Launcher {
    rank: "PMIX_RANK",
    job_name: Some("PMIX_NAMESPACE"),
    launch_ids: &["PMIX_SERVER_URI21", "PMIX_SERVER_URI2"],
    ..BLANK
};

/// Each release of libpmix reads the newest of these that it knows, and takes the server for that version.
pub const ADDRESS_VARIABLES: [&str; 5] =
    ["PMIX_SERVER_URI41", "PMIX_SERVER_URI4", "PMIX_SERVER_URI3", "PMIX_SERVER_URI21", "PMIX_SERVER_URI2"];
pub(super) const JOB_FOLDER: &str = "PMIX_SERVER_TMPDIR";

/// Whether the variable is one by which a PMIx server tells its clients about itself, and not a setting.
pub fn is_contact(name: &str) -> bool {
    let is_setting = name.starts_with("PMIX_MCA_")
        || matches!(name, "PMIX_DEBUG" | "PMIX_DESTDIR" | "PMIX_INSTALL_PREFIX" | "PMIX_PREFIX");
    name.starts_with("PMIX_") && !is_setting
}

/// As in `NAME;tcp4://127.0.0.1:4000`.
pub fn server_address(environment: &Environment) -> Option<String> {
    environment.first_variable(&ADDRESS_VARIABLES)
}

/// Whether the server's version begins with `prefix`.
pub fn has_version(environment: &Environment, prefix: &str) -> bool {
    environment.variable("PMIX_VERSION").is_some_and(|version| version.starts_with(prefix))
}

pub fn is_version_4_or_later(environment: &Environment) -> bool {
    environment.is_set("PMIX_SERVER_URI4")
}

/// An older server leaves the timer running when it answers a get, and crashes when that fires
/// (openpmix commit 43f6710).
pub fn can_time_gets(environment: &Environment) -> bool {
    is_version_4_or_later(environment) || has_version(environment, "3.2.")
}

/// Where the server keeps its shared-memory store.
pub fn store_folder(environment: &Environment) -> Option<String> {
    environment.first_variable(&["PMIX_DSTORE_21_BASE_PATH", "PMIX_DSTORE_ESH_BASE_PATH", JOB_FOLDER])
}
