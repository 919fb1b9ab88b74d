//! The variables that point programs at the library. `run`, `env` and the modulefile all set them.

use std::ffi::OsString;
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
        for other in std::env::split_paths(&present) {
            if other != self.path {
                value.push(":");
                value.push(other);
            }
        }
        value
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
    all
}
