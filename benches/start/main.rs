//! Compares the library with PMIx called directly, and with other PMI libraries. `ci/bench` runs it.

mod comparison;
mod exchanges;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/suite/harness/mod.rs"]
mod harness;
mod one_process;
mod starts;

use harness::{Missing, Test};

pub struct Bench {
    rounds: usize,
    other_libraries: Vec<String>,
}

type Section = fn(&Bench) -> Test;

const SECTIONS: [(&str, Section); 16] = [
    ("exchange", exchanges::exchange),
    ("tree", exchanges::tree),
    ("barriers", exchanges::barriers),
    ("wire", exchanges::wire),
    ("front", exchanges::front),
    ("growth", exchanges::growth),
    ("get", one_process::get),
    ("run", starts::run),
    ("plain-srun", starts::plain_srun),
    ("application", starts::application),
    ("idle-task", starts::idle_task),
    ("open-mpi", starts::open_mpi),
    ("preload", one_process::preload),
    ("scale", one_process::scale),
    ("starts", starts::starts),
    ("open-mpi-starts", starts::open_mpi_starts),
];

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let (other_libraries, chosen): (Vec<String>, Vec<String>) =
        arguments.into_iter().partition(|argument| argument.contains('/'));
    let bench = Bench {
        rounds: std::env::var("ROUNDS").map_or(9, |rounds| rounds.parse().expect("ROUNDS is a number")),
        other_libraries,
    };
    let names = SECTIONS.map(|(name, _)| name);
    assert!(
        chosen.iter().all(|name| names.contains(&name.as_str())),
        "give paths of libraries, and some of {names:?}"
    );
    for (name, section) in SECTIONS {
        let is_wanted = chosen.is_empty() || chosen.iter().any(|wanted| wanted == name);
        if is_wanted && let Err(Missing(what)) = section(&bench) {
            println!("SKIPPED {name}: {what} is missing");
        }
    }
}
