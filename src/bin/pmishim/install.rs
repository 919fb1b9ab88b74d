//! `pmishim install`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::embedded::{self, Content};
use crate::env;
use crate::output;

/// Install the library, its headers and this command
///
/// Also installs the names libpmi and libpmi2, a pkg-config file, the ltrace files and a modulefile.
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

pub fn resolve_prefix(given: Option<PathBuf>) -> Result<PathBuf> {
    // A shell leaves the tilde in --prefix=~/x as it is.
    let prefix = given.unwrap_or_else(|| "~/.local".into());
    let prefix = match prefix.strip_prefix("~") {
        Ok(rest) => std::env::home_dir().context("there is no home folder; give --prefix")?.join(rest),
        Err(_) => prefix,
    };
    let prefix: PathBuf = std::path::absolute(prefix)?.components().collect();
    let is_usable = prefix
        .to_str()
        .is_some_and(|text| !text.contains(|character: char| character == ':' || character.is_control()));
    ensure!(
        is_usable,
        "the prefix {prefix:?} cannot stand in a search path: it must be UTF-8, with no colon or control \
         character"
    );
    Ok(prefix)
}

pub fn install(options: &Options) -> Result<ExitCode> {
    let prefix = resolve_prefix(options.prefix.clone())?;
    let root = match std::env::var_os("DESTDIR").filter(|destination| !destination.is_empty()) {
        Some(destination) => Path::new(&destination).join(prefix.strip_prefix("/")?),
        None => prefix.clone(),
    };
    let files: Vec<(PathBuf, Content)> =
        files(&prefix)?.into_iter().map(|(path, content)| (root.join(path), content)).collect();

    let foreign: Vec<String> = files
        .iter()
        .filter(|(path, _)| is_foreign(path))
        .map(|(path, _)| format!("\n  {}", path.display()))
        .collect();
    ensure!(
        foreign.is_empty() || options.force,
        "nothing was installed, because these files are another vendor's:{}\nChoose another --prefix, or \
         replace them with --force",
        foreign.concat()
    );
    for (path, content) in &files {
        let folder = path.parent().unwrap_or(&root);
        fs::create_dir_all(folder)
            .and_then(|()| content.write(path))
            .with_context(|| format!("cannot install {}", path.display()))?;
    }
    let installed = Installed { prefix, files: files.into_iter().map(|(path, _)| path).collect() };
    output::print_as(options.json, &installed, |installed| {
        let command = env::sh_quoted(&installed.prefix.join("bin/pmishim").to_string_lossy());
        vec![
            format!("installed {} files in {}", installed.files.len(), root.display()),
            format!("to use the library: eval \"$({command} env)\""),
        ]
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Every file of ours holds the project's name, and every link of ours points to one that has it.
fn is_foreign(path: &Path) -> bool {
    let names_us = |bytes: &[u8]| bytes.windows(7).any(|window| window == b"pmishim");
    let is_ours_by_name = |path: &Path| names_us(path.file_name().unwrap_or_default().as_encoded_bytes());
    let in_our_folder = path.ancestors().skip(1).take(2).any(|folder| folder.ends_with("share/pmishim"));
    match fs::read_link(path) {
        _ if is_ours_by_name(path) || in_our_folder => false,
        Ok(target) => !is_ours_by_name(&target) && !target.starts_with("../share/pmishim"),
        Err(_) => path.exists() && !fs::read(path).is_ok_and(|bytes| names_us(&bytes)),
    }
}

fn files(prefix: &Path) -> Result<Vec<(PathBuf, Content)>> {
    let file = |path: &str, bytes: &[u8], mode| (path.into(), Content::File { bytes: bytes.to_vec(), mode });
    let (pmi, pmi2) = (include_bytes!("../../../include/pmi.h"), include_bytes!("../../../include/pmi2.h"));
    let command =
        std::env::current_exe().and_then(fs::read).context("cannot read this command's own file")?;
    let others = [
        file("bin/pmishim", &command, 0o755),
        file("include/pmi.h", pmi, 0o644),
        file("include/pmi2.h", pmi2, 0o644),
        // Where MPI libraries' configure scripts look.
        file("include/slurm/pmi.h", pmi, 0o644),
        file("include/slurm/pmi2.h", pmi2, 0o644),
        file("lib/pkgconfig/pmishim.pc", pkg_config(prefix).as_bytes(), 0o644),
        file("share/modulefiles/pmishim", modulefile(prefix).as_bytes(), 0o644),
        file("share/pmishim/ltrace/pmi.conf", include_bytes!("../../../ltrace/pmi.conf"), 0o644),
        file("share/pmishim/ltrace/pmi-ltrace", include_bytes!("../../../ltrace/pmi-ltrace"), 0o755),
        ("bin/pmi-ltrace".into(), Content::Link("../share/pmishim/ltrace/pmi-ltrace".into())),
    ];
    Ok(embedded::library_files()
        .map(|(name, content)| (Path::new("lib").join(name), content))
        .chain(others)
        .collect())
}

/// Puts a backslash before each of `special`, which pkg-config and Tcl both take for quoting.
fn escaped(path: &Path, special: &str) -> String {
    path.to_string_lossy()
        .chars()
        .flat_map(|character| special.contains(character).then_some('\\').into_iter().chain([character]))
        .collect()
}

fn pkg_config(prefix: &Path) -> String {
    format!(
        "prefix={}\nlibdir=${{prefix}}/lib\nincludedir=${{prefix}}/include\n\n\
         Name: pmishim\nDescription: PMI-1 and PMI-2 under any launcher\nVersion: {}\n\
         Cflags: -I${{includedir}}\nLibs: -L${{libdir}} -Wl,-rpath,${{libdir}} -lpmishim\n",
        escaped(prefix, " \\\"'#{"),
        env!("CARGO_PKG_VERSION")
    )
}

fn modulefile(prefix: &Path) -> String {
    let path = env::Setting { name: "PATH", path: prefix.join("bin"), prepends: true };
    let lines = env::installed_settings(prefix).chain([path]).map(|setting| {
        let command = if setting.prepends { "prepend-path" } else { "setenv" };
        format!("{command} {} \"{}\"\n", setting.name, escaped(&setting.path, "\\\"$[]"))
    });
    format!(
        "#%Module1.0\nmodule-whatis \"pmishim {}: PMI-1 and PMI-2 under any launcher\"\n{}",
        env!("CARGO_PKG_VERSION"),
        lines.collect::<String>()
    )
}
