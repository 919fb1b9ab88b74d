//! Takes times, and prints them side by side.

use crate::harness::{Job, Missing, Test, compile};

/// One run's time in milliseconds, or `None` if the job failed.
pub type Sample = Result<Option<f64>, Missing>;
pub type Contender<'a> = (String, Box<dyn Fn() -> Sample + 'a>);

/// Milliseconds from the first rank's start to the last rank's end, if each rank gave both in nanoseconds.
pub fn span<'a>(stamps: impl Iterator<Item = &'a str>, ranks: u32) -> Option<f64> {
    let times: Vec<u64> = stamps.filter_map(|stamp| stamp.parse().ok()).collect();
    let nanoseconds = times.iter().max()? - times.iter().min()?;
    (times.len() == 2 * ranks as usize).then_some(nanoseconds as f64 / 1e6)
}

/// A `job` that does one `work` of `tests/c/bench.c`, with `prefix` before the program.
pub fn working(name: &str, job: Job, prefix: &[&str], work: &str, count: u32) -> Contender<'static> {
    let mut command: Vec<String> = prefix.iter().map(ToString::to_string).collect();
    command.extend([compile("bench", "bench", &["-O2"]), work.to_owned(), count.to_string()]);
    let sample = move || {
        let command: Vec<&str> = command.iter().map(String::as_str).collect();
        match job.attempt(&[], &command)? {
            Ok(outcome) if outcome.status.success() => {
                Ok(span(outcome.stdout.split_whitespace(), outcome.size))
            }
            _ => Ok(None),
        }
    };
    (name.to_owned(), Box::new(sample))
}

/// Runs the contenders in turn, and gives each one's time as a ratio to the first's.
pub fn compare(title: &str, rounds: usize, contenders: &[Contender<'_>]) -> Test {
    let mut samples = vec![Vec::new(); contenders.len()];
    for round in 0..rounds {
        for index in (0..contenders.len()).map(|index| (index + round) % contenders.len()) {
            // One that has never worked would only wait out its time limit again.
            if round < 2 || !samples[index].is_empty() {
                samples[index].extend(contenders[index].1()?);
            }
        }
    }
    println!("\n{title}");
    samples.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    let median = |times: &[f64]| times.get(times.len() / 2).copied().unwrap_or(f64::NAN);
    for ((name, _), times) in contenders.iter().zip(&samples) {
        let Some((least, most)) = times.first().zip(times.last()) else {
            println!("  {name:<28} failed");
            continue;
        };
        let (median, ratio) = (median(times), median(times) / median(&samples[0]));
        println!(
            "  {name:<28} median {median:9.2} ms  ({least:.2} to {most:.2}, {} of {rounds} ran)  ratio \
             {ratio:.3}",
            times.len()
        );
    }
    Ok(())
}
