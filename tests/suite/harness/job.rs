//! Starts a job under a real launcher, in a private cluster of network namespaces.

use std::fs::File;
use std::process::{Command, Stdio};

use parking_lot::RwLock;

use super::{
    LIBRARY, Missing, Outcome, ROOT, dependency, on_path, root, scratch, shared_library, system_library,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    None,
    OpenMpi4,
    OpenMpi5,
    /// It has the PMIx 3.1.4 server of flux-core#2684.
    OpenMpi402,
    SlurmPmix,
    SlurmWire,
    SlurmLibpmi,
    SlurmLibpmi2,
    Hydra,
    HydraPort,
    /// From MPICH 5. The others are Debian's.
    Hydra5,
    /// `srun --mpi=cray_shasta`, with the stand-in for Cray's library.
    Cray,
    CrayWithoutAllgather,
}

/// How many ranks go to each node.
#[derive(Clone, Copy, Debug)]
pub enum Placement {
    Blocks(&'static [u32]),
    /// Round the nodes, which must come out at these counts.
    Cyclic(&'static [u32]),
}

impl Placement {
    pub const ONE_NODE: Self = Self::Blocks(&[4]);
    pub const UNEVEN: Self = Self::Blocks(&[3, 2]);
    pub const CYCLIC: Self = Self::Cyclic(&[3, 2, 2]);

    pub fn counts(self) -> &'static [u32] {
        let (Self::Blocks(counts) | Self::Cyclic(counts)) = self;
        counts
    }

    pub fn size(self) -> u32 {
        self.counts().iter().sum()
    }
}

#[derive(Clone)]
pub struct Job {
    launcher: Launcher,
    placement: Placement,
    rank_variables: Vec<String>,
    launcher_variables: Vec<String>,
    launcher_options: Vec<String>,
    seconds: u32,
    exclusive: bool,
}

impl Launcher {
    pub fn with(self, placement: Placement) -> Job {
        let placement = if self == Self::None { Placement::Blocks(&[1]) } else { placement };
        Job {
            launcher: self,
            placement,
            rank_variables: Vec::new(),
            launcher_variables: Vec::new(),
            launcher_options: Vec::new(),
            seconds: 90,
            exclusive: placement.size() > 32,
        }
    }

    pub fn backend(self) -> &'static str {
        match self {
            Self::None => "singleton",
            Self::OpenMpi4 | Self::OpenMpi5 | Self::OpenMpi402 | Self::SlurmPmix => "pmix",
            Self::SlurmWire | Self::Hydra | Self::HydraPort | Self::Hydra5 => "wire",
            Self::SlurmLibpmi => "libpmi",
            Self::SlurmLibpmi2 => "libpmi2",
            Self::Cray | Self::CrayWithoutAllgather => "cray",
        }
    }
}

impl Job {
    /// One process, with no launcher and no cluster.
    pub fn alone() -> Self {
        Launcher::None.with(Placement::ONE_NODE)
    }

