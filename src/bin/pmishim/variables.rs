//! The variables that point programs at the library. `run`, `env` and the modulefile all set them.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::library;

pub struct Setting {
    pub name: &'static str,
    pub path: PathBuf,
    /// Whether the variable is a list, at whose front the path goes.
    pub prepends: bool,
}

impl Setting {
    fn replace(name: &'static str, path: PathBuf) -> Self {
        Self { name, path, prepends: false }
    }

    pub fn prepend(name: &'static str, path: PathBuf) -> Self {
        Self { name, path, prepends: true }
    }

    /// The variable's new value in this environment.
    pub fn applied(&self) -> OsString {
        let mut value = self.path.clone().into_os_string();
        let present = std::env::var_os(self.name).unwrap_or_default();
        if !self.prepends || present.is_empty() {
            return value;
        }
        if self.name == "PATH" && self.has_the_first_command(&present) {
            return present;
        }
        for other in std::env::split_paths(&present) {
            if other != self.path {
                value.push(":");
                value.push(other);
            }
        }
        value
    }

    /// Then `PATH` is left as it is: moving a folder such as /usr/bin forward would hide the user's own tools.
    fn has_the_first_command(&self, search_path: &OsStr) -> bool {
        let first = std::env::split_paths(search_path).find(|folder| folder.join("pmishim").is_file());
        first.as_ref() == Some(&self.path)
    }
}

/// What points programs at the library in `folder`.
pub fn settings(folder: &Path) -> Vec<Setting> {
    let file = folder.join(library::LINK_NAME);
    vec![
        // Flux up to 0.46, Intel MPI, and Open MPI's flux component.
        Setting::replace("PMI_LIBRARY", file.clone()),
        Setting::replace("I_MPI_PMI_LIBRARY", file.clone()),
        Setting::replace("FLUX_PMI_LIBRARY_PATH", file),
        // Later releases of Flux load libpmi2.so or libpmi.so by name.
        Setting::prepend("LD_LIBRARY_PATH", folder.to_owned()),
    ]
}

/// The same for an installation, which can also be built against.
pub fn installed_settings(prefix: &Path) -> Vec<Setting> {
    let mut all = settings(&prefix.join("lib"));
    all.push(Setting::prepend("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig")));
    all.extend(command_settings(prefix));
    all
}

/// What gives only the command, and so leaves the system's libpmi in place.
pub fn command_settings(prefix: &Path) -> Vec<Setting> {
    vec![Setting::prepend("PATH", prefix.join("bin"))]
}
