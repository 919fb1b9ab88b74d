//! Compares the apinfo with where this rank really runs. Cray's library hangs when they disagree.

use super::apinfo::{self, Apinfo};
use crate::model::text::{counted, quoted};
use crate::observe::identity;
use crate::settings::launcher::{self, Claim, number, variable};
use crate::sys;

#[derive(Debug, PartialEq, Eq)]
pub enum Finding {
    /// The PALS variables belong to an outer job.
    Inherited(String),
    /// flux-coral2#222.
    SwappedHosts(String),
    Fatal(String),
    /// Worth a warning.
    Doubtful(String),
    /// Usual at many sites, and worth a mention only if the start fails.
    Remark(String),
}

impl Finding {
    pub fn text(&self) -> &str {
        let (Self::Inherited(text)
        | Self::SwappedHosts(text)
        | Self::Fatal(text)
        | Self::Doubtful(text)
        | Self::Remark(text)) = self;
        text
    }
}

pub struct Inspection {
    pub path: String,
    pub apinfo: Option<Apinfo>,
    /// The gravest first.
    pub findings: Vec<Finding>,
}

/// `None` without `PALS_APINFO`.
pub fn inspect() -> Option<Inspection> {
    let path = variable("PALS_APINFO")?;
    let bytes = match sys::process::is_privileged() {
        true => Err("a set-uid program takes no file names from the environment".to_owned()),
        false => apinfo::read_file(path.as_ref()),
    };
    let (apinfo, mut findings) = match bytes.and_then(|bytes| Apinfo::parse(&bytes)) {
        Ok(apinfo) => (Some(apinfo), Vec::new()),
        Err(why) => (
            None,
            vec![Finding::Doubtful(format!(
                "the layout was not checked, because PALS_APINFO={path} cannot be read: {why}"
            ))],
        ),
    };
    if let Some(inherited) = inherited(apinfo.as_ref()) {
        let way_out = "Unset PALS_* before starting a nested job, or have its launcher write its own (srun \
            --mpi=cray_shasta, flux run -o pmi=cray-pals)";
        findings = vec![Finding::Inherited(format!(
            "PALS_APINFO={path} was inherited from another job: {inherited}. {way_out}"
        ))];
    } else if let Some(apinfo) = &apinfo {
        findings.extend(placement(apinfo).into_iter().chain(missing_settings(apinfo)));
    }
    Some(Inspection { path, apinfo, findings })
}

/// flux-coral2#67 and #493.
fn inherited(apinfo: Option<&Apinfo>) -> Option<String> {
    let mut claims: Vec<Claim> =
        launcher::claims().into_iter().filter(|claim| claim.size.is_some()).collect();
    // Whatever else is set came from outside the Flux instance.
    let in_flux = claims.first().is_some_and(|claim| claim.rank_variable == "FLUX_TASK_RANK");
    claims.truncate(if in_flux { 1 } else { usize::MAX });
    let (rank, size) = (number("PALS_RANKID"), apinfo.map(|apinfo| apinfo.node_of_rank.len() as u32));
    let disagreement = claims.iter().find_map(|claim| match (size, claim.size, rank) {
        (Some(size), Some(claimed), _) if size != claimed => Some(format!(
            "it lists {}, but this job has {claimed} ({})",
            counted(size, "rank"),
            claim.size_variable
        )),
        (_, _, Some(rank)) if rank != claim.rank => {
            Some(format!("PALS_RANKID is {rank}, but {} is {}", claim.rank_variable, claim.rank))
        }
        _ => None,
    });
    disagreement.or_else(|| {
        let (apid, step) = (
            variable("PALS_APID")?,
            launcher::slurm_step().filter(|_| !in_flux && variable("SLURM_HET_SIZE").is_none())?,
        );
        let same_job = apid.split_once('.')?.0 == step.split_once('.')?.0;
        (same_job && apid != step).then(|| format!("it is for step {apid}, but this is step {step}"))
    })
}

fn short_name(host: &str) -> String {
    let is_address = host.parse::<std::net::Ipv4Addr>().is_ok();
    host.split('.').next().filter(|_| !is_address).unwrap_or(host).to_ascii_lowercase()
}

fn placement(apinfo: &Apinfo) -> Option<Finding> {
    const WAY_OUT: &str = "Use the wire protocol instead (flux run -o pmi=simple, srun --mpi=pmi2)";
    let (rank, node, here) = (number("PALS_RANKID")?, number("PALS_NODEID")?, identity::host());
    let (Some(&listed_node), Some(listed_host)) =
        (apinfo.node_of_rank.get(rank as usize), apinfo.hosts.get(node as usize))
    else {
        let (ranks, nodes) =
            (counted(apinfo.node_of_rank.len(), "rank"), counted(apinfo.hosts.len(), "node"));
        return Some(Finding::Fatal(format!(
            "this is rank {rank} on node {node}, but the apinfo lists only {ranks} on {nodes}. {WAY_OUT}"
        )));
    };
    if listed_node != node {
        // flux-coral2#125: tasks placed cyclically, and a table written in blocks.
        return Some(Finding::Fatal(format!(
            "rank {rank} is on the wrong node: it runs on {here} (node {node}), but the apinfo puts it on \
             {} (node {listed_node}), and Cray PMI would wait for it there. Place the ranks in blocks. \
             {WAY_OUT} to keep this placement",
            apinfo.hosts[listed_node as usize]
        )));
    }
    if let Some(empty) = apinfo.ranks_per_node().iter().position(|&count| count == 0) {
        return Some(Finding::Fatal(format!(
            "the apinfo lists {} with no rank on it, and Cray PMI would wait for it. {WAY_OUT}",
            apinfo.hosts[empty]
        )));
    }
    if short_name(listed_host) == short_name(here) {
        return None;
    }
    Some(match apinfo.hosts.iter().position(|host| short_name(host) == short_name(here)) {
        Some(other) => Finding::SwappedHosts(format!(
            "the hosts in the apinfo are swapped: it says that node {node} is {listed_host}, but node \
             {node}'s ranks run on {here}, which it lists as node {other}. Cray PMI would hang \
             (flux-coral2#222). {WAY_OUT}, give the node count (flux run -N), {}or upgrade to flux-core \
             0.71",
            if apinfo.can_swap_hosts() { "set PMISHIM_WORKAROUNDS=cray-swap-hosts, " } else { "" }
        )),
        None => Finding::Doubtful(format!(
            "this host, {here}, is not in the apinfo, which calls node {node} {}. That is harmless if it \
             is another name for it",
            quoted(listed_host)
        )),
    })
}

/// No rank can invent these, since all must agree (flux-coral2#323 and #79).
fn missing_settings(apinfo: &Apinfo) -> Option<Finding> {
    let unset: Vec<&str> = ["PMI_CONTROL_PORT", "PMI_SHARED_SECRET"]
        .into_iter()
        .filter(|name| variable(name).is_none())
        .collect();
    (apinfo.hosts.len() > 1 && !unset.is_empty()).then(|| {
        Finding::Remark(format!(
            "the job spans {} nodes without {}; Cray PMI then uses a fixed port or MUNGE, which may fail",
            apinfo.hosts.len(),
            unset.join(" or ")
        ))
    })
}
