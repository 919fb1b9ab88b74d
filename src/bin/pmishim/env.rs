//! `pmishim env`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::shell::Shell;
use crate::{output, prefix, variables};

/// Print the shell settings that put the command on PATH, and make Flux and Intel MPI use the library
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  eval \"$(pmishim env)\"
  eval \"$(/opt/pmishim/bin/pmishim env --command-only)\"
  pmishim env --prefix /opt/pmishim --shell fish | source")]
pub struct Options {
    /// Where the library is installed [default: beside this command if it is there, else ~/.local]
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    prefix: Option<PathBuf>,
    /// Set only PATH, so that the system's libpmi is not shadowed
    #[arg(long)]
    command_only: bool,
    /// The syntax to print
    #[arg(long, value_enum, default_value = "sh")]
    shell: Shell,
    /// Print the variables' new values as one JSON object
    #[arg(long, conflicts_with = "shell")]
    json: bool,
}

pub fn env(options: &Options) -> Result<ExitCode> {
    let prefix = match &options.prefix {
        Some(given) => prefix::resolve(given)?,
        None => prefix::likeliest()?,
    };
    if !prefix::is_installed(&prefix) {
        bail!("the library is not installed in {}; run `pmishim install` or give --prefix", prefix.display());
    }

    let settings = if options.command_only {
        variables::command_settings(&prefix)
    } else {
        variables::installed_settings(&prefix)
    };
    let mut values = Vec::new();
    for setting in settings {
        let Ok(value) = setting.applied().into_string() else {
            bail!("{} is not UTF-8", setting.name);
        };
        values.push((setting.name, value));
    }

    if options.json {
        output::print_json(&BTreeMap::from_iter(values))?;
    } else {
        let mut script = String::new();
        for (name, value) in &values {
            script.push_str(&options.shell.assignment(name, value));
        }
        output::print(script)?;
    }
    Ok(ExitCode::SUCCESS)
}
