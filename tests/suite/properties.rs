//! Seeded property tests: random programs against a model, and round trips.

use std::collections::HashMap;
use std::fmt::Write;

use parking_lot::Mutex;
use pmishim::backend::Keys;
use pmishim::backend::keyed::{Keyed, Store};
use pmishim::backend::pmix::objects;
use pmishim::model::error::Result;
use pmishim::model::layout::Layout;
use pmishim::model::ranks::RankSet;
use pmishim::model::record;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::harness::Launcher::*;
use crate::harness::{Placement, client, scratch};

fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(2684),
        failure_persistence: Option::None,
        cases: 128,
        ..ProptestConfig::default()
    }
}

fn text(length: std::ops::Range<usize>) -> impl Strategy<Value = Vec<u8>> {
    let awkward = prop::sample::select(b"%~esk. =;\\\n01".to_vec());
    prop_oneof![
        vec(1..=255u8, length.clone()),
        vec(b'a'..=b'z', length.clone()),
        vec(awkward, length.start..length.end.min(8))
    ]
}

/// A script for `tests/c/script.c`, with the answers that a model of the promised behaviour gives.
fn random_program(runner: &mut TestRunner, size: u32) -> String {
    let keys = vec((text(1..250), 0..size), 12).new_tree(runner).unwrap().current();
    let steps = vec((0..8, 0..size, 0..keys.len(), text(0..1024)), 400).new_tree(runner).unwrap().current();
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let (mut visible, mut pending, mut script) = (HashMap::new(), HashMap::new(), String::new());
    for (index, (action, rank, key, value)) in steps.into_iter().enumerate() {
        let (name, owner) = (hex(&[&keys[key].0[..], key.to_string().as_bytes()].concat()), keys[key].1);
        if index % 25 == 24 {
            // A launcher may show a put early, so gets and puts by different ranks get rounds of their own.
            visible.extend(pending.drain());
            script += "barrier\n";
        } else if action < 3 && index / 25 % 2 == 0 {
            writeln!(script, "put {owner} x{name} x{}", hex(&value)).unwrap();
            writeln!(script, "get {owner} x{name} x{}", hex(&value)).unwrap();
            pending.insert(key, value);
        } else if index / 25 % 2 == 1 {
            match visible.get(&key) {
                Some(value) => writeln!(script, "get {rank} x{name} x{}", hex(value)).unwrap(),
                Option::None => writeln!(script, "absent {rank} x{name}").unwrap(),
            }
        }
    }
    for verb in ["put ", "get ", "absent ", "barrier"] {
        assert!(script.contains(verb), "the script has no {verb}");
    }
    script
}

tests!(
    fn random_programs_agree_with_the_model_on_every_back_end() {
        let mut runner = TestRunner::new(seeded());
        let (_guard, folder) = scratch();
        let launchers = [
            None,
            OpenMpi4,
            OpenMpi5,
            OpenMpi402,
            SlurmPmix,
            SlurmWire,
            SlurmLibpmi,
            SlurmLibpmi2,
            Hydra,
            Cray,
            CrayWithoutAllgather,
        ];
        let script = format!("{folder}/script");
        for launcher in launchers {
            for placement in [Placement::UNEVEN, Placement::Blocks(&[1; 3])] {
                let size = if launcher == None { 1 } else { placement.size() };
                let program = random_program(&mut runner, size);
                std::fs::write(&script, &program).unwrap();
                let outcome = launcher.with(placement).run(&[&client("script"), &script])?;
                outcome.all_ok().is_quiet();
                outcome
                    .prints_times(&format!("read {} lines", program.lines().count()), outcome.size as usize);
            }
        }
    }
);

/// A store with every limit that a real one has, which it enforces.
#[derive(Default)]
struct Fussy(Mutex<HashMap<Vec<u8>, Vec<u8>>>);

impl Store for Fussy {
    fn key_room(&self) -> usize {
        63
    }

    fn value_room(&self, key: &[u8]) -> usize {
        200 - key.len()
    }

    fn carries(&self, byte: u8) -> bool {
        !b";\\".contains(&byte)
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        assert!(
            key.iter().chain(value).all(|&byte| byte.is_ascii_graphic() && self.carries(byte))
                && !key.contains(&b'=')
        );
        assert!(key.len() <= self.key_room() && (1..=self.value_room(key)).contains(&value.len()));
        assert!(self.0.lock().insert(key.to_vec(), value.to_vec()).is_none());
        Ok(())
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.0.lock().get(key).cloned())
    }
}

/// Bytes with no period, so that a part which is lost, repeated or moved shows.
fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    TestRunner::new(seeded()).rng().fill_bytes(&mut bytes);
    bytes
}

tests!(
    fn keys_and_values_round_trip_through_a_fussy_store() {
        proptest!(seeded(), |(key in text(1..256), values in vec(text(0..1024), 1..4))| {
            let keyed = Keyed::new(Fussy::default(), 0, Default::default());
            for (barrier, value) in (1..).zip(values) {
                let mut object = Vec::new();
                record::append(&mut object, &key, &value).unwrap();
                keyed.send(barrier, &object).unwrap();
                prop_assert_eq!(keyed.get(&key, barrier).unwrap(), Some(value));
            }
        });
    }

    fn mappings_round_trip() {
        proptest!(seeded(), |(runs in vec((0..5u32, 1..4usize), 1..40))| {
            let mut nodes: Vec<u32> = Vec::new();
            for (node, count) in runs {
                nodes.extend(vec![node; count]);
            }
            let mapping = nodes.iter().copied().collect::<Layout>().mapping();
            let parsed = Layout::parse(mapping.as_bytes(), nodes.len() as u32).unwrap();
            prop_assert_eq!(parsed.node_of_each_rank().collect::<Vec<_>>(), nodes);
        });
    }

    fn rank_sets_round_trip() {
        proptest!(seeded(), |(ranks in prop::collection::btree_set(0..60u32, 1..40))| {
            let set: RankSet = ranks.iter().copied().collect::<RankSet>().to_string().parse().unwrap();
            prop_assert!(set.iter().eq(ranks));
        });
    }

    fn objects_round_trip_in_parts_under_the_pmix_limit() {
        let bytes = noise(6 << 20);
        let mut lengths = vec![0, 1];
        for mebibytes in 1..6 {
            lengths.extend([(mebibytes << 20) - 1, mebibytes << 20, (mebibytes << 20) + 1]);
        }
        for length in lengths {
            let mut parts = HashMap::new();
            let put = objects::put("key", &bytes[..length], |key, part| {
                assert!(part.len() < 2 << 20, "a part of {} bytes", part.len());
                assert!(parts.insert(key.to_owned(), part.to_vec()).is_none(), "{key} was put twice");
                Ok(())
            });
            put.unwrap();
            let read = objects::get("key", |key| Ok(parts[key].clone())).unwrap();
            assert!(read == bytes[..length], "an object of {length} bytes has changed");
        }
    }
);
