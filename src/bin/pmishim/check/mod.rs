//! `pmishim check`.

mod exchange;
mod nodes;
mod place;
mod pmi;
mod summary;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;

use self::pmi::Pmi;
use self::summary::Summary;
use crate::output;

/// Test that a job can start, with no MPI
///
/// Every rank puts a value and verifies those of several others. Rank 0 also checks the process mapping
/// against the machines that the ranks run on, and prints one summary.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  srun -N 64 --ntasks-per-node 8 pmishim check
  PMISHIM_TIMEOUT=2m mpirun -n 16 pmishim check --json

The exit status is 0 if the exchange was right, and 1 if not.")]
pub struct Options {
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

/// What one rank knows at the end.
struct Conclusion {
    passed: bool,
    /// Only rank 0 has it.
    summary: Option<Summary>,
}

pub fn check(options: &Options) -> Result<ExitCode> {
    let start = Instant::now();
    // The library has said why.
    let Ok(pmi) = Pmi::init() else { return Ok(ExitCode::FAILURE) };
    let conclusion = match take_part(&pmi, start) {
        Ok(conclusion) => conclusion,
        Err(error) => pmi.abort(&format!("the check failed: {error}")),
    };
    if let Some(summary) = &conclusion.summary {
        if options.json {
            output::print_json(summary)?;
        } else {
            output::print_lines(&summary.describe())?;
        }
    }
    let finalized = pmi.finalize().is_ok();
    Ok(output::exit_code(conclusion.passed && finalized))
}

fn take_part(pmi: &Pmi, start: Instant) -> Result<Conclusion> {
    let outcome = exchange::measure(pmi, start)?;
    exchange::put_outcome(pmi, &outcome)?;
    pmi.barrier()?;

    let mut conclusion = Conclusion { passed: outcome.wrong_values == 0, summary: None };
    if pmi.rank() == 0 {
        let outcomes = exchange::get_outcomes(pmi)?;
        let summary = Summary::new(pmi, &outcomes);
        conclusion = Conclusion { passed: summary.ok, summary: Some(summary) };
    }
    // No rank leaves, and perhaps ends the job, while rank 0 still reads.
    pmi.barrier()?;
    Ok(conclusion)
}
