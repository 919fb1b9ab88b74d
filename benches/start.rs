//! Compares the library with PMIx called directly, and with other PMI libraries. `ci/bench` runs it.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/suite/harness/mod.rs"]
mod harness;

use std::collections::HashMap;
use std::hint::black_box;
use std::process::Command;
use std::time::Instant;

use harness::Launcher::{self, Hydra, OpenMpi4, OpenMpi5, SlurmLibpmi, SlurmPmix, SlurmWire};
use harness::{
    Job, LIBRARY, Missing, PMISHIM, Placement, Test, client, compile, dependency, pkg_config, simulate,
};

/// One run's time in milliseconds, or `None` if the job failed.
type Sample = Result<Option<f64>, Missing>;
type Contender<'a> = (String, Box<dyn Fn() -> Sample + 'a>);

struct Bench {
    rounds: usize,
    other_libraries: Vec<String>,
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let (other_libraries, chosen): (Vec<String>, Vec<String>) =
        arguments.into_iter().partition(|argument| argument.contains('/'));
    let bench = Bench {
        rounds: std::env::var("ROUNDS").map_or(9, |rounds| rounds.parse().expect("ROUNDS is a number")),
        other_libraries,
    };
    type Section = fn(&Bench) -> Test;
    let sections: [(&str, Section); 10] = [
        ("exchange", Bench::exchange),
        ("tree", Bench::tree),
        ("barriers", Bench::barriers),
        ("get", Bench::get),
        ("run", Bench::run),
        ("open-mpi", Bench::open_mpi),
        ("preload", Bench::preload),
        ("scale", Bench::scale),
        ("starts", Bench::starts),
        ("open-mpi-starts", Bench::open_mpi_starts),
    ];
    let names = sections.map(|(name, _)| name);
    assert!(
        chosen.iter().all(|name| names.contains(&name.as_str())),
        "give paths of libraries, and some of {names:?}"
    );
    for (name, section) in sections
        .into_iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|wanted| wanted == name))
    {
        if let Err(Missing(what)) = section(&bench) {
            println!("SKIPPED {name}: {what} is missing");
        }
    }
}

/// Milliseconds from the first rank's start to the last rank's end, if each rank gave both in nanoseconds.
fn span<'a>(stamps: impl Iterator<Item = &'a str>, ranks: u32) -> Option<f64> {
    let times: Vec<u64> = stamps.filter_map(|stamp| stamp.parse().ok()).collect();
    let nanoseconds = times.iter().max()? - times.iter().min()?;
    (times.len() == 2 * ranks as usize).then_some(nanoseconds as f64 / 1e6)
}

fn timed(job: &Job, work: &str, count: u32) -> Sample {
    let command = [&compile("bench", "bench", &["-O2"]), work, &count.to_string()];
    match job.attempt(&[], &command)? {
        Ok(outcome) if outcome.status.success() => Ok(span(outcome.stdout.split_whitespace(), outcome.size)),
        _ => Ok(None),
    }
}

/// Linked to the launcher's own libpmix, which is also the one that the library picks.
fn baseline(launcher: Launcher) -> Result<String, Missing> {
    let own = if launcher == OpenMpi5 { Some(dependency("ompi5/lib")?) } else { None };
    let own =
        own.into_iter().flat_map(|folder| [format!("-L{folder}"), format!("-Wl,-rpath,{folder}")]).collect();
    let flags = [
        own,
        pkg_config(&["--cflags", "--libs", "pmix"])?,
        ["-shared", "-fPIC", "-O2", "-w"].map(str::to_owned).to_vec(),
    ];
    Ok(compile("pmix_baseline", &format!("libbaseline-{launcher:?}.so"), &flags.concat()))
}

/// From the start of a rank's first process, so that the command's own start counts.
fn until_mpi_init(job: &Job, prefix: &[&str], program: &str) -> Sample {
    let command = [&["sh", "-c", "date +%s%N; exec \"$@\"", "sh"], prefix, &[program]].concat();
    let outcome = job.clone().env("LD_LIBRARY_PATH", "").run(&command)?;
    let world = format!(" of {}", outcome.size);
    Ok(span(outcome.stdout.lines().map(|line| line.trim_end_matches(&world)), outcome.size))
}

fn with_open_mpi_5(source: &str) -> Result<String, Missing> {
    Ok(compile(source, &format!("{source}-ompi5"), &harness::flags_of("ompi5")?))
}

