//! `pmishim attach`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};
use pmishim::model::ranks::RankSet;
use pmishim::model::text::printable;
use pmishim::observe::late::hosts::status_command;
use pmishim::sys::process::hostname;

use super::find;
use super::jobs::{Job, Rank};
use crate::{output, shell};

/// Start gdb on the program of a running rank
///
/// That is the real program, also below a script or `pmishim run`. For a rank on another node of a job
/// behind `pmishim run`, it prints the command that attaches there.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pmishim attach 5
  pmishim attach 5 --job 1234.0
  pmishim attach 5 -- -batch -ex 'thread apply all backtrace'

The exit status is gdb's, or 1 if the rank cannot be found.")]
pub struct Options {
    rank: u32,
    /// Which job, if several are running. `pmishim status` begins each line with this name
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// Further arguments for gdb
    #[arg(last = true, value_name = "GDB_ARGUMENTS")]
    arguments: Vec<OsString>,
}

pub fn attach(options: &Options) -> Result<ExitCode> {
    let mut jobs = find::this_node();
    if !jobs.iter().any(|job| is_chosen(job, options) && job.rank(options.rank).is_some()) {
        jobs.iter_mut()
            .filter(|job| is_chosen(job, options))
            .for_each(|job| find::add_other_nodes(job, false));
    }
    let (job, rank) = choose(&jobs, options)?;
    if !rank.is_local {
        output::warn(&format!("rank {} is on {}; this attaches to it there:", rank.rank, rank.host));
        output::print_lines(&[remote_command(job, rank, &options.arguments)])?;
        return Ok(ExitCode::SUCCESS);
    }
    let Some(pid) = rank.local_program else {
        let why = rank.state.as_deref().unwrap_or("its process cannot be seen from here, as in a container");
        bail!("cannot attach to rank {}: {why}", rank.rank);
    };
    output::warn(&format!("rank {} of job {} is pid {pid}", rank.rank, job.label()));
    let error = Command::new("gdb").args(["-p", &pid.to_string()]).args(&options.arguments).exec();
    Err(error).context("cannot run gdb")
}

fn is_chosen(job: &Job, options: &Options) -> bool {
    options.job.as_ref().is_none_or(|name| job.is_named(name))
}

fn choose<'a>(jobs: &'a [Job], options: &Options) -> Result<(&'a Job, &'a Rank)> {
    let number = options.rank;
    let chosen: Vec<&Job> = jobs.iter().filter(|job| is_chosen(job, options)).collect();
    if chosen.is_empty() {
        match &options.job {
            Some(name) if !jobs.is_empty() => {
                bail!("no job is named {name}. These run:{}", list(jobs.iter()))
            }
            _ => bail!("you have no running job on {}. {}", hostname(), advice()),
        }
    }
    let mut matches = Vec::new();
    for &job in &chosen {
        if let Some(rank) = job.rank(number) {
            matches.push((job, rank));
        }
    }
    match matches[..] {
        [only] => Ok(only),
        [] if chosen.iter().all(|job| job.size.is_some_and(|size| size <= number)) => {
            bail!("no job has a rank {number}:{}", list(chosen.into_iter()))
        }
        [] => bail!("rank {number} is not on {}. {}", hostname(), advice()),
        _ => {
            let candidates = list(matches.iter().map(|(job, _)| *job));
            bail!("several jobs have a rank {number}; choose one with --job NAME:{candidates}")
        }
    }
}

fn advice() -> String {
    format!(
        "To find a rank's host, run `{}`. Behind `pmishim run` any of the job's nodes knows it",
        status_command()
    )
}

/// A line for each job, with a newline before it.
fn list<'a>(jobs: impl Iterator<Item = &'a Job>) -> String {
    let mut text = String::new();
    for job in jobs {
        let ranks: RankSet = job.ranks.iter().map(|rank| rank.rank).collect();
        text += &format!("\n  {}: {}", printable(job.label()), ranks.named());
        if let Some(size) = job.size {
            text += &format!(" of {size}");
        }
        if let Some(command) = job.ranks.iter().find_map(|rank| rank.command.as_ref()) {
            text += &format!(", {}", printable(command));
        }
    }
    text
}

fn remote_command(job: &Job, rank: &Rank, arguments: &[OsString]) -> String {
    let ourselves = std::env::current_exe().unwrap_or_else(|_| "pmishim".into());
    let mut there = format!("{} attach {}", shell::quoted(&ourselves.to_string_lossy()), rank.rank);
    if let Some(name) = &job.name {
        there += &format!(" --job={}", shell::quoted(name));
    }
    if !arguments.is_empty() {
        there += " --";
    }
    for argument in arguments {
        there += &format!(" {}", shell::quoted(&argument.to_string_lossy()));
    }
    // The shell on that host reads the words again.
    format!("ssh -t -- {} {}", shell::quoted(&rank.host), shell::quoted(&there))
}
