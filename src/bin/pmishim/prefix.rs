//! Where an installation is, or is to go.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::library;

pub const DEFAULT: &str = "~/.local";
/// In a release, this has a libpmix with the libraries that it needs, and their licences.
pub const LIBPMIX_FOLDER: &str = "lib/pmishim/pmix";

/// The absolute form of a prefix that a user gave.
pub fn resolve(given: &Path) -> Result<PathBuf> {
    // A shell leaves the tilde in --prefix=~/x as it is.
    let expanded = match given.strip_prefix("~") {
        Ok(rest) => std::env::home_dir().context("there is no home folder; give --prefix")?.join(rest),
        Err(_) => given.to_owned(),
    };
    // Collecting the components drops a trailing slash.
    let prefix: PathBuf = std::path::absolute(expanded)?.components().collect();
    if !fits_in_search_path(&prefix) {
        bail!(
            "the prefix {prefix:?} cannot stand in a search path: it must be UTF-8, with no colon or \
             control character"
        );
    }
    Ok(prefix)
}

fn fits_in_search_path(prefix: &Path) -> bool {
    match prefix.to_str() {
        Some(text) => !text.contains(':') && !text.contains(char::is_control),
        None => false,
    }
}

pub fn is_installed(prefix: &Path) -> bool {
    prefix.join("lib").join(library::SONAME).exists()
}

/// The installation that this command is part of, if it is part of one.
pub fn of_this_command() -> Option<PathBuf> {
    let command = std::env::current_exe().ok()?;
    let prefix = command.parent()?.parent()?;
    if is_installed(prefix) { Some(prefix.to_owned()) } else { None }
}

pub fn carried_libpmix_folder() -> Option<PathBuf> {
    Some(of_this_command()?.join(LIBPMIX_FOLDER)).filter(|folder| folder.is_dir())
}

/// Where to look for an installation if the user names none.
pub fn likeliest() -> Result<PathBuf> {
    match of_this_command() {
        Some(prefix) => resolve(&prefix),
        None => resolve(Path::new(DEFAULT)),
    }
}
