//! Compares the apinfo with where this rank really runs. Cray's library hangs when they disagree.

use super::apinfo::{self, Apinfo};
use crate::launcher::{self, Family, OWN, is_set, number, slurm, variable};
use crate::model::text::{counted, quoted};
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
        match self {
            Self::Inherited(text)
            | Self::SwappedHosts(text)
            | Self::Fatal(text)
            | Self::Doubtful(text)
            | Self::Remark(text) => text,
        }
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
    const WAY_OUT: &str = "Unset PALS_* before starting a nested job, or have its launcher write its own (srun \
        --mpi=cray_shasta, flux run -o pmi=cray-pals)";
    let path = variable("PALS_APINFO")?;
    let apinfo = read(&path);
    let mut findings = Vec::new();
    if let Some(why) = why_inherited(apinfo.as_ref().ok()) {
        let text = format!("PALS_APINFO={path} was inherited from another job: {why}. {WAY_OUT}");
        findings.push(Finding::Inherited(text));
        return Some(Inspection { path, apinfo: apinfo.ok(), findings });
    }
    match &apinfo {
        Ok(apinfo) => {
            if let Some(finding) = placement(apinfo) {
                findings.push(finding);
            }
            if let Some(finding) = missing_settings(apinfo) {
                findings.push(finding);
            }
        }
        Err(why) => findings.push(Finding::Doubtful(format!(
            "the layout was not checked, because PALS_APINFO={path} cannot be read: {why}"
        ))),
    }
    Some(Inspection { path, apinfo: apinfo.ok(), findings })
}

fn read(path: &str) -> Result<Apinfo, String> {
    if sys::process::is_privileged() {
        return Err("a set-uid program takes no file names from the environment".to_owned());
    }
    Apinfo::parse(&apinfo::read_file(path.as_ref())?)
}

/// flux-coral2#67 and #493.
fn why_inherited(apinfo: Option<&Apinfo>) -> Option<String> {
    for claim in launcher::claims() {
        let Some(claimed_size) = claim.size else { continue };
        match apinfo {
            Some(apinfo) if apinfo.node_of_rank.len() != claimed_size as usize => {
                let listed = counted(apinfo.node_of_rank.len(), "rank");
                return Some(format!(
                    "it lists {listed}, but this job has {claimed_size} ({})",
                    claim.size_variable
                ));
            }
            _ => {}
        }
        match number("PALS_RANKID") {
            Some(rank) if rank != claim.rank => {
                return Some(format!("PALS_RANKID is {rank}, but {} is {}", claim.rank_variable, claim.rank));
            }
            _ => {}
        }
        // Whatever else is set came from outside the Flux instance.
        if claim.family == Family::Flux {
            return None;
        }
    }
    let apid = variable("PALS_APID")?;
    let step = launcher::slurm_step()?;
    let (job, _) = apid.split_once('.')?;
    if job == step.job && apid != step.to_string() && !slurm::is_heterogeneous(OWN) {
        return Some(format!("it is for step {apid}, but this is step {step}"));
    }
    None
}

fn short_name(host: &str) -> String {
    let is_address = host.parse::<std::net::Ipv4Addr>().is_ok();
    match host.split_once('.') {
        Some((name, _)) if !is_address => name.to_ascii_lowercase(),
        _ => host.to_ascii_lowercase(),
    }
}

fn placement(apinfo: &Apinfo) -> Option<Finding> {
    const WAY_OUT: &str = "Use the wire protocol instead (flux run -o pmi=simple, srun --mpi=pmi2)";
    let rank = number("PALS_RANKID")?;
    let node = number("PALS_NODEID")?;
    let here = &sys::process::hostname();
    let (Some(&listed_node), Some(listed_host)) =
        (apinfo.node_of_rank.get(rank as usize), apinfo.hosts.get(node as usize))
    else {
        let ranks = counted(apinfo.node_of_rank.len(), "rank");
        let nodes = counted(apinfo.hosts.len(), "node");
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
    let mut unset = vec!["PMI_CONTROL_PORT", "PMI_SHARED_SECRET"];
    unset.retain(|name| !is_set(name));
    if apinfo.hosts.len() == 1 || unset.is_empty() {
        return None;
    }
    Some(Finding::Remark(format!(
        "the job spans {} nodes without {}; Cray PMI then uses a fixed port or MUNGE, which may fail",
        apinfo.hosts.len(),
        unset.join(" or ")
    )))
}
