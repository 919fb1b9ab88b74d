//! The environment that the program gets.

use std::process::Command;

use pmishim::observe::identity::Identity;
use pmishim::settings;

use crate::{embedded, variables};

/// Hides the launcher's variables, and points the program at our library.
pub fn prepare(program: &mut Command, identity: &Identity) {
    for (name, _) in std::env::vars_os() {
        if is_hidden(&name.to_string_lossy()) {
            program.env_remove(name);
        }
    }
    match embedded::unpacked() {
        Ok(folder) => {
            for setting in variables::settings(&folder) {
                program.env(setting.name, setting.applied());
            }
        }
        Err(error) => identity.say(&format!("the program gets PMI_FD but no PMI library: {error}")),
    }
}

/// The launcher's variables, and our settings that would act a second time in the program.
fn is_hidden(name: &str) -> bool {
    if let Some(setting) = name.strip_prefix(settings::PREFIX) {
        return !matches!(setting, "STALL" | "TIMEOUT" | "VALUE_MAX" | "LOG" | "PMI2_INFO");
    }
    if name == "PMI_DEBUG" || name.starts_with("PMIX_MCA_") {
        return false;
    }
    ["PMI_", "PMIX_", "PALS_", "ALPS_APP_"].iter().any(|prefix| name.starts_with(prefix))
}
