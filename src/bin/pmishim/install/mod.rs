//! `pmishim install`.

mod foreign;
mod manifest;
mod manual;
mod modules;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::file::Content;
use crate::{output, prefix, shell};

/// Install the library, its headers and this command
///
/// Also installs the names libpmi and libpmi2, a pkg-config file, plug-ins for Slurm and Flux, the ltrace files,
/// manual pages and modulefiles.
/// With DESTDIR set, the files go under that folder and still name the prefix.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pmishim install
  DESTDIR=/tmp/stage pmishim install --prefix /opt/pmishim")]
pub struct Options {
    /// Where to install [default: ~/.local]
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    prefix: Option<PathBuf>,
    /// Replace another vendor's libpmi, libpmi2 and headers
    #[arg(long)]
    force: bool,
    /// Print the prefix and the installed files as JSON
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Installed {
    prefix: PathBuf,
    files: Vec<PathBuf>,
}

pub fn install(options: &Options) -> Result<ExitCode> {
    let prefix = prefix::resolve(options.prefix.as_deref().unwrap_or(Path::new(prefix::DEFAULT)))?;
    let root = destination(&prefix)?;
    let entries = manifest::entries(&prefix)?;
    if !options.force {
        foreign::refuse_to_replace(&root, &entries)?;
    }

    let mut files = Vec::new();
    for entry in &entries {
        let path = root.join(&entry.path);
        write(&path, &entry.content).with_context(|| format!("cannot install {}", path.display()))?;
        files.push(path);
    }
    modules::remove_other_versions(&root).context("cannot remove an older version's modulefile")?;

    if options.json {
        output::print_json(&Installed { prefix, files })?;
    } else {
        let command = shell::quoted(&prefix.join("bin/pmishim").to_string_lossy());
        output::print_lines(&[
            format!("installed {} files in {}", files.len(), root.display()),
            format!("to use the library: eval \"$({command} env)\""),
        ])?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Where the files of `prefix` are written.
fn destination(prefix: &Path) -> Result<PathBuf> {
    let staging = std::env::var_os("DESTDIR").unwrap_or_default();
    if staging.is_empty() {
        return Ok(prefix.to_owned());
    }
    Ok(Path::new(&staging).join(prefix.strip_prefix("/")?))
}

/// Replaces `path` in one step, since a running job may have the old file mapped.
fn write(path: &Path, content: &Content) -> io::Result<()> {
    let folder = path.parent().expect("every entry is in a folder");
    fs::create_dir_all(folder)?;
    content.write_draft(folder)?.persist(path)?;
    Ok(())
}