impl Bench {
    /// Runs the contenders in turn, and gives each one's time as a ratio to the first's.
    fn compare(&self, title: &str, rounds: usize, contenders: &[Contender<'_>]) -> Test {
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
                println!("  {name:<24} failed");
                continue;
            };
            let (median, ratio) = (median(times), median(times) / median(&samples[0]));
            println!(
                "  {name:<24} median {median:9.2} ms  ({least:.2} to {most:.2}, {} of {rounds} ran)  ratio \
                 {ratio:.2}",
                times.len()
            );
        }
        Ok(())
    }

    fn against_pmix(&self, title: &str, rounds: usize, placement: Placement, work: &str, count: u32) -> Test {
        for launcher in [OpenMpi4, OpenMpi5] {
            let ours = [
                ("PMIx directly".to_owned(), baseline(launcher)?),
                ("pmishim".to_owned(), LIBRARY.to_owned()),
            ];
            let others = self
                .other_libraries
                .iter()
                .map(|path| (path.rsplit('/').next().unwrap().to_owned(), path.clone()));
            let contender = |(name, library): (String, String)| -> Contender<'_> {
                let job = launcher.with(placement).env("TEST_LIBRARY", &library).time_limit(if count > 100 {
                    300
                } else {
                    30
                });
                (name, Box::new(move || timed(&job, work, count)))
            };
            self.compare(
                &format!("{title}; {launcher:?}"),
                rounds,
                &ours.into_iter().chain(others).map(contender).collect::<Vec<_>>(),
            )?;
        }
        Ok(())
    }

    fn exchange(&self) -> Test {
        self.against_pmix(
            "32 ranks, 16 keys each, all read all",
            self.rounds,
            Placement::Blocks(&[32]),
            "all",
            16,
        )?;
        self.against_pmix(
            "32 ranks, 1 key each, all read all",
            self.rounds,
            Placement::Blocks(&[32]),
            "all",
            1,
        )
    }

    fn tree(&self) -> Test {
        self.against_pmix(
            "tree, whole bootstrap, 32 ranks on 1 node",
            self.rounds,
            Placement::Blocks(&[32]),
            "tree",
            0,
        )?;
        self.against_pmix(
            "tree, whole bootstrap, 8 nodes of 1 rank",
            self.rounds,
            Placement::Blocks(&[1; 8]),
            "tree",
            0,
        )
    }

    fn barriers(&self) -> Test {
        let one_node = Placement::Blocks(&[8]);
        self.against_pmix("200 barriers, 8 ranks on 1 node", self.rounds, one_node, "barriers", 200)?;
        self.against_pmix(
            "100 barriers, 5 ranks on 2 nodes",
            self.rounds,
            Placement::UNEVEN,
            "barriers",
            100,
        )?;
        self.against_pmix("500 barriers, 5 ranks on 2 nodes", 1, Placement::UNEVEN, "barriers", 500)
    }

    fn get(&self) -> Test {
        const COUNT: u32 = 1_000_000;
        let map: HashMap<Vec<u8>, Vec<u8>> =
            (0..16).map(|index| (format!("card-0-{index}").into_bytes(), vec![b' '; 257])).collect();
        let look_up_and_copy = || {
            let (start, mut buffer) = (Instant::now(), [0; 1024]);
            for _ in 0..COUNT {
                let value = &map[black_box(&b"card-0-7"[..])];
                black_box(&mut buffer)[..value.len()].copy_from_slice(value);
            }
            Ok(Some(start.elapsed().as_secs_f64() * 1e3))
        };
        let contenders: [Contender<'_>; 3] = [
            ("HashMap and copy".to_owned(), Box::new(look_up_and_copy)),
            ("repeated get".to_owned(), Box::new(|| timed(&Job::alone(), "repeat", COUNT))),
            ("absent key".to_owned(), Box::new(|| timed(&Job::alone(), "absent", COUNT))),
        ];
        self.compare("a million gets", self.rounds, &contenders)
    }

    fn run(&self) -> Test {
        let program = compile("mpi_init", "mpi_init", &pkg_config(&["--cflags", "--libs", "mpich"])?);
        let contender = |name: &str, launcher: Launcher, prefix: &'static [&'static str]| -> Contender<'_> {
            let program = &program;
            let sample = move || until_mpi_init(&launcher.with(Placement::ONE_NODE), prefix, program);
            (name.to_owned(), Box::new(sample))
        };
        let run = &[PMISHIM, "run", "--"];
        let contenders = [
            contender("Hydra", Hydra, &[]),
            contender("run under Hydra", Hydra, run),
            contender("run under Open MPI 4", OpenMpi4, run),
            contender("run under Open MPI 5", OpenMpi5, run),
            contender("run under Slurm's PMIx", SlurmPmix, run),
        ];
        self.compare("MPICH's MPI_Init, 4 ranks", self.rounds, &contenders)
    }

    fn open_mpi(&self) -> Test {
        const MEMORY: &str = "for pid in $(pgrep 'pmishim|signal-probe'); do cat /proc/$pid/smaps_rollup; done | \
            awk '/^Pss:/ { total += $2 } END { printf \"%.1f MB\\n\", total / 1000 }' >&2";
        let program = with_open_mpi_5("mpi_init")?;
        let contender = |name: &str, launcher: Launcher, prefix: &'static [&'static str]| -> Contender<'_> {
            let job = launcher.with(Placement::Blocks(&[16, 16])).env("OMPI_MCA_mpi_yield_when_idle", "1");
            let program = &program;
            (name.to_owned(), Box::new(move || until_mpi_init(&job, prefix, program)))
        };
        let contenders = [
            contender("srun --mpi=pmix", SlurmPmix, &[]),
            contender("run under --mpi=pmi2", SlurmWire, &[PMISHIM, "run", "--"]),
        ];
        self.compare("Open MPI 5's MPI_Init, 32 ranks on 2 nodes", self.rounds, &contenders)?;
        println!("\nproportional set size of a node's server and wrappers");
        for placement in [Placement::Blocks(&[1]), Placement::Blocks(&[32])] {
            let job = SlurmWire.with(placement).env("OMPI_MCA_mpi_yield_when_idle", "1");
            let outcome = job.run(&[PMISHIM, "run", &with_open_mpi_5("mpi_world")?, "shell", MEMORY])?;
            print!("  {:>2} ranks: {}", outcome.size, outcome.stderr);
        }
        Ok(())
    }

    fn open_mpi_starts(&self) -> Test {
        const STARTS: &str = "n=0; for i in $(seq 100); do \
            timeout 30 \"$@\" >ranks && [ $(grep -c '^ok ./4' ranks) = 4 ] && n=$((n + 1)); done; echo $n";
        println!(
            "\nstarts of Open MPI 5 through run that succeeded, of 100 in a row with 4 ranks on 2 nodes"
        );
        let command = [PMISHIM, "run", &with_open_mpi_5("mpi_world")?, "window"];
        for launcher in [Hydra, SlurmLibpmi] {
            let job = launcher.with(Placement::Blocks(&[2, 2])).env("OMPI_MCA_mpi_yield_when_idle", "1");
            let outcome = job.time_limit(1200).run_inside(&["sh", "-c", STARTS, "sh"], &command)?;
            print!("  {launcher:?}: {}{}", outcome.stdout, outcome.stderr);
        }
        Ok(())
    }

    fn preload(&self) -> Test {
        let (_guard, folder) = harness::scratch();
        let empty = format!("{folder}/empty.so");
        harness::output_of(Command::new("cc").args(["-shared", "-x", "c", "/dev/null", "-o", &empty]));
        let contender = |name: &str, library: String| -> Contender<'_> {
            let sample = move || {
                let start = Instant::now();
                let succeeded = (0..200).all(|_| {
                    Command::new("/bin/true")
                        .env_clear()
                        .env("LD_PRELOAD", &library)
                        .status()
                        .unwrap()
                        .success()
                });
                Ok(succeeded.then(|| start.elapsed().as_secs_f64() * 1e3))
            };
            (name.to_owned(), Box::new(sample))
        };
        let title =
            format!("200 runs of true; the library has {} bytes", std::fs::metadata(LIBRARY).unwrap().len());
        self.compare(
            &title,
            self.rounds,
            &[contender("empty C library", empty), contender("pmishim", LIBRARY.to_owned())],
        )
    }

    fn scale(&self) -> Test {
        println!("\none node of a simulated job: its gets, and one rank's memory and processor time");
        for (pattern, per_node) in [("all", 1), ("all", 128), ("tree", 1), ("tree", 128)] {
            for size in [10_000, 100_000, 1_000_000] {
                println!(
                    "  {pattern:<4} {size:>7} ranks, {per_node:>3} per node: {}",
                    simulate(pattern, size, per_node)?
                );
            }
        }
        Ok(())
    }

    fn starts(&self) -> Test {
        const STARTS: &str = "n=0; for i in $(seq 200); do \
            [ $(timeout 30 \"$@\" | grep -c '^ok ./4') = 4 ] && n=$((n + 1)); done; echo $n";
        println!("\nstarts that succeeded, of 200 in a row with 4 ranks on 2 nodes");
        use Launcher::{Cray, HydraPort, OpenMpi402, SlurmLibpmi2};
        for launcher in [
            OpenMpi4,
            OpenMpi5,
            OpenMpi402,
            SlurmPmix,
            SlurmWire,
            SlurmLibpmi,
            SlurmLibpmi2,
            Hydra,
            HydraPort,
            Cray,
        ] {
            let job = launcher.with(Placement::Blocks(&[2, 2])).time_limit(1200);
            let outcome = job.run_inside(&["sh", "-c", STARTS, "sh"], &[&client("flux_replay")])?;
            print!("  {launcher:?}: {}{}", outcome.stdout, outcome.stderr);
        }
        Ok(())
    }
}
