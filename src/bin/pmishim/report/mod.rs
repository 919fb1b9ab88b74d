//! `pmishim report`.

mod html;
mod job;
mod perfetto;
mod rank;
mod read;
mod verdict;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use self::job::Job;
use self::rank::Rank;
use self::verdict::Verdict;
use crate::output;

/// Explain a job from its trace files
///
/// Reads the files that PMISHIM_TRACE_DIR collected, of a job that finished, hangs or was killed.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  PMISHIM_TRACE_DIR=$PWD/traces srun -N 64 ./app
  pmishim report traces
  pmishim report traces --html job.html --perfetto job.json

The exit status is 0 whenever a report could be made. With --json, \"ok\" says whether a job was healthy.")]
pub struct Options {
    /// The folder of trace files
    #[arg(value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    folder: PathBuf,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Also write a page with a timeline of ranks against time
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "pmishim-report.html")]
    html: Option<PathBuf>,
    /// Also write every call in the Chrome trace format, for ui.perfetto.dev
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "pmishim-report.perfetto.json")]
    perfetto: Option<PathBuf>,
}

#[derive(serde::Serialize)]
struct Report<'a> {
    jobs: &'a [Verdict],
    /// What could not be read.
    warnings: &'a [String],
}

const WARNINGS_SHOWN: usize = 10;

pub fn report(options: &Options) -> Result<ExitCode> {
    let files = read::list(&options.folder)?;
    let (mut ranks, mut warnings) = (Vec::new(), Vec::new());
    let mut progress = read::Progress::new("read", files.len());
    for file in files {
        ranks.extend(Rank::read(file, &mut warnings));
        progress.advance();
    }
    warnings.iter().take(WARNINGS_SHOWN).for_each(|warning| output::warn(warning));
    if warnings.len() > WARNINGS_SHOWN {
        output::warn(&format!("{} more like these; --json lists them all", warnings.len() - WARNINGS_SHOWN));
    }
    ensure!(
        !ranks.is_empty(),
        "{} holds no trace; run the job with PMISHIM_TRACE_DIR set to it",
        options.folder.display()
    );

    let jobs = Job::group(ranks);
    let verdicts: Vec<Verdict> = jobs.iter().map(Verdict::of).collect();
    output::print_as(options.json, &Report { jobs: &verdicts, warnings: &warnings }, |report| {
        report.jobs.iter().map(Verdict::describe).collect::<Vec<_>>().join(&String::new())
    })?;
    if let Some(path) = &options.html {
        write_file(path, &jobs, |file| html::write(file, &jobs, &verdicts))?;
    }
    if let Some(path) = &options.perfetto {
        write_file(path, &jobs, |file| perfetto::write(file, &jobs))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn write_file(
    path: &Path,
    jobs: &[Job],
    write: impl FnOnce(&mut BufWriter<File>) -> Result<()>,
) -> Result<()> {
    let is_input = path.canonicalize().is_ok_and(|target| {
        jobs.iter().flat_map(|job| &job.ranks).any(|rank| {
            rank.file.file_name() == target.file_name()
                && rank.file.canonicalize().is_ok_and(|file| file == target)
        })
    });
    ensure!(!is_input, "{} is one of the traces; choose another file", path.display());
    let written = File::create(path).map(BufWriter::new).map_err(anyhow::Error::from).and_then(|mut file| {
        write(&mut file)?;
        Ok(file.flush()?)
    });
    written.with_context(|| format!("cannot write {}", path.display()))?;
    output::warn(&format!("wrote {}", path.display()));
    Ok(())
}
