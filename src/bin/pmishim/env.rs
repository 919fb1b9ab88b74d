//! `pmishim env`, and the settings that it shares with `run` and the modulefile.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::embedded;
use crate::install;
use crate::output;

/// Print the shell settings that make Flux and Intel MPI use the installed library
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  eval \"$(pmishim env)\"
  pmishim env --prefix /opt/pmishim --shell fish | source")]
pub struct Options {
    /// Where the library is installed [default: beside this command if it is there, else ~/.local]
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    prefix: Option<PathBuf>,
    /// The syntax to print
    #[arg(long, value_enum, default_value = "sh")]
    shell: Shell,
    /// Print the variables' new values as one JSON object
    #[arg(long, conflicts_with = "shell")]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shell {
    #[value(alias = "bash", alias = "zsh")]
    Sh,
    #[value(alias = "tcsh")]
    Csh,
    Fish,
}

pub struct Setting {
    pub name: &'static str,
    pub path: PathBuf,
    /// Whether the variable is a list, at whose front the path goes.
    pub prepends: bool,
}

impl Setting {
    /// The variable's new value in this environment.
    pub fn applied(&self) -> OsString {
        let present = std::env::var_os(self.name).filter(|present| self.prepends && !present.is_empty());
        let others = present.iter().flat_map(std::env::split_paths).filter(|other| *other != self.path);
        std::env::join_paths([self.path.clone()].into_iter().chain(others))
            .unwrap_or_else(|_| self.path.clone().into())
    }
}

/// What points programs at the library in `folder`.
pub fn settings(folder: &Path) -> [Setting; 4] {
    let library = |name| Setting { name, path: folder.join("libpmishim.so"), prepends: false };
    [
        // Flux up to 0.46, Intel MPI, and Open MPI's flux component.
        library("PMI_LIBRARY"),
        library("I_MPI_PMI_LIBRARY"),
        library("FLUX_PMI_LIBRARY_PATH"),
        // Later releases of Flux load libpmi2.so or libpmi.so by name.
        Setting { name: "LD_LIBRARY_PATH", path: folder.to_owned(), prepends: true },
    ]
}

/// The same for an installation, which can also be built against.
pub fn installed_settings(prefix: &Path) -> impl Iterator<Item = Setting> {
    let pkg_config = Setting { name: "PKG_CONFIG_PATH", path: prefix.join("lib/pkgconfig"), prepends: true };
    settings(&prefix.join("lib")).into_iter().chain([pkg_config])
}

fn is_installed(prefix: &Path) -> bool {
    prefix.join("lib").join(embedded::SONAME).exists()
}

fn default_prefix() -> Result<PathBuf> {
    let beside_us = std::env::current_exe().ok().and_then(|file| Some(file.ancestors().nth(2)?.to_owned()));
    install::resolve_prefix(beside_us.filter(|prefix| is_installed(prefix)))
}

/// The installed library's full path, as a shell needs it.
pub fn installed_library() -> Option<String> {
    let prefix = default_prefix().ok().filter(|prefix| is_installed(prefix))?;
    Some(sh_quoted(&prefix.join("lib/libpmishim.so").to_string_lossy()))
}

pub fn env(options: &Options) -> Result<ExitCode> {
    let prefix =
        options.prefix.clone().map_or_else(default_prefix, |given| install::resolve_prefix(Some(given)))?;
    ensure!(
        is_installed(&prefix),
        "the library is not installed in {}; run `pmishim install` or give --prefix",
        prefix.display()
    );

    let mut values = Vec::new();
    for setting in installed_settings(&prefix) {
        values.push((
            setting.name,
            setting.applied().into_string().ok().with_context(|| format!("{} is not UTF-8", setting.name))?,
        ));
    }
    let text = match options.json {
        true => {
            serde_json::to_string_pretty(&values.into_iter().collect::<std::collections::BTreeMap<_, _>>())?
                + "\n"
        }
        false => values.iter().map(|(name, value)| options.shell.assignment(name, value)).collect(),
    };
    output::print(text).map(|()| ExitCode::SUCCESS)
}

impl Shell {
    fn assignment(self, name: &str, value: &str) -> String {
        match self {
            Self::Sh => format!("export {name}={}\n", sh_quoted(value)),
            Self::Csh => format!("setenv {name} {};\n", sh_quoted(value).replace('!', "\\!")),
            Self::Fish => format!("set -gx {name} '{}'\n", value.replace('\\', "\\\\").replace('\'', "\\'")),
        }
    }
}

/// `word` as a POSIX shell needs it.
pub fn sh_quoted(word: &str) -> String {
    let is_plain = !word.is_empty()
        && word.chars().all(|character| character.is_ascii_alphanumeric() || "/._-+:,@".contains(character));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', "'\\''")) }
}
