//! The first lines on a program: whether it would start as typed, and what to type.

use serde::Serialize;

use super::bare_start::{BareStart, Prediction};
use super::launcher::Launcher;
use super::program::Program;

#[derive(Serialize)]
pub struct Verdict {
    start: Start,
    text: String,
    /// `None` if no command would help.
    command: Option<String>,
    #[serde(skip)]
    caveat: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Start {
    Works,
    GoesWrong,
    Unknown,
    NoLauncher,
}

impl Verdict {
    /// `backend` is the one that pmishim would use.
    pub fn on(program: &Program, backend: Option<&str>) -> Self {
        let typed = &program.typed;
        let with_run = Some(format!("LAUNCHER pmishim run -- {typed}"));
        if let Some(flaw) = program.flaw() {
            let command = if program.dependencies.lacks_only_pmi() { with_run } else { None };
            let text = format!("{typed} would not start: {flaw}.");
            return Self { start: Start::GoesWrong, text, command, caveat: None };
        }
        let Some(client) = &program.client else {
            let text = format!(
                "doctor cannot tell what {typed} speaks: it reads no script, follows no wrapper, and finds no \
                 single MPI or PMI client in the program itself. `run` offers every protocol."
            );
            return Self { start: Start::Unknown, text, command: with_run, caveat: None };
        };

        let mut caveat = None;
        if client.kind.needs_pmix() {
            caveat = Some("For this program, `run` needs libpmix 4.2 or later.");
        }
        let probably = if client.is_certain { "" } else { " probably" };
        let what = format!("{typed} is{probably} {}", client.kind);
        let Some(launcher) = Launcher::in_sight() else {
            let text = format!("{what}. No launcher is in sight: run doctor under one to check the pair.");
            return Self { start: Start::NoLauncher, text, command: with_run, caveat };
        };

        // Under these two `run` needs none.
        if backend.is_none() && !launcher.is_slurm_step && !launcher.is_torchrun {
            caveat = Some("But pmishim has no back end for this launcher either: see below.");
        }
        match (BareStart { client, typed, launcher: &launcher, backend }).predict() {
            Prediction::Starts => Self {
                start: Start::Works,
                text: format!("{what}, and starts as typed under this launcher."),
                command: Some(format!("LAUNCHER {typed}")),
                caveat: None,
            },
            Prediction::GoesWrong(why) => {
                let text = format!("{what}, and would go wrong as typed. {why}.");
                Self { start: Start::GoesWrong, text, command: with_run, caveat }
            }
            Prediction::Unknown(why) => {
                let text = format!("{what}, and may or may not start as typed under this launcher. {why}.");
                Self { start: Start::Unknown, text, command: with_run, caveat }
            }
        }
    }

    pub fn goes_wrong(&self) -> bool {
        self.start == Start::GoesWrong
    }

    pub fn describe(&self) -> Vec<String> {
        let mut lines = vec![self.text.clone()];
        if let Some(command) = &self.command {
            lines.push(format!("Type: {command}"));
        }
        if let Some(caveat) = self.caveat {
            lines.push(caveat.to_owned());
        }
        lines
    }
}
