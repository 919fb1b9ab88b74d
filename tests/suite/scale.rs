//! Large jobs: real as far as one machine goes, and beyond that on a counting stand-in for PMIx.

use crate::harness::{Launcher, PMISHIM, Placement, simulate};

fn count(counts: &serde_json::Value, field: &str) -> u64 {
    counts[field].as_u64().unwrap_or_else(|| panic!("no count of {field} in {counts}"))
}

tests!(
    fn a_real_job_of_256_ranks_on_16_nodes() {
        let outcome = Launcher::SlurmPmix
            .with(Placement::Blocks(&[16; 16]))
            .time_limit(240)
            .run(&[PMISHIM, "check"])?;
        outcome.exits(0).prints("ok, 256 ranks on 16 nodes");
    }

    fn a_nodes_gets_grow_with_the_ranks_and_not_with_ranks_per_node() {
        let counts = simulate("all", 10_000, 128)?;
        // The node cannot know the other nodes' data with fewer.
        assert!((10_000 - 128..=12_500).contains(&count(&counts, "data_gets")), "{counts}");
        assert!((1..=11_000).contains(&count(&counts, "job_gets")), "{counts}");
    }

    fn a_tree_needs_three_data_gets_per_rank_at_any_size() {
        for size in [10_000, 1_000_000] {
            assert_eq!(simulate("tree", size, 1)?["data_gets"], 3);
        }
    }

    fn a_node_holds_the_data_once() {
        let (data, ranks) = (50_000 * (7 + 256), 16);
        let counts = simulate("all", 50_000, ranks)?;
        assert!(
            (data..=data * 3 / 2 + ranks * 1_000_000).contains(&count(&counts, "node_bytes")),
            "{counts}"
        );
    }

    fn memory_stays_within_twice_the_data() {
        let counts = simulate("all", 100_000, 1)?;
        assert!((1..=2 * 100_000 * (7 + 256)).contains(&count(&counts, "bytes")), "{counts}");
    }
);
