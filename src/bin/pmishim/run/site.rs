//! `pmishim task`: the prefix that a site's plug-in puts before every task. Nobody has asked for it, so it steps
//! aside wherever it has nothing to give, or cannot work.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use pmishim::launcher::{self, OWN, slurm};
use pmishim::sys::environment;
use pmishim::sys::startup::Inherited;

use super::offer::{Serve, starts_flux};
use super::{Options, run_as, why_not_started};

/// Set by a plug-in that can only put this command in the program's place.
const PROGRAM_VARIABLE: &str = "PMISHIM_TASK_PROGRAM";

#[derive(clap::Args)]
pub struct Task {
    #[arg(long)]
    appnum: Option<u32>,
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

impl Task {
    /// `None` unless this command stands in its program's place.
    pub fn in_programs_place() -> Option<Self> {
        let program = std::env::var_os(PROGRAM_VARIABLE)?;
        environment::remove(&[PROGRAM_VARIABLE.as_bytes()]);
        Some(Self {
            appnum: None,
            command: [program].into_iter().chain(std::env::args_os().skip(1)).collect(),
        })
    }
}

pub fn run_task(mut task: Task, inherited: &Inherited) -> i32 {
    task.command[0] = as_slurm_finds(&task.command[0]);
    let is_prefix = Path::new(&task.command[0]).file_name().is_some_and(|name| name == "pmishim");
    if is_prefix
        || launcher::starts_ranks(&task.command)
        || starts_flux(&task.command)
        || slurm::has_terminal(OWN)
    {
        become_program(Command::new(&task.command[0]).args(&task.command[1..]), inherited);
    }
    let options = Options {
        trace: false,
        serve: Serve::Auto,
        appnum: task.appnum,
        command: task.command,
        place: Default::default(),
    };
    run_as(&options, true, inherited)
}

/// Slurm would have done this to the program's name.
fn as_slurm_finds(program: &OsString) -> OsString {
    let (Some(step), name) = (launcher::slurm_step(), program.as_encoded_bytes()) else {
        return program.clone();
    };
    let mut found = program.clone();
    if name.ends_with(b"/") {
        // The folder into which `srun --bcast` has copied it.
        found.push(format!(
            "slurm_bcast_{step}_{}",
            launcher::variable("SLURMD_NODENAME").unwrap_or_default()
        ));
    } else if !name.contains(&b'/')
        && !launcher::folders_in("PATH").iter().any(|folder| folder.join(program).is_file())
    {
        found = Path::new(".").join(program).into();
    }
    found
}

pub fn become_program(command: &mut Command, inherited: &Inherited) -> ! {
    inherited.signals.restore_before_exec(command);
    let error = command.exec();
    let (code, message) = why_not_started(command.get_program().as_encoded_bytes(), &error);
    crate::output::warn(&message);
    std::process::exit(code)
}
