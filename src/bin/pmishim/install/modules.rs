//! Modulefiles, for Environment Modules and Lmod.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::shell::backslashed;
use crate::variables::{self, Setting};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// `pmishim` has been a file here since the first release, so this folder cannot hold `pmishim/VERSION`.
const WITHOUT_VERSIONS: &str = "share/modulefiles";
const WITH_VERSIONS: &str = "share/pmishim/modulefiles";

const WHOLE: &str = "pmishim";
const COMMAND_ONLY: &str = "pmishim-command";

const WHOLE_HELP: &str = "This module also puts pmishim's libpmi and libpmi2 ahead of the system's, and points \
    Flux and Intel MPI at them. The module pmishim-command does not.";
const COMMAND_ONLY_HELP: &str = "This module adds only the command, and leaves the system's libpmi in place.";

/// Each file's path under the prefix, and its text.
pub fn files(prefix: &Path) -> Vec<(PathBuf, String)> {
    let whole = modulefile(prefix, WHOLE_HELP, &variables::installed_settings(prefix));
    let command_only = modulefile(prefix, COMMAND_ONLY_HELP, &variables::command_settings(prefix));
    let mut files = Vec::new();
    for (name, text) in [(WHOLE, whole), (COMMAND_ONLY, command_only)] {
        files.push((Path::new(WITHOUT_VERSIONS).join(name), text.clone()));
        files.push((Path::new(WITH_VERSIONS).join(name).join(VERSION), text));
    }
    files
}

/// The modulefile of a version that has been replaced would load this one under the wrong name.
pub fn remove_other_versions(root: &Path) -> io::Result<()> {
    for name in [WHOLE, COMMAND_ONLY] {
        for entry in root.join(WITH_VERSIONS).join(name).read_dir()? {
            let path = entry?.path();
            let version = path.file_name().unwrap_or_default().to_string_lossy();
            let is_as_installed = path.is_file()
                && fs::read_to_string(&path).is_ok_and(|text| text.starts_with(&opening(&version)));
            if version != VERSION && is_as_installed && !path.is_symlink() {
                fs::remove_file(&path)?;
            }
        }
    }
    Ok(())
}

fn opening(version: &str) -> String {
    format!("#%Module1.0\n# Written by `pmishim install` of version {version}.\n")
}

fn modulefile(prefix: &Path, help: &str, settings: &[Setting]) -> String {
    let mut text = opening(VERSION);
    text.push_str(&format!(
        "module-whatis \"pmishim {VERSION}: start any MPI or PMI program under any launcher\"\n\
         proc ModulesHelp {{}} {{\n    \
             puts stderr \"pmishim {VERSION} starts any MPI or PMI program under any launcher:\"\n    \
             puts stderr \"    srun pmishim run -- ./app\"\n    \
             puts stderr \"{help}\"\n    \
             puts stderr \"See `man pmishim`.\"\n\
         }}\n"
    ));
    for setting in settings {
        let command = if setting.prepends { "prepend-path" } else { "setenv" };
        text.push_str(&format!("{command} {} {}\n", setting.name, tcl_string(&setting.path)));
    }
    text.push_str(&format!(
        "# Without MANPATH, man goes by PATH. Setting it then would hide the system's pages.\n\
         if {{[info exists env(MANPATH)]}} {{\n    \
             prepend-path MANPATH {}\n\
         }}\n",
        tcl_string(&prefix.join("share/man"))
    ));
    text
}

fn tcl_string(path: &Path) -> String {
    const SPECIAL_TO_TCL: &str = "\\\"$[]{}";
    format!("\"{}\"", backslashed(&path.to_string_lossy(), SPECIAL_TO_TCL))
}
