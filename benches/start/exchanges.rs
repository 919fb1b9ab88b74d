//! Puts, barriers and gets, against each launcher's own client.

use crate::Bench;
use crate::comparison::{Contender, compare, working};
use crate::harness::Launcher::{self, OpenMpi4, OpenMpi5, SlurmPmix, SlurmWire};
use crate::harness::Placement::{self, Blocks};
use crate::harness::{
    LIBRARY, Missing, PMISHIM, Test, compile, dependency, pkg_config, system_library, words,
};

/// A job, and its work in `tests/c/bench.c`.
#[derive(Clone, Copy)]
struct Work {
    placement: Placement,
    name: &'static str,
    count: u32,
}

impl Work {
    fn all_read_all(counts: &'static [u32], keys: u32) -> Self {
        Self { placement: Blocks(counts), name: "all", count: keys }
    }

    fn barriers(counts: &'static [u32], count: u32) -> Self {
        Self { placement: Blocks(counts), name: "barriers", count }
    }

    fn title(self) -> String {
        let what = match self.name {
            "all" => format!("{} keys each, all read all", self.count),
            "barriers" => format!("{} barriers", self.count),
            _ => "Flux's tree, whole bootstrap".to_owned(),
        };
        format!("ranks on each node {:?}, {what}", self.placement.counts())
    }

    fn by(self, name: &str, launcher: Launcher, prefix: &[&str], library: &str) -> Contender<'static> {
        let seconds = if self.count > 100 { 300 } else { 60 };
        let job = launcher.with(self.placement).env("TEST_LIBRARY", library).time_limit(seconds);
        working(name, job, prefix, self.name, self.count)
    }
}

/// Each baseline is a name and a library. Under Open MPI 5 it matters much which libpmix that is linked to.
fn baselines(launcher: Launcher) -> Result<Vec<(&'static str, String)>, Missing> {
    if launcher == SlurmWire {
        system_library("libpmi2.so.0")?;
        let library = compile("pmi2_baseline", "libpmi2_baseline.so", &words("-shared -fPIC -O2 -w -lpmi2"));
        return Ok(vec![("Slurm's libpmi2", library)]);
    }
    let systems = ("PMIx, the system's", pmix_baseline("libbaseline.so", Vec::new())?);
    if launcher != OpenMpi5 {
        return Ok(vec![systems]);
    }
    let folder = dependency("ompi5/lib")?;
    let flags = vec![format!("-L{folder}"), format!("-Wl,-rpath,{folder},--disable-new-dtags")];
    Ok(vec![("PMIx, the launcher's", pmix_baseline("libbaseline-ompi5.so", flags)?), systems])
}

fn pmix_baseline(name: &str, mut flags: Vec<String>) -> Result<String, Missing> {
    flags.extend(pkg_config(&["--cflags", "--libs", "pmix"])?);
    flags.extend(words("-shared -fPIC -O2 -w"));
    // Open MPI 5's daemons export their own library path, which this kind of rpath outranks.
    flags.push(format!(
        "-Wl,-rpath,{},--disable-new-dtags",
        pkg_config(&["--variable=libdir", "pmix"])?.concat()
    ));
    Ok(compile("pmix_baseline", name, &flags))
}

fn contenders(bench: &Bench, launcher: Launcher, work: Work) -> Result<Vec<Contender<'static>>, Missing> {
    let mut contenders = Vec::new();
    for (name, library) in baselines(launcher)? {
        contenders.push(work.by(name, launcher, &[], &library));
    }
    contenders.push(work.by("pmishim", launcher, &[], LIBRARY));
    for path in &bench.other_libraries {
        contenders.push(work.by(path.rsplit('/').next().unwrap(), launcher, &[], path));
    }
    Ok(contenders)
}

fn against_pmix(bench: &Bench, rounds: usize, work: Work) -> Test {
    for launcher in [OpenMpi4, OpenMpi5] {
        compare(&format!("{}; {launcher:?}", work.title()), rounds, &contenders(bench, launcher, work)?)?;
    }
    Ok(())
}

pub fn exchange(bench: &Bench) -> Test {
    against_pmix(bench, bench.rounds, Work::all_read_all(&[32], 16))?;
    against_pmix(bench, bench.rounds, Work::all_read_all(&[32], 1))?;
    against_pmix(bench, bench.rounds, Work::all_read_all(&[16, 16], 16))
}

