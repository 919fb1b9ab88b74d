//! The likely cause of each kind of stall, and what to try. The library and the agent give the same.

pub const START_UP: &str = "Some ranks of this node have not called PMI_Init";
pub const BARRIER: &str = "Some ranks have not reached it: they are slow to start, have exited, or their node \
    is down. PMISHIM_TRACE_DIR and `pmishim report` name them";
pub const GROUP: &str = "Some ranks of the group have not reached it, or wait with another tag";
pub const ATTRIBUTE: &str = "No rank on this node has put it: the one that should is slow, has exited, or does \
    not share this rank's /dev/shm and temporary folder";
pub const LAUNCHER_IS_SILENT: &str = "The launcher's daemon on this node does not answer, or it waits for \
    another node's. Check that they are running and not overloaded";
pub const SPAWN: &str = "The launcher may be waiting for free slots. Under srun the new job is a step of its \
    own, which shares the CPUs of this one only with SLURM_OVERLAP=1 in the environment";
pub const OTHER_JOB: &str = "The other job has not started, has ended, or has not made the matching call";
pub const NAME: &str = "No rank has published it yet";
pub const RANK_DATA: &str = "That rank has not committed its data";
pub const OTHER_NODES: &str = "The job's first node does not answer. It may be stopped or overloaded";
pub const NO_LINK: &str =
    "`pmishim run` has not started there, or that node is down, or a firewall keeps its link out";
pub const NO_SHARED_MEMORY: &str = "each rank's container has a /dev/shm of its own, so ranks count as being on \
    different nodes. For shared memory give them the host's, as with Apptainer's `-B /dev` or podman's `--ipc=host`";
