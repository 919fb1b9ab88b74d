//! Takes one stack with eu-stack or gdb.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};
use pmishim::sys::{signals, task};

use crate::doctor::{capture, find_on_path};

const MOST_FRAMES: &str = "256";

pub enum StackTool {
    EuStack(PathBuf),
    Gdb(PathBuf),
}

impl StackTool {
    /// eu-stack comes first, since it holds a process for a twentieth of the time.
    pub fn find() -> Result<Self> {
        if let Some(path) = find_on_path(Path::new("eu-stack")) {
            return Ok(Self::EuStack(path));
        }
        if let Some(path) = find_on_path(Path::new("gdb")) {
            return Ok(Self::Gdb(path));
        }
        bail!("--stacks needs eu-stack (from elfutils) or gdb, and neither is on PATH")
    }

    fn name(&self) -> &'static str {
        match self {
            Self::EuStack(_) => "eu-stack",
            Self::Gdb(_) => "gdb",
        }
    }

    fn command(&self, pid: u32) -> Command {
        let (Self::EuStack(path) | Self::Gdb(path)) = self;
        let mut command = Command::new(path);
        match self {
            Self::EuStack(_) => command.args(["-1", "-n", MOST_FRAMES]),
            Self::Gdb(_) => command
                .args(["-nx", "-batch", "-iex", "set auto-load off", "-ex", "set print frame-arguments none"])
                .args(["-ex", "set width 0", "-ex", &format!("backtrace {MOST_FRAMES}")]),
        };
        command.args(["-p", &pid.to_string()]);
        // A rank would stand still while symbols are downloaded.
        command.env_remove("DEBUGINFOD_URLS").env("LC_ALL", "C");
        signals::unblock_in_child(&mut command);
        command
    }

    /// The functions of the main thread, outermost first, or why there are none.
    pub fn stack(&self, pid: u32) -> Result<Vec<String>, String> {
        let was_stopped = task::status(pid).is_some_and(|status| status.state == b'T');
        let printed = match capture(&mut self.command(pid)) {
            Ok(captured) => captured.text,
            Err(what_happened) => {
                // Attaching sends SIGSTOP, which a tool that was killed can no longer take back.
                if !was_stopped {
                    resume(pid);
                }
                return Err(format!("{} {what_happened}", self.name()));
            }
        };
        let functions = functions_in(&printed);
        if functions.is_empty() {
            return Err(format!("{} failed: {}", self.name(), complaint(&printed, pid)));
        }
        Ok(functions)
    }
}

fn resume(pid: u32) {
    if let Some(pid) = rustix::process::Pid::from_raw(pid as i32) {
        _ = rustix::process::kill_process(pid, rustix::process::Signal::CONT);
    }
}

/// Without the pid, so that ranks with one complaint merge.
fn complaint(printed: &str, pid: u32) -> String {
    if printed.contains("Operation not permitted") || printed.contains("Permission denied") {
        return "attaching is not permitted; see /proc/sys/kernel/yama/ptrace_scope".to_owned();
    }
    printed.lines().next().unwrap_or("it printed nothing").replace(&pid.to_string(), "PID")
}

fn functions_in(printed: &str) -> Vec<String> {
    let mut functions = Vec::new();
    for line in printed.lines() {
        if let Some(function) = function_in(line) {
            let is_main = function == "main";
            functions.push(function);
            if is_main {
                break;
            }
        }
    }
    functions.reverse();
    functions
}

/// From `#1  0x7f00 sleep@GLIBC_2.2.5`, `#1  0x7f00 in sleep (seconds=...) at sleep.c:55` or `#1  sleep () ...`.
fn function_in(line: &str) -> Option<String> {
    let (number, rest) = line.strip_prefix('#')?.split_once(' ')?;
    number.parse::<u32>().ok()?;
    let mut name = rest.trim();
    if name.starts_with("0x") {
        name = name.split_once(' ').unwrap_or_default().1;
        name = name.strip_prefix("in ").unwrap_or(name);
    }
    for separator in [" (", "@"] {
        name = name.split(separator).next()?;
    }
    // Rust's symbols end in a hash.
    if let Some((path, hash)) = name.rsplit_once("::h")
        && hash.len() == 16
        && hash.bytes().all(|digit| digit.is_ascii_hexdigit())
    {
        name = path;
    }
    Some(if name.is_empty() { "??".to_owned() } else { name.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_tools_give_the_same_functions() {
        let eu_stack = "TID 7:\n#0  0x00007f01 poll@@GLIBC_2.2.5\n#1  0x00007f02\n\
                        #2  0x00007f03 a::wait::h0123456789abcdef\n#3  0x00005501 main\n#4  0x00005502 _start\n";
        let gdb = "[New LWP 8]\n0x00007f01 in poll () from /lib/libc.so.6\n\
                   #0  poll (fds=...) at poll.c:29\n#1  0x00007f02 in ?? () from /lib/libx.so\n\
                   #2  0x00007f03 in a::wait ()\n#3  0x00005501 in main (argc=..., argv=...) at a.c:3\n";
        for printed in [eu_stack, gdb] {
            assert_eq!(functions_in(printed), ["main", "a::wait", "??", "poll"]);
        }
    }
}
