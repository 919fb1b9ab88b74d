//! The files of an installation.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{manual, modules};
use crate::file::Content;
use crate::shell::backslashed;
use crate::{library, prefix};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PMI_HEADER: &[u8] = include_bytes!("../../../../include/pmi.h");
const PMI2_HEADER: &[u8] = include_bytes!("../../../../include/pmi2.h");
const LTRACE_PROTOTYPES: &[u8] = include_bytes!("../../../../ltrace/pmi.conf");
const LTRACE_SCRIPT: &[u8] = include_bytes!("../../../../ltrace/pmi-ltrace");
const SLURMS_PLUGIN: &[u8] = include_bytes!(env!("BUILT_PLUGIN_slurm"));
const FLUXS_PLUGIN: &[u8] = include_bytes!(env!("BUILT_PLUGIN_flux"));

const DATA: u32 = 0o644;
const EXECUTABLE: u32 = 0o755;

pub struct Entry {
    /// Relative to the prefix.
    pub path: PathBuf,
    pub content: Content,
}

pub fn entries(prefix: &Path) -> Result<Vec<Entry>> {
    let command = std::env::current_exe().context("cannot find this command's own file")?;
    let mut entries = Vec::new();
    for (name, content) in library::files() {
        entries.push(Entry { path: Path::new("lib").join(name), content });
    }
    entries.extend([
        copy("bin/pmishim", command, EXECUTABLE),
        file("include/pmi.h", PMI_HEADER, DATA),
        file("include/pmi2.h", PMI2_HEADER, DATA),
        // Where MPI libraries' configure scripts look.
        file("include/slurm/pmi.h", PMI_HEADER, DATA),
        file("include/slurm/pmi2.h", PMI2_HEADER, DATA),
        file("lib/pkgconfig/pmishim.pc", pkg_config(prefix).into_bytes(), DATA),
        file("lib/pmishim/spank_pmishim.so", SLURMS_PLUGIN, EXECUTABLE),
        file("lib/pmishim/flux_pmishim.so", FLUXS_PLUGIN, EXECUTABLE),
        file("share/pmishim/ltrace/pmi.conf", LTRACE_PROTOTYPES, DATA),
        file("share/pmishim/ltrace/pmi-ltrace", LTRACE_SCRIPT, EXECUTABLE),
        link("bin/pmi-ltrace", "../share/pmishim/ltrace/pmi-ltrace"),
    ]);
    // A release carries that beside the command.
    for carried in
        prefix::carried_libpmix_folder().and_then(|folder| folder.read_dir().ok()).into_iter().flatten()
    {
        let carried = carried?;
        let path = Path::new(prefix::LIBPMIX_FOLDER).join(carried.file_name());
        entries.push(Entry { path, content: Content::CopyOf { source: carried.path(), mode: DATA } });
    }
    for (path, text) in modules::files(prefix) {
        entries.push(file(path, text.into_bytes(), DATA));
    }
    for page in manual::pages()? {
        entries.push(file(Path::new("share/man/man1").join(page.file_name), page.text, DATA));
    }
    Ok(entries)
}

fn file(path: impl Into<PathBuf>, bytes: impl Into<Cow<'static, [u8]>>, mode: u32) -> Entry {
    Entry { path: path.into(), content: Content::Bytes { bytes: bytes.into(), mode } }
}

fn copy(path: &str, source: PathBuf, mode: u32) -> Entry {
    Entry { path: path.into(), content: Content::CopyOf { source, mode } }
}

fn link(path: &str, target: &str) -> Entry {
    Entry { path: path.into(), content: Content::Link(target.into()) }
}

fn pkg_config(prefix: &Path) -> String {
    const SPECIAL_TO_PKG_CONFIG: &str = " \\\"'#{";
    let prefix = backslashed(&prefix.to_string_lossy(), SPECIAL_TO_PKG_CONFIG);
    format!(
        "prefix={prefix}\n\
         libdir=${{prefix}}/lib\n\
         includedir=${{prefix}}/include\n\
         \n\
         Name: pmishim\n\
         Description: PMI-1 and PMI-2 under any launcher\n\
         Version: {VERSION}\n\
         Cflags: -I${{includedir}}\n\
         Libs: -L${{libdir}} -Wl,-rpath,${{libdir}} -lpmishim\n"
    )
}
