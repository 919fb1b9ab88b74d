//! Starts a job under a real launcher, in a private cluster of network namespaces.

use std::fs::File;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::RwLock;

use super::{
    LIBRARY, Launcher, Missing, Outcome, Placement, ROOT, on_path, root, scratch, shared_library, words,
};

/// How `timeout --verbose` says that it has ended its command.
const TIME_LIMIT_NOTICE: &str = "timeout: sending signal TERM to command";

/// A larger job is exclusive.
pub(super) const MOST_RANKS_BESIDE_OTHERS: u32 = 32;

/// An exclusive job holds this for writing, and every other job for reading.
static MACHINE: RwLock<()> = RwLock::new(());

#[derive(Clone)]
pub struct Job {
    launcher: Launcher,
    placement: Placement,
    rank_variables: Vec<String>,
    launcher_variables: Vec<String>,
    launcher_options: Vec<String>,
    slurm_setting: String,
    seconds: u32,
    exclusive: bool,
    launcher_may_hang: bool,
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
            slurm_setting: String::new(),
            seconds: 90,
            exclusive: placement.size() > MOST_RANKS_BESIDE_OTHERS,
            launcher_may_hang: false,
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

    /// A line for slurm.conf.
    pub fn slurm_setting(self, line: &str) -> Self {
        Self { slurm_setting: line.to_owned(), ..self }
    }

    /// For a job so heavy that it would make the others run into their limits.
    pub fn exclusive(self) -> Self {
        Self { exclusive: true, ..self }
    }

    /// A job that reaches this limit fails its test.
    pub fn time_limit(self, seconds: u32) -> Self {
        Self { seconds, ..self }
    }

    /// Open MPI's mpirun sometimes hangs when a job ends with a fence pending. This kills the launcher once
    /// every rank has ended, and the job then `fails`. The ranks must be clients built on `client.h`.
    pub fn launcher_may_hang(self) -> Self {
        Self { launcher_may_hang: true, ..self }
    }

    #[track_caller]
    pub fn run(&self, command: &[&str]) -> Result<Outcome, Missing> {
        self.run_inside(&[], command)
    }

    /// `driver` gets the whole launcher command as its arguments, on the cluster's head node.
    #[track_caller]
    pub fn run_inside(&self, driver: &[&str], command: &[&str]) -> Result<Outcome, Missing> {
        match self.attempt(driver, command)? {
            Ok(outcome) => Ok(outcome),
            Err(why) => panic!("{why}"),
        }
    }

    /// A job that never started, or that the time limit ended, has no outcome that a test could take for
    /// the failure that it expects. The inner error says which it was.
    pub fn attempt(&self, driver: &[&str], command: &[&str]) -> Result<Result<Outcome, String>, Missing> {
        let (_guard, folder) = scratch();
        let mut line = self.cluster_words(driver)?;
        line.extend(["sh", "-c", ": >started; exec \"$@\"", "sh"].map(String::from));
        // The suite may itself run with signals ignored, as under nohup.
        line.extend(words(&format!("timeout --verbose -k 2 {} env --default-signal", self.seconds)));
        line.extend(self.launcher_variables.clone());
        line.extend(driver.iter().map(ToString::to_string));
        line.extend(self.launcher_words()?);
        line.push("env".to_owned());
        line.extend(self.variables_of_ranks(&folder));
        line.extend(command.iter().map(ToString::to_string));

        let outcome = Outcome {
            command: line.join(" "),
            size: self.placement.size(),
            status: self.execute(&line, &folder),
            stdout: read_text(&format!("{folder}/stdout")),
            stderr: read_text(&format!("{folder}/stderr")),
        };
        if !Path::new(&folder).join("started").exists() {
            return Ok(Err(format!("the job was never started\n{outcome}")));
        }
        if outcome.stderr.contains(TIME_LIMIT_NOTICE) {
            return Ok(Err(format!("the job ran into the time limit of {} s\n{outcome}", self.seconds)));
        }
        Ok(Ok(outcome))
    }

    fn cluster_words(&self, driver: &[&str]) -> Result<Vec<String>, Missing> {
        if self.launcher == Launcher::None {
            return Ok(Vec::new());
        }
        root()?;
        on_path("ip")?;
        on_path("slurmctld")?;
        let needs_slurm = self.launcher.is_srun() || !driver.is_empty();
        Ok(vec![
            "env".to_owned(),
            format!("WITH_SLURM_DAEMONS={}", u8::from(needs_slurm)),
            format!("{ROOT}/tests/cluster/with-slurm"),
            self.placement.counts().len().to_string(),
        ])
    }

    fn launcher_words(&self) -> Result<Vec<String>, Missing> {
        let mut line = Vec::new();
        if self.launcher_may_hang {
            line.push(format!("{ROOT}/tests/cluster/until-ranks-end"));
            line.push(self.placement.size().to_string());
        }
        line.extend(self.launcher.command_line(self.placement)?);
        line.extend(self.launcher_options.clone());
        Ok(line)
    }

    fn variables_of_ranks(&self, folder: &str) -> Vec<String> {
        let mut variables = vec![format!("TEST_LIBRARY={LIBRARY}")];
        if self.launcher_may_hang {
            variables.push(format!("TEST_PID_FILE={folder}/rank-pids"));
        }
        if matches!(self.launcher, Launcher::SlurmLibpmi2 | Launcher::SlurmLinks) {
            variables.push(format!("PMISHIM_BACKEND={}", self.launcher.backend()));
        }
        if self.launcher.backend() == "cray" {
            let library = if self.launcher == Launcher::CrayWithoutAllgather {
                shared_library("cray_standin", "libcray-plain.so", &["-DNO_ALLGATHER"])
            } else {
                shared_library("cray_standin", "libcray.so", &[])
            };
            variables.push(format!("PMISHIM_CRAY_LIBRARY={library}"));
            variables.push(format!("STANDIN_DIR={folder}"));
        }
        // These come last, so that they win.
        variables.extend(self.rank_variables.clone());
        variables
    }

    fn execute(&self, line: &[String], folder: &str) -> ExitStatus {
        let mut process = Command::new(&line[0]);
        process.args(&line[1..]).current_dir(folder).env_clear();
        // `ci/test` sets the last two.
        for name in ["PATH", "HOME", "HWLOC_COMPONENTS", "UCX_MEM_EVENTS"] {
            process.envs(std::env::var(name).map(|value| (name, value)));
        }
        process.env("XDG_CACHE_HOME", concat!(env!("CARGO_TARGET_TMPDIR"), "/cache"));
        process.env("XDG_CONFIG_HOME", format!("{folder}/config"));
        process.env("OMPI_ALLOW_RUN_AS_ROOT", "1").env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
        process.env("WITH_SLURM_CPUS", self.placement.most_on_a_node().to_string());
        process.env("WITH_SLURM_CONF", &self.slurm_setting);
        process.stdin(Stdio::null());
        process.stdout(open_to_append(&format!("{folder}/stdout")));
        process.stderr(open_to_append(&format!("{folder}/stderr")));
        if self.exclusive {
            let _turn = MACHINE.write();
            process.status().unwrap()
        } else {
            let _turn = MACHINE.read();
            process.status().unwrap()
        }
    }
}

fn open_to_append(path: &str) -> File {
    File::options().create(true).append(true).open(path).unwrap()
}

fn read_text(path: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned()
}
