//! `pmishim status` and `pmishim attach`.
//!
//! `find` gets the `jobs` from status records, from `tasks` that have none, and from other nodes' answers.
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

use self::jobs::Job;
use self::stacks::StackTool;
use crate::output;

/// Show what the ranks of your running jobs are doing
///
/// Needs no tracing, and stops no rank. It covers this node, and with PMISHIM_SHARED_DIR every node of the jobs
/// that were started with it. Each line names its job and host, so the outputs of several nodes can be sorted
/// together.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pmishim status
  pmishim status --stacks
  srun --jobid=1234 --overlap --mpi=none -N 64 -n 64 pmishim status | sort
  pdsh -N -w 'n[1-64]' pmishim status | grep -v 'in PMI_Barrier'
  PMISHIM_SHARED_DIR=/scratch/me/pmi pmishim status

The exit status is 0 also if no job is running.")]
pub struct Options {
    /// Print each rank as JSON
    #[arg(long)]
    json: bool,
    /// Also show the stacks of this node's ranks, merged into a tree. Each rank stands still for a moment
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
    let is_one_of_many = launcher::claims().iter().any(launcher::Claim::is_parallel);
    if !options.local && !is_one_of_many {
        find::add_other_nodes(&mut jobs);
    }
    if let Some(name) = &options.job {
        jobs.retain(|job| job.label() == name);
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
            if let Some(pid) = rank.local_program {
                pids.push(pid);
                ranks.push(rank);
            }
        }
    }
    for (rank, stack) in ranks.into_iter().zip(stacks::take_all(tool, &pids)) {
        match stack {
            Ok(functions) => rank.stack = Some(functions),
            Err(why) => rank.stack_problem = Some(why),
        }
    }
}
