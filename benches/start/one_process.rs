//! What the library costs without a launcher: a get, being loaded, and a simulated job's data.

use std::collections::HashMap;
use std::hint::black_box;
use std::process::Command;
use std::time::Instant;

use crate::Bench;
use crate::comparison::{Contender, compare, working};
use crate::harness::{self, Job, LIBRARY, Test, simulate};

pub fn get(bench: &Bench) -> Test {
    const COUNT: u32 = 1_000_000;
    let map: HashMap<Vec<u8>, Vec<u8>> =
        (0..16).map(|index| (format!("card-0-{index}").into_bytes(), vec![b' '; 257])).collect();
    let look_up_and_copy = || {
        let (start, mut buffer) = (Instant::now(), [0; 1024]);
        for _ in 0..COUNT {
            let value = &map[black_box(&b"card-0-7"[..])];
            black_box(&mut buffer)[..value.len()].copy_from_slice(value);
        }
        Ok(Some(start.elapsed().as_secs_f64() * 1e3))
    };
    let mut contenders: Vec<Contender<'_>> = vec![
        ("HashMap and copy".to_owned(), Box::new(look_up_and_copy)),
        working("repeated get", Job::alone(), &[], "repeat", COUNT),
        working("absent key", Job::alone(), &[], "absent", COUNT),
    ];
    for path in &bench.other_libraries {
        let name = format!("repeated get, {}", path.rsplit('/').next().unwrap());
        contenders.push(working(&name, Job::alone().env("TEST_LIBRARY", path), &[], "repeat", COUNT));
    }
    compare("a million gets", bench.rounds, &contenders)
}

pub fn preload(bench: &Bench) -> Test {
    let (_guard, folder) = harness::scratch();
    let empty = format!("{folder}/empty.so");
    harness::output_of(Command::new("cc").args(["-shared", "-x", "c", "/dev/null", "-o", &empty]));
    let contender = |name: &str, library: String| -> Contender<'_> {
        let sample = move || {
            let start = Instant::now();
            let succeeded = (0..200).all(|_| {
                Command::new("/bin/true").env_clear().env("LD_PRELOAD", &library).status().unwrap().success()
            });
            Ok(succeeded.then(|| start.elapsed().as_secs_f64() * 1e3))
        };
        (name.to_owned(), Box::new(sample))
    };
    let title =
        format!("200 runs of true; the library has {} bytes", std::fs::metadata(LIBRARY).unwrap().len());
    compare(
        &title,
        bench.rounds,
        &[contender("empty C library", empty), contender("pmishim", LIBRARY.to_owned())],
    )
}

pub fn scale(_: &Bench) -> Test {
    println!("\none node of a simulated job: its gets, and one rank's memory and processor time");
    for (pattern, per_node) in [("all", 1), ("all", 128), ("tree", 1), ("tree", 128)] {
        for size in [10_000, 100_000, 1_000_000] {
            println!(
                "  {pattern:<4} {size:>7} ranks, {per_node:>3} per node: {}",
                simulate(pattern, size, per_node)?
            );
        }
    }
    Ok(())
}
