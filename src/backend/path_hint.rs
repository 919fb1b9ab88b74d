//! The spawn hint `path`, which MPI defines as the folders in which to look for the program.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use crate::model::job::Program;

/// Takes the hint out of `program`, and puts the folder into its command. This is for launchers that have no
/// such hint, and for a command that is about to get another in front of it.
pub fn apply(program: &mut Program) {
    let Some(index) = program.info.iter().position(|(key, _)| key == b"path") else { return };
    let (_, folders) = program.info.remove(index);
    if program.command.is_empty() {
        return;
    }
    let mut working_folder = Path::new("");
    for (key, value) in &program.info {
        if key == b"wdir" {
            working_folder = Path::new(OsStr::from_bytes(value));
        }
    }
    let mut candidates = Vec::new();
    for folder in std::env::split_paths(OsStr::from_bytes(&folders)) {
        // With the dot, an empty folder is the working one, as in PATH.
        candidates.push(Path::new(".").join(folder).join(OsStr::from_bytes(&program.command)));
    }
    // The program may exist only on the nodes where it will run.
    let found = candidates.iter().find(|file| working_folder.join(file).is_file()).or(candidates.first());
    if let Some(file) = found {
        program.command = file.clone().into_os_string().into_vec();
    }
}
