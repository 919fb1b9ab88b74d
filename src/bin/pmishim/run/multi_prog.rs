//! The appnum of a task of `srun --multi-prog`, which Slurm does not tell.
//!
//! Unless it is given a name, a job is called after srun's configuration file, or after its batch script,
//! which names that file. Either can be found if it is in the folder from which the job was submitted.

use std::fs;
use std::path::Path;

use pmishim::launcher;
use pmishim::model::ranks::RankSet;
use pmishim::sys::procfs;

/// Slurm's own, for a configuration.
const SIZE_LIMIT: u64 = 60_000;

/// One line of a configuration.
struct Line {
    appnum: u32,
    command: Vec<String>,
}

pub fn appnum() -> Option<u32> {
    let task = launcher::slurm_claim()?;
    // A launcher inside the step has its own numbers.
    if launcher::guess().rank != task.rank || !launcher::claims().iter().all(|claim| claim.agrees_with(&task))
    {
        return None;
    }
    let folder = launcher::variable("SLURM_SUBMIT_DIR")?;
    let text = read_small_file(&Path::new(&folder).join(launcher::variable("SLURM_JOB_NAME")?))?;
    if let Some(line) = line_of_rank(&text, task.rank) {
        return Some(line.appnum).filter(|_| is_this_task(&line.command));
    }
    // A script may have several steps. Those configurations that would start this very command must agree.
    let mut found = None;
    for name in names_in_script(&text)? {
        if let Some(configuration) = read_small_file(Path::new(&name))
            && let Some(line) = line_of_rank(&configuration, task.rank)
            && is_this_task(&line.command)
        {
            if found.is_some_and(|earlier| earlier != line.appnum) {
                return None;
            }
            found = Some(line.appnum);
        }
    }
    found
}

fn read_small_file(path: &Path) -> Option<String> {
    if !fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() <= SIZE_LIMIT) {
        return None;
    }
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

/// The words of each line, without quotes. Comments and empty lines are left out.
fn lines_of(text: &str) -> Vec<Vec<String>> {
    let mut lines = Vec::new();
    for line in text.replace("\\\n", " ").replace(['"', '\''], "").lines() {
        let words: Vec<String> = line.split_whitespace().map(String::from).collect();
        if words.first().is_some_and(|word| !word.starts_with('#')) {
            lines.push(words);
        }
    }
    lines
}

/// The words that may name a configuration: those after `--multi-prog` that are no options. `None` if the script
/// has a step of another kind, which this may be.
fn names_in_script(script: &str) -> Option<Vec<String>> {
    let mut names = Vec::new();
    for words in lines_of(script) {
        let steps = words.iter().filter(|word| word.ends_with("srun")).count();
        if steps > words.iter().filter(|word| *word == "--multi-prog").count() {
            return None;
        }
        for word in words.into_iter().skip_while(|word| word != "--multi-prog") {
            if !word.starts_with('-') {
                names.push(word);
            }
        }
    }
    Some(names)
}

/// `None` unless all of `text` is a configuration, since a job may be named after any file.
fn line_of_rank(text: &str, rank: u32) -> Option<Line> {
    let mut found = None;
    for (number, words) in lines_of(text).into_iter().enumerate() {
        let (ranks, command) = words.split_first()?;
        let is_ranks = ranks.bytes().all(|byte| b"0123456789,-*".contains(&byte));
        if !is_ranks || command.first()?.parse::<f64>().is_ok() {
            return None;
        }
        if (ranks == "*" || ranks.parse::<RankSet>().ok()?.contains(rank)) && found.is_none() {
            found = Some(Line { appnum: number as u32, command: command.to_vec() });
        }
    }
    found
}

/// Whether `command` has started this process, or a script that has. It may have more words in front, as `env`
/// leaves no trace.
fn is_this_task(command: &[String]) -> bool {
    let scripts = procfs::ancestors().take_while(|&pid| !launcher::is_daemon(pid));
    for pid in std::iter::once(std::process::id()).chain(scripts) {
        let line = procfs::read(pid, "cmdline").unwrap_or_default();
        // Split as a configuration's line is. The first word may be an interpreter, or a path found on `PATH`.
        let words = lines_of(&String::from_utf8_lossy(&line).replace(['\0', '\n'], " ")).concat();
        if words.len() > 1 && ends_with(command, &words[1..]) {
            return true;
        }
    }
    false
}

fn ends_with(command: &[String], arguments: &[String]) -> bool {
    let Some(start) = command.len().checked_sub(arguments.len()) else { return false };
    command[start..].iter().zip(arguments).all(|(word, argument)| is_same_word(word, argument))
}

/// Slurm puts numbers in place of `%t` and `%o`.
fn is_same_word(word: &str, argument: &str) -> bool {
    let without_digits = |text: &str| text.replace(|character: char| character.is_ascii_digit(), "");
    let bare = word.replace("%t", "").replace("%o", "");
    // Slurm makes a program's path absolute.
    let is_same_file = word.contains('/') && Path::new(argument).ends_with(word.trim_start_matches("./"));
    word == argument || is_same_file || (bare != word && without_digits(&bare) == without_digits(argument))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn appnum_in(text: &str, rank: u32) -> Option<u32> {
        Some(line_of_rank(text, rank)?.appnum)
    }

    #[test]
    fn a_rank_belongs_to_the_first_line_that_names_it() {
        let text = "# two programs\n\n4,0-1 ./a \\\n  %t\r\n 2 ./b\n* ./c";
        assert_eq!([0, 1, 2, 3, 4].map(|rank| appnum_in(text, rank)), [0, 0, 1, 2, 0].map(Some));
    }

    #[test]
    fn other_files_are_not_taken_for_a_configuration() {
        for text in ["#!/bin/sh\nsrun ./a\n", "0 1.5\n1 2.5\n", "0\n1\n", "0 ./a\nall ./b", ""] {
            assert_eq!(appnum_in(text, 0), None, "{text:?}");
        }
    }

    #[test]
    fn a_script_names_its_configurations() {
        let script = "# srun --multi-prog old\nsrun -n 4 --multi-prog \\\n -l 'a.conf' >log\n";
        assert_eq!(names_in_script(script).unwrap(), ["a.conf", ">log"]);
        assert_eq!(names_in_script(&format!("{script}/usr/bin/srun ./a\n")), None);
    }
}
