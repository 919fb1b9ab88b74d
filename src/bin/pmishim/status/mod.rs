//! `pmishim status` and `pmishim attach`.
//!
//! `find` gets the `jobs` from status records, from `tasks` that have none, and from their agents.
//! `lines` puts them into words.

pub mod attach;
mod find;
mod jobs;
mod lines;
mod stacks;
mod tasks;
mod users;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use pmishim::launcher;
use pmishim::model::text::printable;
use pmishim::sys::process::hostname;

pub use self::find::inspect_programs;
use self::jobs::Job;
pub use self::stacks::{StackTool, take_all as take_stacks};
use crate::output;

/// Show what the ranks of your running jobs are doing
///
/// Needs no tracing, and stops no rank. It covers the jobs that have a rank on this node, and behind `pmishim run`
/// all their nodes. Each line names its job and host, so the outputs of several nodes can be sorted
/// together.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pmishim status
  pmishim status --stacks
  sudo pmishim status --all --job 1234
  srun --jobid=1234 --overlap --mpi=none -N 64 -n 64 pmishim status | sort
  pdsh -N -w 'n[1-64]' pmishim status --local | grep -v 'in PMI_Barrier'

The exit status is 0 also if no job is running.")]
pub struct Options {
    /// Print each rank as JSON
    #[arg(long)]
    json: bool,
    /// Also show the ranks' stacks, merged into a tree. Each rank stands still for a moment
    #[arg(long)]
    stacks: bool,
    /// Show only the job of this name, or the steps of the Slurm job of this number
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// Ask no other node. This is the default when a launcher starts several copies of the command
    #[arg(long)]
    local: bool,
    /// For root: show the jobs of all users
    #[arg(long, conflicts_with = "user")]
    all: bool,
    /// For root: show the jobs of this user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

#[derive(serde::Serialize)]
struct Status {
    host: String,
    jobs: Vec<Job>,
}

pub fn status(options: &Options) -> Result<ExitCode> {
    let tool = if options.stacks { Some(StackTool::find()?) } else { None };
    let is_one_of_many = launcher::claims().iter().any(launcher::Claim::is_parallel);
    if options.all || options.user.is_some() {
        return status_of_users(options, options.local || is_one_of_many);
    }
    let mut jobs = find::this_node();
    if let Some(name) = &options.job {
        jobs.retain(|job| job.is_named(name));
    }
    if !options.local && !is_one_of_many {
        jobs.iter_mut().for_each(|job| find::add_other_nodes(job, options.stacks));
    }
    if let Some(tool) = &tool {
        add_stacks(tool, &mut jobs);
    }

    let host = hostname();
    if options.json {
        output::print_json(&Status { host, jobs })?;
    } else if jobs.is_empty() {
        let named = options.job.as_ref().map(|name| format!(" named {name}")).unwrap_or_default();
        output::warn(&format!("you have no running job{named} on {host}"));
    } else {
        output::print_lines(&lines::describe(&jobs))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn status_of_users(options: &Options, is_local: bool) -> Result<ExitCode> {
    let mut words: Vec<OsString> = Vec::new();
    for (is_given, word) in [(options.json, "--json"), (options.stacks, "--stacks"), (is_local, "--local")] {
        words.extend(is_given.then(|| word.into()));
    }
    words.extend(options.job.as_ref().map(|name| format!("--job={name}").into()));
    let time_limit = Duration::from_secs(if options.stacks { 300 } else { 30 });
    let (mut lines, mut jobs) = (Vec::new(), Vec::new());
    for user in users::with_processes(options.user.as_deref())? {
        match user.status(&words, time_limit) {
            Ok(text) if options.json => {
                let status: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
                for mut job in
                    status["jobs"].as_array().into_iter().flatten().filter_map(|job| job.as_object().cloned())
                {
                    job.insert("user".to_owned(), user.name.clone().into());
                    jobs.push(job);
                }
            }
            Ok(text) => lines.extend(text.lines().map(|line| printable(&format!("{} {line}", user.name)))),
            Err(error) => output::warn(&format!("cannot see the jobs of {}: {error}", printable(&user.name))),
        }
    }
    if options.json {
        output::print_json(&serde_json::json!({ "host": hostname(), "jobs": jobs }))?;
    } else if lines.is_empty() {
        output::warn(&format!("no such job is running on {}", hostname()));
    } else {
        output::print_lines(&lines)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn add_stacks(tool: &StackTool, jobs: &mut [Job]) {
    let mut ranks = Vec::new();
    let mut pids = Vec::new();
    for job in jobs {
        for rank in &mut job.ranks {
            if let Some(pid) = rank.local_program.filter(|_| !rank.was_asked_for_stack()) {
                pids.push(pid);
                ranks.push(rank);
            }
        }
    }
    for (rank, stack) in ranks.into_iter().zip(take_stacks(tool, &pids)) {
        rank.set_stack(stack);
    }
}
