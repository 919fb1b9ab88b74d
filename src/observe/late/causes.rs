//! Puts late ranks into words: one line for each cause.

use crate::model::ranks::RankSet;
use crate::model::status::{NodeStatus, Progress, RankStatus};
use crate::model::text::counted;
use crate::observe::trace::{Tracer, Value};
use crate::protocol::agent::MpiCall;

const CAUSES_SHOWN: usize = 8;
const PIDS_SHOWN: usize = 4;

/// Ranks that are late in the same way.
pub struct Cause {
    pub ranks: Vec<u32>,
    /// Those of the first few, in the same order.
    pids: Vec<u32>,
    /// The first of them, and its host.
    pub first: RankStatus,
    pub host: String,
    pub is_on_one_host: bool,
    /// Where the others wait, so that the words are the user's.
    awaited: MpiCall,
}

impl Cause {
    /// As in `has not called PMI_Init`.
    fn progress(&self) -> String {
        progress_words(&self.first, self.ranks.len() > 1, self.awaited)
    }

    fn rank_set(&self) -> RankSet {
        self.ranks.iter().copied().collect()
    }

    /// `call` and `barrier` are what the others wait in.
    pub fn trace(&self, tracer: &Tracer, call: &str, barrier: Option<u32>) {
        let ranks = self.rank_set().to_string();
        let progress = self.progress();
        let host = if self.is_on_one_host { Some(self.host.as_str()) } else { None };
        let pid = if self.ranks.len() == 1 { self.first.pid } else { None };
        let mut fields = vec![
            ("call", call.into()),
            ("ranks", ranks.as_str().into()),
            ("on", host.into()),
            ("pid", pid.into()),
            ("command", text_or_null(&self.first.command)),
            ("progress", progress.as_str().into()),
            ("kind", text_or_null(&self.first.kind)),
            ("cause", text_or_null(&self.first.state)),
        ];
        if let Some(number) = barrier {
            fields.push(("barrier", number.into()));
        }
        tracer.late(&fields);
    }

    /// As in `rank 5 (pid 4121, ./app) has not called PMI_Init: sleeping`.
    fn line(&self) -> String {
        let mut process = Vec::new();
        match (&self.pids[..], self.ranks.len()) {
            ([pid], 1) => process.push(format!("pid {pid}")),
            (pids, count) if pids.len() == count.min(PIDS_SHOWN) => {
                let pids: Vec<String> = pids.iter().map(u32::to_string).collect();
                process.push(format!(
                    "pids {}{}",
                    pids.join(" "),
                    if count > PIDS_SHOWN { " ..." } else { "" }
                ));
            }
            _ => {}
        }
        if !self.first.command.is_empty() {
            process.push(self.first.command.replace('\n', "\\n"));
        }
        let mut line = self.rank_set().named();
        if !process.is_empty() {
            line += &format!(" ({})", process.join(", "));
        }
        line += &format!(" {}", self.progress());
        if !self.first.state.is_empty() {
            line += &format!(": {}", self.first.state);
        }
        line
    }

    fn covers(&self, rank: &RankStatus) -> bool {
        let first = &self.first;
        first.state == rank.state
            && first.command == rank.command
            && progress_words(first, false, self.awaited) == progress_words(rank, false, self.awaited)
    }
}

fn text_or_null(text: &str) -> Value<'_> {
    if text.is_empty() { Value::Null } else { text.into() }
}

fn progress_words(rank: &RankStatus, is_plural: bool, awaited: MpiCall) -> String {
    let has = if is_plural { "have" } else { "has" };
    let is = if is_plural { "are" } else { "is" };
    match (rank.progress, &rank.call) {
        (Progress::Unknown, _) => format!("{has} no status record"),
        (Progress::InitFailed, _) => format!("{has} failed in PMI_Init"),
        _ if awaited == MpiCall::Finalize => format!("{has} not called MPI_Finalize"),
        (Progress::NoInit, None) if awaited == MpiCall::Init => format!("{has} not called MPI_Init"),
        (Progress::Initialized, _) if awaited == MpiCall::Init => format!("{is} in MPI_Init"),
        (Progress::NoInit, None) => format!("{has} not called PMI_Init"),
        (Progress::NoInit, Some(call)) => format!("{is} in `pmishim run`'s own {}", call.function),
        (Progress::Finalized, _) => format!("{has} called PMI_Finalize"),
        (_, Some(call)) => format!("{is} in {} {}", call.function, call.detail).trim_end().to_owned(),
        (Progress::InInit, None) => format!("{has} not come through PMI_Init"),
        (Progress::Initialized, None) if rank.barriers_reached > rank.barriers_passed => {
            format!("{has} not come through barrier #{}", rank.barriers_reached)
        }
        (Progress::Initialized, None) if rank.barriers_passed > 0 => {
            format!("{has} passed barrier #{}", rank.barriers_passed)
        }
        (Progress::Initialized, None) => format!("{has} called PMI_Init, and no barrier"),
    }
}

/// The causes of all ranks in `nodes`. The rarest come first: the others may be its consequences.
pub fn group(nodes: &[NodeStatus], awaited: MpiCall) -> Vec<Cause> {
    // More than can be shown or traced. It keeps the search short.
    const MOST_CAUSES: usize = 64;
    let mut causes: Vec<Cause> = Vec::new();
    for node in nodes {
        for rank in &node.ranks {
            if let Some(cause) = causes.iter_mut().find(|cause| cause.covers(rank)) {
                cause.ranks.push(rank.rank);
                cause.pids.extend(rank.pid.filter(|_| cause.ranks.len() <= PIDS_SHOWN));
                cause.is_on_one_host &= cause.host == node.host;
            } else if causes.len() < MOST_CAUSES {
                let host = node.host.clone();
                causes.push(Cause {
                    ranks: vec![rank.rank],
                    pids: Vec::from_iter(rank.pid),
                    first: rank.clone(),
                    host,
                    is_on_one_host: true,
                    awaited,
                });
            }
        }
    }
    causes.sort_by_key(|cause| (cause.ranks.len(), cause.first.rank));
    causes
}

/// A few lines, each with a newline before it, on the `causes` of `count` ranks.
pub fn lines(causes: &[Cause], count: usize) -> String {
    let mut text = String::new();
    let mut others = count;
    for cause in causes.iter().take(CAUSES_SHOWN) {
        text += &format!("\n{}", cause.line());
        others -= cause.ranks.len();
    }
    if others > 0 {
        text += &format!("\nand {} with other causes, which `pmishim status` shows", counted(others, "rank"));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alike_ranks_share_a_line_and_the_lines_are_few() {
        let mut node = NodeStatus::default();
        for rank in 0..10_000 {
            let state = if rank < 5000 { "sleeping".to_owned() } else { format!("blocked on {rank}") };
            let (progress, command) = (Progress::NoInit, "./app".to_owned());
            node.ranks.push(RankStatus {
                rank,
                progress,
                command,
                state,
                pid: Some(9),
                ..Default::default()
            });
        }
        let text = lines(&group(std::slice::from_ref(&node), MpiCall::NoMpi), 10_000);
        assert!(text.starts_with("\nrank 5000 (pid 9, ./app) has not called PMI_Init: blocked on 5000\n"));
        assert!(text.ends_with("\nand 9992 ranks with other causes, which `pmishim status` shows"));
        node.ranks.truncate(5000);
        assert_eq!(
            lines(&group(&[node], MpiCall::NoMpi), 5000),
            "\nranks 0-4999 (pids 9 9 9 9 ..., ./app) have not called PMI_Init: sleeping"
        );
    }
}
