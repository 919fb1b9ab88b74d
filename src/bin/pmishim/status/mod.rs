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

use std::process::ExitCode;

use anyhow::Result;
use pmishim::launcher;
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
    /// Show only the job of this name
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// Ask no other node. This is the default when a launcher starts several copies of the command
    #[arg(long)]
    local: bool,
}

#[derive(serde::Serialize)]
struct Status {
    host: String,
    jobs: Vec<Job>,
}

pub fn status(options: &Options) -> Result<ExitCode> {
    let tool = if options.stacks { Some(StackTool::find()?) } else { None };
    let mut jobs = find::this_node();
    if let Some(name) = &options.job {
        jobs.retain(|job| job.label() == name);
    }
    let is_one_of_many = launcher::claims().iter().any(launcher::Claim::is_parallel);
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
