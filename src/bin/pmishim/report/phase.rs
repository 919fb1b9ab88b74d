//! The phases into which a rank's calls fall.

/// `page.html` has a colour for each, in this order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Init,
    Put,
    Barrier,
    Get,
    Other,
    Finalize,
}

impl Phase {
    pub const ALL: [Self; 6] = [Self::Init, Self::Put, Self::Barrier, Self::Get, Self::Other, Self::Finalize];

    /// The phase of a function of PMI-1 or PMI-2.
    pub fn of(function: &str) -> Self {
        let name = match function.split_once('_') {
            Some((_api, name)) => name,
            None => function,
        };
        match name {
            "Init" => Self::Init,
            "KVS_Put" | "KVS_Commit" | "Info_PutNodeAttr" => Self::Put,
            "Barrier" | "Barrier_group" | "KVS_Fence" | "Ring" => Self::Barrier,
            "KVS_Get" | "Info_GetNodeAttr" | "Info_GetJobAttr" => Self::Get,
            "Finalize" => Self::Finalize,
            _ => Self::Other,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Init => "init",
            Self::Put => "put",
            Self::Barrier => "barrier",
            Self::Get => "get",
            Self::Other => "other",
            Self::Finalize => "finalize",
        }
    }
}

/// A stretch of time that a rank spent in one phase, in microseconds by its host's clock.
#[derive(Clone, Copy)]
pub struct Span {
    pub phase: Phase,
    pub start: u64,
    pub end: u64,
}

impl Span {
    pub fn duration(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }
}

/// Keeps the `count` longest spans, longest first.
pub fn keep_longest(spans: &mut Vec<Span>, count: usize) {
    spans.sort_unstable_by_key(|span| std::cmp::Reverse(span.duration()));
    spans.truncate(count);
}
