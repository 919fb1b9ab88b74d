//! The launchers, and the command line that makes each one place ranks on the private cluster.

use super::{Missing, ROOT, dependency, on_path, system_library, words};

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
    /// Plain srun, where only `pmishim run` and its links can start a job.
    SlurmLinks,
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
        match self {
            Self::Blocks(counts) | Self::Cyclic(counts) => counts,
        }
    }

    pub fn size(self) -> u32 {
        self.counts().iter().sum()
    }

    pub fn most_on_a_node(self) -> u32 {
        *self.counts().iter().max().unwrap()
    }

    fn fewest_on_a_node(self) -> u32 {
        *self.counts().iter().min().unwrap()
    }
}

impl Launcher {
    pub fn backend(self) -> &'static str {
        match self {
            Self::None => "singleton",
            Self::OpenMpi4 | Self::OpenMpi5 | Self::OpenMpi402 | Self::SlurmPmix => "pmix",
            Self::SlurmWire | Self::Hydra | Self::HydraPort | Self::Hydra5 => "wire",
            Self::SlurmLibpmi => "libpmi",
            Self::SlurmLibpmi2 => "libpmi2",
            Self::SlurmLinks => "links",
            Self::Cray | Self::CrayWithoutAllgather => "cray",
        }
    }

    pub(super) fn is_srun(self) -> bool {
        use Launcher::*;
        !matches!(self, None | OpenMpi4 | OpenMpi5 | OpenMpi402 | Hydra | HydraPort | Hydra5)
    }

    /// Everything that comes before the ranks' command.
    pub(super) fn command_line(self, placement: Placement) -> Result<Vec<String>, Missing> {
        let line = match self {
            Self::None => Vec::new(),
            Self::OpenMpi4 => mpirun(on_path("mpirun.openmpi")?, "--mca plm_rsh_agent", placement),
            Self::OpenMpi402 => mpirun(dependency("ompi402/bin/mpirun")?, "--mca plm_rsh_agent", placement),
            Self::OpenMpi5 => mpirun(dependency("ompi5/bin/mpirun")?, "--prtemca plm_ssh_agent", placement),
            Self::SlurmPmix => srun("pmix", placement)?,
            Self::SlurmWire => srun("pmi2", placement)?,
            Self::SlurmLibpmi => {
                system_library("libpmi.so.0")?;
                srun("none", placement)?
            }
            Self::SlurmLinks => srun("none", placement)?,
            Self::SlurmLibpmi2 => {
                system_library("libpmi2.so.0")?;
                srun("pmi2", placement)?
            }
            Self::Cray | Self::CrayWithoutAllgather => srun("cray_shasta", placement)?,
            Self::Hydra => hydra(on_path("mpiexec.hydra")?, "", placement),
            Self::Hydra5 => hydra(dependency("mpich5/bin/mpiexec.hydra")?, "", placement),
            Self::HydraPort => hydra(on_path("mpiexec.hydra")?, "-pmi-port", placement),
        };
        Ok(line)
    }
}

fn mpirun(program: String, ssh_option: &str, placement: Placement) -> Vec<String> {
    let map_by = match placement {
        Placement::Blocks(_) => "slot",
        Placement::Cyclic(_) => "node",
    };
    let size = placement.size();
    let hosts = host_list(placement.counts());
    let mut line = vec![program];
    line.extend(words(&format!("--oversubscribe --bind-to none --map-by {map_by} -n {size} --host {hosts}")));
    line.extend(words(ssh_option));
    line.push(ssh_stand_in());
    line
}

fn srun(plugin: &str, placement: Placement) -> Result<Vec<String>, Missing> {
    let is_even = placement.most_on_a_node() - placement.fewest_on_a_node() <= 1;
    let distribution = match placement {
        Placement::Cyclic(_) => "cyclic".to_owned(),
        Placement::Blocks(_) if is_even => "block".to_owned(),
        Placement::Blocks(counts) => format!("plane={}", counts[0]),
    };
    let nodes = placement.counts().len();
    let size = placement.size();
    let mut line = vec![on_path("srun")?];
    line.extend(words(&format!("-Q --mpi={plugin} -N{nodes} -n{size} -m {distribution}")));
    Ok(line)
}

fn hydra(program: String, option: &str, placement: Placement) -> Vec<String> {
    let hosts = match placement {
        Placement::Blocks(counts) => host_list(counts),
        // Hydra goes round the list until it has placed every rank.
        Placement::Cyclic(counts) => host_list(&vec![1; counts.len()]),
    };
    let size = placement.size();
    let mut line = vec![program];
    line.extend(words(&format!("{option} -n {size} -hosts {hosts} -launcher ssh -launcher-exec")));
    line.push(ssh_stand_in());
    line
}

/// `n1:3,n2:2` for the slots `[3, 2]`.
fn host_list(slots: &[u32]) -> String {
    let mut hosts = Vec::new();
    for (index, count) in slots.iter().enumerate() {
        hosts.push(format!("n{}:{count}", index + 1));
    }
    hosts.join(",")
}

fn ssh_stand_in() -> String {
    format!("{ROOT}/tests/cluster/node-rsh")
}
