//! `pmishim report`.
//!
//! `files` reads each trace into a `rank`, `grouping` sorts the ranks into `job`s, `sightings` and `cause`
//! find the ranks at fault, `findings` examines each job, and `verdict`, `html` and `perfetto` present it.

mod cause;
mod clocks;
mod ending;
mod files;
mod findings;
mod grouping;
mod html;
mod job;
mod observation;
mod perfetto;
mod phase;
mod progress;
mod rank;
mod sightings;
mod verdict;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use self::job::Job;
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

#[derive(Clone, Copy)]
enum Format {
    Html,
    Perfetto,
}

pub fn report(options: &Options) -> Result<ExitCode> {
    let traces = files::read_all(&options.folder)?;
    print_warnings(&traces.warnings);
    if traces.ranks.is_empty() {
        bail!("{} holds no trace; run the job with PMISHIM_TRACE_DIR set to it", options.folder.display());
    }

    let mut jobs = grouping::into_jobs(traces.ranks);
    for job in &mut jobs {
        sightings::distribute(job);
        cause::assign_roles(job);
    }
    let verdicts: Vec<Verdict> = jobs.iter().map(Verdict::of).collect();
    if options.json {
        output::print_json(&Report { jobs: &verdicts, warnings: &traces.warnings })?;
    } else {
        output::print_lines(&describe(&verdicts))?;
    }
    if let Some(path) = &options.html {
        export(path, Format::Html, &jobs, &verdicts)?;
    }
    if let Some(path) = &options.perfetto {
        export(path, Format::Perfetto, &jobs, &verdicts)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_warnings(warnings: &[String]) {
    const SHOWN: usize = 10;
    for warning in warnings.iter().take(SHOWN) {
        output::warn(warning);
    }
    if warnings.len() > SHOWN {
        output::warn(&format!("{} more like these; --json lists them all", warnings.len() - SHOWN));
    }
}

fn describe(verdicts: &[Verdict]) -> Vec<String> {
    let mut lines = Vec::new();
    for verdict in verdicts {
        if !lines.is_empty() {
            lines.push(String::new());
        }
        lines.extend(verdict.describe());
    }
    lines
}

fn export(path: &Path, format: Format, jobs: &[Job], verdicts: &[Verdict]) -> Result<()> {
    if is_a_trace(path, jobs) {
        bail!("{} is one of the traces; choose another file", path.display());
    }
    write_file(path, format, jobs, verdicts).with_context(|| format!("cannot write {}", path.display()))?;
    output::warn(&format!("wrote {}", path.display()));
    Ok(())
}

fn write_file(path: &Path, format: Format, jobs: &[Job], verdicts: &[Verdict]) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    match format {
        Format::Html => html::write(&mut file, jobs, verdicts)?,
        Format::Perfetto => perfetto::write(&mut file, jobs)?,
    }
    file.flush()?;
    Ok(())
}

fn is_a_trace(path: &Path, jobs: &[Job]) -> bool {
    let Ok(target) = path.canonicalize() else { return false };
    for job in jobs {
        for rank in &job.ranks {
            // Comparing the names first saves resolving every trace's path.
            if rank.file.file_name() == target.file_name()
                && rank.file.canonicalize().is_ok_and(|file| file == target)
            {
                return true;
            }
        }
    }
    false
}
