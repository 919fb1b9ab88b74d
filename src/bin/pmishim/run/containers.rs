//! Gets the program's variables into a container, and finds out what a client in one can see.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use pmishim::launcher;
use pmishim::sys::procfs;

const RUNTIMES: [&str; 2] = ["ch-run", "bwrap"];
/// These names are also everyday arguments, so they count only before one of [`SUBCOMMANDS`].
const RUNTIMES_WITH_SUBCOMMANDS: [&str; 5] = ["apptainer", "singularity", "podman", "docker", "enroot"];
const SUBCOMMANDS: [&str; 4] = ["exec", "run", "shell", "start"];
/// These clear the environment, and take `--env NAME` after this subcommand.
const TAKE_NAMES: [(&str, &str); 3] = [("podman", "run"), ("docker", "run"), ("enroot", "start")];
/// Apptainer gives a container each variable that is set with one of these before its name, whatever its options.
const APPTAINERS_PREFIXES: [&str; 2] = ["APPTAINERENV_", "SINGULARITYENV_"];

/// Each rank's container has its own user and process namespaces, so ranks cannot reach into each other's memory,
/// nor open each other's files through /proc (openucx/ucx#4511).
const SETTINGS: [(&str, &str); 4] = [
    ("MPIR_CVAR_CH4_CMA_ENABLE", "0"),
    ("UCX_TLS", "^posix,cma"),
    ("OMPI_MCA_btl_vader_single_copy_mechanism", "none"),
    ("OMPI_MCA_smsc", "^cma"),
];

fn is_named(word: &OsStr, name: &str) -> bool {
    Path::new(word).file_name().is_some_and(|file| file == name)
}

pub fn names_a_runtime(words: &[OsString]) -> bool {
    let is_one_of = |word: &OsString, names: &[&str]| names.iter().any(|name| is_named(word, name));
    let mut from_runtime = words.iter().skip_while(|word| !is_one_of(word, &RUNTIMES_WITH_SUBCOMMANDS));
    words.iter().any(|word| is_one_of(word, &RUNTIMES))
        || from_runtime.any(|word| is_one_of(word, &SUBCOMMANDS))
}

/// Whether this process is, and the launcher's daemon is outside.
fn is_in_container_of_its_own() -> bool {
    let own = procfs::read(std::process::id(), "uid_map").unwrap_or_default();
    let is_hosts = own.ends_with(b" 4294967295\n");
    !is_hosts
        && launcher::innermost_daemon().is_some_and(|daemon| procfs::read(daemon.pid, "uid_map") != Some(own))
}

/// Gives `program`, whose variables are set, its arguments. A script may call Apptainer, so that is always provided for.
pub fn finish_command(program: &mut Command, words: &[OsString]) {
    let mut variables: Vec<(OsString, OsString)> = Vec::new();
    for (name, value) in program.get_envs() {
        // The paths of our library mean nothing there.
        let is_path = name.as_encoded_bytes().windows(7).any(|part| part == b"LIBRARY");
        variables.extend(value.filter(|_| !is_path).map(|value| (name.to_owned(), value.to_owned())));
    }
    // What leads to a launcher's own PMIx server, where the program keeps that.
    let is_decided = |name: &OsStr| program.get_envs().any(|(decided, _)| decided == name);
    for (name, value) in std::env::vars_os() {
        if launcher::is_pmix_contact(&name.to_string_lossy()) && !is_decided(&name) {
            // The other stores are files, which a container may hide.
            let value = if name == "PMIX_GDS_MODULE" { "hash".into() } else { value };
            variables.push((name, value));
        }
    }
    for (name, value) in SETTINGS {
        variables.push((name.into(), std::env::var_os(name).unwrap_or(value.into())));
    }

    for (name, value) in &variables {
        for prefix in APPTAINERS_PREFIXES {
            let mut prefixed = OsString::from(prefix);
            prefixed.push(name);
            let is_users = SETTINGS.iter().any(|(setting, _)| name == setting)
                && APPTAINERS_PREFIXES
                    .iter()
                    .any(|prefix| launcher::is_set(&format!("{prefix}{}", name.display())));
            if !is_users {
                program.env(prefixed, value);
            }
        }
    }
    if names_a_runtime(words) || is_in_container_of_its_own() {
        program.envs(variables.iter().cloned());
    }
    for (index, word) in words.iter().enumerate().skip(1) {
        program.arg(word);
        if TAKE_NAMES
            .iter()
            .any(|&(runtime, subcommand)| word == subcommand && is_named(&words[index - 1], runtime))
        {
            for (name, _) in &variables {
                program.arg("--env").arg(name);
            }
        }
    }
}

/// What to tell the user, if `client` is in a container that the command did not show, and so lacks the settings.
pub fn advice_for_unforeseen(client: u32) -> Option<String> {
    if procfs::namespace(client, "user")? == procfs::namespace(std::process::id(), "user")? {
        return None;
    }
    let environment = procfs::environment(client)?;
    if SETTINGS.iter().any(|(name, _)| environment.contains_key(OsStr::new(name))) {
        return None;
    }
    let settings = SETTINGS.map(|(name, value)| format!("{name}={value}")).join(" ");
    Some(format!(
        "each rank's container has a user namespace of its own, so its MPI may fail to read a neighbour's memory. \
         Type the container's command right after `pmishim run`, or set {settings}"
    ))
}

/// Where we find what is `path` to process `pid`.
pub fn seen_by(pid: u32, path: &Path) -> PathBuf {
    Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").unwrap_or(path))
}

/// Whether process `pid` is known to have another folder at `path` than we have, or none.
pub fn is_hidden_from(pid: u32, path: &Path) -> bool {
    let Ok(ours) = path.metadata() else { return false };
    match seen_by(pid, path).metadata() {
        Ok(theirs) => (theirs.dev(), theirs.ino()) != (ours.dev(), ours.ino()),
        Err(error) => error.kind() == std::io::ErrorKind::NotFound && seen_by(pid, Path::new("/")).exists(),
    }
}
