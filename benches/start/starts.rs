//! Whole starts of real MPI libraries: how long they take, and how many succeed.

use crate::Bench;
use crate::comparison::{Contender, Sample, compare, span};
use crate::harness::Launcher::{self, Hydra, Hydra5, OpenMpi4, OpenMpi5, SlurmLibpmi, SlurmPmix, SlurmWire};
use crate::harness::{self, Job, Missing, PMISHIM, Placement, Test, client, compile, pkg_config};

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

fn on_one_node<'a>(name: &str, launcher: Launcher, prefix: &'a [&str], program: &'a str) -> Contender<'a> {
    let sample = move || until_mpi_init(&launcher.with(Placement::Blocks(&[8])), prefix, program);
    (name.to_owned(), Box::new(sample))
}

pub fn run(bench: &Bench) -> Test {
    let program = compile("mpi_init", "mpi_init", &pkg_config(&["--cflags", "--libs", "mpich"])?);
    let run = &[PMISHIM, "run", "--"];
    let contenders = [
        on_one_node("Hydra", Hydra, &[], &program),
        // The least that a prefix costs if it stays beside the program.
        on_one_node("timeout under Hydra", Hydra, &["timeout", "--foreground", "60"], &program),
        on_one_node("run under Hydra", Hydra, run, &program),
        on_one_node("run under Open MPI 4", OpenMpi4, run, &program),
        on_one_node("run under Open MPI 5", OpenMpi5, run, &program),
        on_one_node("run under Slurm's PMIx", SlurmPmix, run, &program),
    ];
    compare("MPICH 4.0's MPI_Init, 8 ranks", bench.rounds, &contenders)?;

    // Its own Hydra reads the node's topology once, for all ranks.
    let program = compile("mpi_init", "mpi_init-mpich5", &harness::flags_of("mpich5")?);
    let contenders = [
        on_one_node("Hydra", Hydra5, &[], &program),
        on_one_node("run under Hydra", Hydra5, run, &program),
        on_one_node("run under Slurm's PMIx", SlurmPmix, run, &program),
    ];
    compare("MPICH 5's MPI_Init, 8 ranks", bench.rounds, &contenders)
}

/// `PMI_TIME` gives Slurm's libpmi, with four ranks, the delays that it has with a thousand.
pub fn plain_srun(bench: &Bench) -> Test {
    let program = with_open_mpi_5("mpi_init")?;
    let contender = |name: &str, launcher: Launcher, prefix: &'static [&'static str]| -> Contender<'_> {
        let job = launcher.with(Placement::Blocks(&[2, 2])).env("PMI_TIME", "125000");
        let (job, program) = (job.env("OMPI_MCA_mpi_yield_when_idle", "1"), &program);
        (name.to_owned(), Box::new(move || until_mpi_init(&job, prefix, program)))
    };
    let contenders = [
        contender("srun --mpi=pmix", SlurmPmix, &[]),
        contender("run under plain srun", SlurmLibpmi, &[PMISHIM, "run", "--"]),
    ];
    compare("Open MPI 5's MPI_Init, 4 ranks on 2 nodes", bench.rounds, &contenders)
}

/// Python with mpi4py, until its first collective is over.
pub fn application(bench: &Bench) -> Test {
    const PROGRAM: &str = "from mpi4py import MPI; import time; MPI.COMM_WORLD.allreduce(1); \
        print(f'{time.time_ns()} of {MPI.COMM_WORLD.size}\\n', end='')";
    let python = harness::dependency("mpi4py-ompi/bin/python")?;
    let contender = |name: &str, launcher: Launcher, prefix: &[&'static str]| -> Contender<'_> {
        let job = launcher.with(Placement::Blocks(&[32; 4])).time_limit(300).env("OMPI_MCA_pml", "ob1");
        let job = job.env("OMPI_MCA_mpi_yield_when_idle", "1");
        let prefix = [prefix, &[&python, "-c"]].concat();
        (name.to_owned(), Box::new(move || until_mpi_init(&job, &prefix, PROGRAM)))
    };
    let contenders = [
        contender("srun --mpi=pmix", SlurmPmix, &[]),
        contender("run under plain srun", SlurmLibpmi, &[PMISHIM, "run", "--"]),
    ];
    compare("mpi4py on Open MPI 5, 128 ranks on 4 nodes", bench.rounds.min(3), &contenders)
}

/// The processor time of a task that uses no PMI, with all that it starts.
pub fn idle_task(bench: &Bench) -> Test {
    const RUNS: u32 = 20;
    let program = compile("cpu_time", "cpu_time", &["-O2"]);
    for job in [Job::alone(), SlurmLibpmi.with(Placement::Blocks(&[16]))] {
        let contender = |name: &str, command: &'static [&'static str]| -> Contender<'_> {
            let (job, program, runs) = (&job, &program, RUNS.to_string());
            let sample = move || {
                let outcome = job.run(&[&[program, runs.as_str()], command].concat())?;
                let total: f64 = outcome.stdout.lines().filter_map(|line| line.parse::<f64>().ok()).sum();
                Ok(outcome.status.success().then_some(total / f64::from(outcome.size * RUNS)))
            };
            (name.to_owned(), Box::new(sample))
        };
        let contenders = [
            contender("true", &["true"]),
            contender("timeout 9 true", &["timeout", "9", "true"]),
            contender("pmishim --version", &[PMISHIM, "--version"]),
            contender("run -- true", &[PMISHIM, "run", "--", "true"]),
        ];
        compare(
            "processor time for one task: alone, and then of 16 on a node under plain srun",
            bench.rounds,
            &contenders,
        )?;
    }
    Ok(())
}

pub fn open_mpi(bench: &Bench) -> Test {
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
    compare("Open MPI 5's MPI_Init, 32 ranks on 2 nodes", bench.rounds, &contenders)?;
    println!("\nproportional set size of a node's server and wrappers");
    for placement in [Placement::Blocks(&[1]), Placement::Blocks(&[32])] {
        let job = SlurmWire.with(placement).env("OMPI_MCA_mpi_yield_when_idle", "1");
        let outcome = job.run(&[PMISHIM, "run", &with_open_mpi_5("mpi_world")?, "shell", MEMORY])?;
        print!("  {:>2} ranks: {}", outcome.size, outcome.stderr);
    }
    Ok(())
}

pub fn open_mpi_starts(_: &Bench) -> Test {
    const STARTS: &str = "n=0; for i in $(seq 100); do \
        timeout 30 \"$@\" >ranks && [ $(grep -c '^ok ./4' ranks) = 4 ] && n=$((n + 1)); done; echo $n";
    println!("\nstarts of Open MPI 5 through run that succeeded, of 100 in a row with 4 ranks on 2 nodes");
    let command = [PMISHIM, "run", &with_open_mpi_5("mpi_world")?, "window"];
    for launcher in [Hydra, SlurmLibpmi] {
        let job = launcher.with(Placement::Blocks(&[2, 2])).env("OMPI_MCA_mpi_yield_when_idle", "1");
        let outcome = job.time_limit(1200).run_inside(&["sh", "-c", STARTS, "sh"], &command)?;
        print!("  {launcher:?}: {}{}", outcome.stdout, outcome.stderr);
    }
    Ok(())
}

pub fn starts(_: &Bench) -> Test {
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