pub fn tree(bench: &Bench) -> Test {
    for placement in [Blocks(&[32]), Blocks(&[1; 8])] {
        against_pmix(bench, bench.rounds, Work { placement, name: "tree", count: 0 })?;
    }
    Ok(())
}

pub fn barriers(bench: &Bench) -> Test {
    against_pmix(bench, bench.rounds, Work::barriers(&[8], 200))?;
    against_pmix(bench, bench.rounds, Work::barriers(&[3, 2], 100))?;
    against_pmix(bench, bench.rounds.min(3), Work::barriers(&[3, 2], 500))
}

/// With one reader on each node, Slurm's library shows the least that asking once per node can cost.
pub fn wire(bench: &Bench) -> Test {
    let work = Work::all_read_all(&[8, 8], 16);
    let mut contenders = contenders(bench, SlurmWire, work)?;
    for (_, library) in baselines(SlurmWire)? {
        contenders.push(Work { name: "every-eighth", ..work }.by(
            "libpmi2, a reader per node",
            SlurmWire,
            &[],
            &library,
        ));
    }
    compare(&format!("{}; SlurmWire", work.title()), bench.rounds, &contenders)
}

const RUN: &[&str] = &[PMISHIM, "run", "--"];

/// Clients behind `run`, against the same work done with the launcher's own service.
pub fn front(bench: &Bench) -> Test {
    let client = pmix_baseline("libbaseline.so", Vec::new())?;
    let (exchange, barriers) = (Work::all_read_all(&[8, 8], 16), Work::barriers(&[3, 2], 100));
    for work in [exchange, barriers] {
        let contenders = [
            work.by("PMIx, srun --mpi=pmix", SlurmPmix, &[], &client),
            // The only store that the server of `run` uses.
            work.by("the same with gds=hash", SlurmPmix, &["env", "PMIX_MCA_gds=hash"], &client),
            work.by("PMIx, run under pmi2", SlurmWire, RUN, &client),
            work.by("PMI-1, run under pmix", SlurmPmix, RUN, LIBRARY),
        ];
        compare(&work.title(), bench.rounds, &contenders)?;
    }
    let slurms = &baselines(SlurmWire)?[0].1;
    // This kind of rpath outranks the library path that `run` sets.
    let folder = system_library("libpmi2.so.0")?.replace("/libpmi2.so.0", "");
    let flags = format!("-shared -fPIC -O2 -w -lpmi2 -Wl,-rpath,{folder},--disable-new-dtags");
    let bound = compile("pmi2_baseline", "libpmi2_bound.so", &words(&flags));
    let contenders = [
        exchange.by("Slurm's libpmi2", SlurmWire, &[], slurms),
        exchange.by("the same client behind run", SlurmWire, RUN, slurms),
        exchange.by("kept on libpmi2, behind run", SlurmWire, &[PMISHIM, "run", "--serve", "pmi"], &bound),
    ];
    compare(&format!("a PMI-2 client, {}", exchange.title()), bench.rounds, &contenders)
}

/// Each ratio is the cost of ten times the keys, ranks or barriers.
pub fn growth(bench: &Bench) -> Test {
    let pairs = [
        [Work::all_read_all(&[4, 4], 16), Work::all_read_all(&[4, 4], 160)],
        [Work::all_read_all(&[4, 4], 16), Work::all_read_all(&[40, 40], 16)],
        [Work::barriers(&[8], 200), Work::barriers(&[8], 2000)],
        [Work::barriers(&[3, 2], 50), Work::barriers(&[3, 2], 500)],
    ];
    for (launcher, prefix) in [(OpenMpi4, &[][..]), (OpenMpi5, &[]), (SlurmWire, &[]), (SlurmPmix, RUN)] {
        for pair in pairs {
            let contenders = pair.map(|work| work.by(&work.title(), launcher, prefix, LIBRARY));
            compare(
                &format!(
                    "ten times the work; {launcher:?}{}",
                    if prefix.is_empty() { "" } else { ", behind run" }
                ),
                bench.rounds.min(3),
                &contenders,
            )?;
        }
    }
    Ok(())
}