    /// Sets a variable for the ranks only.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.rank_variables.push(format!("{name}={value}"));
        self
    }

    pub fn launcher_env(mut self, name: &str, value: &str) -> Self {
        self.launcher_variables.push(format!("{name}={value}"));
        self
    }

    pub fn option(mut self, option: &str) -> Self {
        self.launcher_options.push(option.to_owned());
        self
    }

    /// For a job so heavy that it would make the others run into their limits.
    pub fn exclusive(self) -> Self {
        Self { exclusive: true, ..self }
    }

    pub fn time_limit(self, seconds: u32) -> Self {
        Self { seconds, ..self }
    }

    fn launcher_words(&self) -> Result<Vec<String>, Missing> {
        let (counts, size) = (self.placement.counts(), self.placement.size());
        let cyclic = matches!(self.placement, Placement::Cyclic(_));
        let rsh = format!("{ROOT}/tests/cluster/node-rsh");
        let hosts = |slots: &dyn Fn(u32) -> u32| {
            (1..)
                .zip(counts)
                .map(|(node, &count)| format!("n{node}:{}", slots(count)))
                .collect::<Vec<_>>()
                .join(",")
        };
        let mpirun = |program: String, agent: &str| {
            let placing = format!(
                "--oversubscribe --bind-to none --map-by {} -n {size} --host",
                if cyclic { "node" } else { "slot" }
            );
            [vec![program], words(agent), vec![rsh.clone()], words(&placing), vec![hosts(&|count| count)]]
                .concat()
        };
        let srun = |plugin: &str| -> Result<Vec<String>, Missing> {
            let spread = counts.iter().max().unwrap() - counts.iter().min().unwrap();
            let distribution = if cyclic {
                "cyclic".to_owned()
            } else if spread > 1 {
                format!("plane={}", counts[0])
            } else {
                "block".to_owned()
            };
            Ok(words(&format!(
                "{} -Q --mpi={plugin} -N{} -n{size} -m {distribution}",
                on_path("srun")?,
                counts.len()
            )))
        };
        let hydra = |program: String, option: &str| -> Result<Vec<String>, Missing> {
            let (start, hosts) = (
                format!("{program} {option} -n {size} -launcher ssh -launcher-exec"),
                hosts(&|count| if cyclic { 1 } else { count }),
            );
            Ok([words(&start), vec![rsh.clone(), "-hosts".to_owned(), hosts]].concat())
        };
        Ok(match self.launcher {
            Launcher::None => Vec::new(),
            Launcher::OpenMpi4 => mpirun(on_path("mpirun.openmpi")?, "--mca plm_rsh_agent"),
            Launcher::OpenMpi402 => mpirun(dependency("ompi402/bin/mpirun")?, "--mca plm_rsh_agent"),
            Launcher::OpenMpi5 => mpirun(dependency("ompi5/bin/mpirun")?, "--prtemca plm_ssh_agent"),
            Launcher::SlurmPmix => srun("pmix")?,
            Launcher::SlurmWire => srun("pmi2")?,
            Launcher::SlurmLibpmi2 => system_library("libpmi2.so.0").and(srun("pmi2"))?,
            Launcher::SlurmLibpmi => system_library("libpmi.so.0").and(srun("none"))?,
            Launcher::Cray | Launcher::CrayWithoutAllgather => srun("cray_shasta")?,
            Launcher::Hydra => hydra(on_path("mpiexec.hydra")?, "")?,
            Launcher::Hydra5 => hydra(dependency("mpich5/bin/mpiexec.hydra")?, "")?,
            Launcher::HydraPort => hydra(on_path("mpiexec.hydra")?, "-pmi-port")?,
        })
    }

    /// What the back end under test needs that its launcher does not set.
    fn backend_variables(&self, folder: &str) -> Vec<String> {
        let cray = |name, flags| {
            vec![
                format!("PMISHIM_CRAY_LIBRARY={}", shared_library("cray_standin", name, flags)),
                format!("STANDIN_DIR={folder}"),
            ]
        };
        match self.launcher {
            Launcher::SlurmLibpmi2 => vec!["PMISHIM_BACKEND=libpmi2".to_owned()],
            Launcher::Cray => cray("libcray.so", &[]),
            Launcher::CrayWithoutAllgather => cray("libcray-plain.so", &["-DNO_ALLGATHER"]),
            _ => Vec::new(),
        }
    }

    pub fn run(&self, command: &[&str]) -> Result<Outcome, Missing> {
        self.run_inside(&[], command)
    }

    /// `driver` gets the whole launcher command as its arguments, on the cluster's head node.
    pub fn run_inside(&self, driver: &[&str], command: &[&str]) -> Result<Outcome, Missing> {
        let (_guard, folder) = scratch();
        let mut line: Vec<String> = Vec::new();
        if self.launcher != Launcher::None {
            root().and(on_path("slurmctld")).and(on_path("ip"))?;
            line.extend([
                format!("{ROOT}/tests/cluster/with-slurm"),
                self.placement.counts().len().to_string(),
            ]);
        }
        line.extend(words(&format!("timeout -k 2 {} env", self.seconds)));
        line.extend(
            self.launcher_variables.iter().cloned().chain(driver.iter().map(|&word| word.to_owned())),
        );
        line.extend(
            [
                self.launcher_words()?,
                self.launcher_options.clone(),
                vec!["env".to_owned(), format!("TEST_LIBRARY={LIBRARY}")],
            ]
            .concat(),
        );
        line.extend([self.backend_variables(&folder), self.rank_variables.clone()].concat());
        line.extend(command.iter().map(|&word| word.to_owned()));

        let [stdout, stderr] = ["stdout", "stderr"].map(|name| format!("{folder}/{name}"));
        let mut process = Command::new(&line[0]);
        process
            .args(&line[1..])
            .current_dir(&folder)
            .env_clear()
            .envs(["PATH", "HOME"].map(|name| (name, std::env::var(name).unwrap())));
        process.env("OMPI_ALLOW_RUN_AS_ROOT", "1").env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
        process.env("WITH_SLURM_CPUS", self.placement.counts().iter().max().unwrap().to_string());
        static MACHINE: RwLock<()> = RwLock::new(());
        let _turn = if self.exclusive { (Some(MACHINE.write()), None) } else { (None, Some(MACHINE.read())) };
        let append = |path| File::options().create(true).append(true).open(path).unwrap();
        let status =
            process.stdin(Stdio::null()).stdout(append(&stdout)).stderr(append(&stderr)).status().unwrap();
        let [stdout, stderr] =
            [stdout, stderr].map(|path| String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned());
        Ok(Outcome { command: line.join(" "), size: self.placement.size(), status, stdout, stderr })
    }
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}
