//! What a job printed, and assertions on it that show all of it when they fail.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

pub struct Outcome {
    pub command: String,
    pub size: u32,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "command: {}\n{}", self.command, self.status)?;
        writeln!(out, "stdout:\n{}", last_lines(&self.stdout))?;
        write!(out, "stderr:\n{}", last_lines(&self.stderr))
    }
}

fn last_lines(text: &str) -> String {
    let lines: Vec<&str> = text.lines().collect();
    lines[lines.len().saturating_sub(60)..].join("\n")
}

impl Outcome {
    #[track_caller]
    pub fn check(&self, holds: bool, claim: &str) -> &Self {
        assert!(holds, "expected: {claim}\n{self}");
        self
    }

    /// Death by a signal counts as 128 and its number, as in a shell.
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        let actual = match self.status.code() {
            Some(actual) => actual,
            None => 128 + self.status.signal().unwrap(),
        };
        self.check(actual == code, &format!("exit code {code}"))
    }

    /// For a launcher that chooses the status by itself. Follow it with the message that names the cause.
    #[track_caller]
    pub fn fails(&self) -> &Self {
        self.check(!self.status.success(), "a failure")
    }

    /// Every rank of a job of the right size printed its `ok`.
    #[track_caller]
    pub fn all_ok(&self) -> &Self {
        self.exits(0);
        for rank in 0..self.size {
            self.prints_times(&format!("ok {rank}/{}", self.size), 1);
        }
        self
    }

    #[track_caller]
    pub fn is_quiet(&self) -> &Self {
        for line in self.stderr.lines() {
            // Open MPI 5 warns of a harmless race with its ssh child.
            let is_mpiruns = line.contains("Warning: setpgid");
            // An srun without -Q says so when it waits for the nodes of the last job or step.
            let is_sruns =
                ["srun: job ", "srun: Job ", "srun: Step created"].iter().any(|s| line.starts_with(s));
            self.check(is_mpiruns || is_sruns, "nothing on stderr");
        }
        self
    }

    /// Exactly `times` lines of stdout are `line`.
    #[track_caller]
    pub fn prints_times(&self, line: &str, times: usize) -> &Self {
        let count = self.stdout.lines().filter(|printed| *printed == line).count();
        self.check(count == times, &format!("the line {line:?} {times} times on stdout, not {count}"))
    }

    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        self.check(self.stdout.contains(text), &format!("{text:?} on stdout"))
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        self.check(self.stderr.contains(text), &format!("{text:?} on stderr"))
    }

    #[track_caller]
    pub fn never(&self, text: &str) -> &Self {
        self.check(!self.stdout.contains(text) && !self.stderr.contains(text), &format!("no {text:?}"))
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_str(&self.stdout) {
            Ok(json) => json,
            Err(error) => panic!("expected: JSON on stdout ({error})\n{self}"),
        }
    }
}
