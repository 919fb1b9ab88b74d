//! The appnum of a task of `srun --multi-prog`, which Slurm does not tell.
//!
//! srun names a job that it allocates after the configuration file, so the file can be found if it is in the
//! folder where srun was started.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use pmishim::model::ranks::RankSet;
use pmishim::settings::launcher;

/// Slurm's own.
const SIZE_LIMIT: u64 = 60_000;

pub fn appnum() -> Option<i32> {
    let task = launcher::slurm_claim()?;
    let path =
        Path::new(&launcher::variable("SLURM_SUBMIT_DIR")?).join(launcher::variable("SLURM_JOB_NAME")?);
    if !fs::metadata(&path).is_ok_and(|file| file.is_file() && file.len() <= SIZE_LIMIT) {
        return None;
    }
    // A launcher inside the step has its own numbers.
    if launcher::guess().rank != task.rank || !launcher::claims().iter().all(|claim| claim.agrees_with(&task))
    {
        return None;
    }
    let mut text = String::new();
    File::open(path).ok()?.read_to_string(&mut text).ok()?;
    line_of_rank(&text, task.rank)
}

/// `None` unless all of `text` is a configuration, since a job may be named after any file.
fn line_of_rank(text: &str, rank: u32) -> Option<i32> {
    let text = text.replace("\\\n", " ");
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let mut found = None;
    for (number, line) in lines.enumerate() {
        let mut words = line.split_whitespace();
        let (ranks, program) = (words.next()?, words.next()?);
        if !ranks.bytes().all(|byte| b"0123456789,-*".contains(&byte)) || program.parse::<f64>().is_ok() {
            return None;
        }
        if ranks == "*" || ranks.parse::<RankSet>().ok()?.contains(rank) {
            found.get_or_insert(number as i32);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_belongs_to_the_first_line_that_names_it() {
        let text = "# two programs\n\n4,0-1 ./a \\\n  %t\r\n 2 ./b\n* ./c";
        assert_eq!([0, 1, 2, 3, 4].map(|rank| line_of_rank(text, rank)), [0, 0, 1, 2, 0].map(Some));
    }

    #[test]
    fn other_files_are_not_taken_for_a_configuration() {
        for text in ["#!/bin/sh\nsrun ./a\n", "0 1.5\n1 2.5\n", "0\n1\n", "0 ./a\nall ./b", ""] {
            assert_eq!(line_of_rank(text, 0), None, "{text:?}");
        }
    }
}
