//! What a job printed, and assertions on it that show all of it when they fail.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

pub struct Outcome {
    pub command: String,
    pub size: u32,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn check(&self, holds: bool, claim: &str) -> &Self {
        let tail = |text: &str| {
            text.lines().rev().take(60).collect::<Vec<_>>().into_iter().rev().collect::<Vec<_>>().join("\n")
        };
        assert!(
            holds,
            "expected: {claim}\ncommand: {}\n{}\nstdout:\n{}\nstderr:\n{}",
            self.command,
            self.status,
            tail(&self.stdout),
            tail(&self.stderr)
        );
        self
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        self.check(
            self.status.code().or(self.status.signal().map(|signal| 128 + signal)) == Some(code),
            &format!("exit code {code}"),
        )
    }

    #[track_caller]
    pub fn fails(&self) -> &Self {
        self.check(!self.status.success(), "a failure")
    }

    /// Every rank of a job of the right size printed its `ok`.
    #[track_caller]
    pub fn all_ok(&self) -> &Self {
        let printed = |rank| {
            self.stdout.lines().filter(|line| *line == format!("ok {rank}/{}", self.size)).count() == 1
        };
        self.exits(0).check((0..self.size).all(printed), "an ok from every rank")
    }

    #[track_caller]
    pub fn is_quiet(&self) -> &Self {
        // Open MPI 5 warns of a harmless race with its ssh child.
        self.check(self.stderr.lines().all(|line| line.contains("Warning: setpgid")), "nothing on stderr")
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
        let json = serde_json::from_str(&self.stdout);
        self.check(json.is_ok(), "JSON on stdout");
        json.unwrap()
    }
}
