//! The store of rank 0, on a back end in memory that plays the other ranks and counts what it is asked.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Known, Kvs};
use crate::backend::{Backend, Exchange, Keys, Objects, Sink};
use crate::model::error::{Error, Result};
use crate::model::job::{Job, Spawn};
use crate::model::layout::Layout;
use crate::model::record;
use crate::node::Node;

const SIZE: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Delivered,
    ByRank,
    ByKey,
    ByKeyUnsure,
}

const KINDS: [Kind; 4] = [Kind::Delivered, Kind::ByRank, Kind::ByKey, Kind::ByKeyUnsure];

struct InMemory {
    job: Job,
    kind: Kind,
    launcher: Mutex<Launcher>,
}

#[derive(Default)]
struct Launcher {
    /// By barrier and rank.
    objects: HashMap<(u32, u32), Vec<u8>>,
    barriers: u32,
    reads: u32,
    is_failing: bool,
}

impl InMemory {
    fn start(kind: Kind) -> (Arc<Self>, Kvs) {
        let job = Job::new(b"job".to_vec(), 0, SIZE.into()).unwrap();
        let node = Arc::new(Node::join(&job, Some(vec![0])));
        let backend = Arc::new(Self { job, kind, launcher: Mutex::default() });
        (backend.clone(), Kvs::new(backend, node).unwrap())
    }

    /// `rank` puts a key before the next barrier.
    fn put(&self, rank: u32, key: &str, value: &str) {
        let mut launcher = self.launcher.lock();
        let barrier = launcher.barriers + 1;
        record::append(
            launcher.objects.entry((barrier, rank)).or_default(),
            key.as_bytes(),
            value.as_bytes(),
        )
        .unwrap();
    }

    fn object(&self, barrier: u32, rank: u32) -> Vec<u8> {
        self.launcher.lock().objects.get(&(barrier, rank)).cloned().unwrap_or_default()
    }

    fn reads(&self) -> u32 {
        self.launcher.lock().reads
    }
}

impl Objects for InMemory {
    fn read(&self, barrier: u32, rank: u32) -> Result<Vec<u8>> {
        self.launcher.lock().reads += 1;
        if self.launcher.lock().is_failing {
            Err(Error::failed("no answer"))
        } else {
            Ok(self.object(barrier, rank))
        }
    }

    fn read_all(&self, barrier: u32, sink: Sink<'_>) -> Result<()> {
        for rank in 0..SIZE {
            sink(rank, &self.read(barrier, rank)?)?;
        }
        Ok(())
    }

    fn single_reads_worthwhile(&self) -> usize {
        10
    }
}

impl Keys for InMemory {
    fn get(&self, key: &[u8], barriers: u32) -> Result<Option<Vec<u8>>> {
        self.launcher.lock().reads += 1;
        if self.launcher.lock().is_failing {
            return if self.is_sure_of_absence() { Err(Error::failed("no answer")) } else { Ok(None) };
        }
        let mut newest = None;
        for barrier in 1..=barriers {
            for rank in 0..SIZE {
                for (name, value) in record::read(&self.object(barrier, rank)).flatten() {
                    if name == key {
                        newest = Some(value.to_vec());
                    }
                }
            }
        }
        Ok(newest)
    }

    fn is_sure_of_absence(&self) -> bool {
        self.kind == Kind::ByKey
    }

    fn list(&self) -> Result<Option<Vec<Vec<u8>>>> {
        Ok(None)
    }
}

impl Backend for InMemory {
    fn job(&self) -> &Job {
        &self.job
    }

    fn layout(&self) -> Result<Option<Layout>> {
        Ok(None)
    }

    fn exchange(&self) -> Exchange<'_> {
        match self.kind {
            Kind::Delivered => Exchange::Delivered,
            Kind::ByRank => Exchange::ByRank(self),
            Kind::ByKey | Kind::ByKeyUnsure => Exchange::ByKey(self),
        }
    }

    fn barrier(&self, number: u32, object: &[u8], delivered: Sink<'_>) -> Result<()> {
        let mut launcher = self.launcher.lock();
        if launcher.is_failing {
            return Err(Error::failed("a rank has died"));
        }
        launcher.barriers = number;
        launcher.objects.insert((number, 0), object.to_vec());
        drop(launcher);
        if self.kind == Kind::Delivered {
            for rank in 0..SIZE {
                delivered(rank, &self.object(number, rank))?;
            }
        }
        Ok(())
    }

    fn publish(&self, _: &[u8], _: &[u8]) -> Result<()> {
        unreachable!("the store has no names")
    }

    fn unpublish(&self, _: &[u8]) -> Result<()> {
        unreachable!("the store has no names")
    }

    fn lookup(&self, _: &[u8]) -> Result<Vec<u8>> {
        unreachable!("the store has no names")
    }

    fn spawn(&self, _: &Spawn) -> Result<()> {
        unreachable!("the store does not spawn")
    }

    fn abort(&self, _: i32, _: &[u8]) {
        unreachable!("the store does not end the job")
    }

    fn finalize(&self) -> Result<()> {
        unreachable!("the store does not leave the job")
    }
}

fn barrier(kvs: &Kvs) -> Result<()> {
    let mut barrier = kvs.next_barrier()?;
    barrier.pass()?;
    barrier.finish()
}

fn try_to_get(kvs: &Kvs, key: &str) -> Result<Option<String>> {
    let value = match kvs.known(key.as_bytes()) {
        Known::Present(value) => Some(value.to_vec()),
        Known::Absent => None,
        Known::Unknown => kvs.fetch(key.as_bytes(), None)?,
    };
    Ok(value.map(|value| String::from_utf8(value).unwrap()))
}

fn get(kvs: &Kvs, key: &str) -> Option<String> {
    try_to_get(kvs, key).unwrap()
}

#[test]
fn a_put_shows_at_once_on_its_rank_and_after_the_barrier_elsewhere() {
    for kind in KINDS {
        let (others, kvs) = InMemory::start(kind);
        kvs.put(b"own", b"mine").unwrap();
        others.put(7, "other", "theirs");
        assert_eq!((get(&kvs, "own"), get(&kvs, "other")), (Some("mine".into()), None), "{kind:?}");
        barrier(&kvs).unwrap();
        assert_eq!(get(&kvs, "other"), Some("theirs".into()), "{kind:?}");
        assert_eq!(
            record::read(&others.object(1, 0)).flatten().collect::<Vec<_>>(),
            [(&b"own"[..], &b"mine"[..])]
        );
    }
}

#[test]
fn the_newest_put_wins_whatever_the_order_of_reading() {
    for kind in KINDS {
        let (others, kvs) = InMemory::start(kind);
        for value in ["old", "new"] {
            others.put(7, "key", value);
            others.put(8, &format!("only {value}"), value);
            barrier(&kvs).unwrap();
        }
        assert_eq!(get(&kvs, "only old"), Some("old".into()), "{kind:?}");
        assert_eq!(get(&kvs, "key"), Some("new".into()), "{kind:?}");
        others.put(7, "key", "newest");
        barrier(&kvs).unwrap();
        assert_eq!(get(&kvs, "key"), Some("newest".into()), "{kind:?}");
    }
}

#[test]
fn an_answer_is_fetched_once_per_barrier() {
    for kind in [Kind::ByRank, Kind::ByKey] {
        let (others, kvs) = InMemory::start(kind);
        others.put(7, "card.7", "value");
        barrier(&kvs).unwrap();
        get(&kvs, "card.7");
        assert_eq!(others.reads(), 1, "the rank in the key is tried first");
        get(&kvs, "absent");
        let reads = others.reads();
        assert_eq!((get(&kvs, "card.7"), get(&kvs, "absent")), (Some("value".into()), None));
        assert_eq!(others.reads(), reads, "{kind:?}");
    }
}

#[test]
fn a_failed_get_is_not_remembered_and_never_gives_an_old_value() {
    for kind in [Kind::ByRank, Kind::ByKey, Kind::ByKeyUnsure] {
        let (others, kvs) = InMemory::start(kind);
        for value in ["old", "new"] {
            others.put(7, "key", value);
            barrier(&kvs).unwrap();
            others.launcher.lock().is_failing = true;
            assert!(!matches!(try_to_get(&kvs, "key"), Ok(Some(_))), "{kind:?}");
            others.launcher.lock().is_failing = false;
            assert_eq!(get(&kvs, "key"), Some(value.into()), "{kind:?}");
        }
    }
}

#[test]
fn after_a_failed_barrier_all_later_ones_fail() {
    let (others, kvs) = InMemory::start(Kind::ByRank);
    others.launcher.lock().is_failing = true;
    assert_eq!(barrier(&kvs).unwrap_err().message, "a rank has died");
    others.launcher.lock().is_failing = false;
    assert_eq!(barrier(&kvs).unwrap_err().message, "a rank has died");
}

#[test]
fn listing_reads_every_barrier_or_says_that_it_cannot() {
    let (others, kvs) = InMemory::start(Kind::ByRank);
    for key in ["first", "second"] {
        others.put(7, key, "value");
        barrier(&kvs).unwrap();
    }
    let mut keys = kvs.keys().unwrap();
    keys.sort();
    assert_eq!(keys, [&b"first"[..], b"second"]);
    assert!(InMemory::start(Kind::ByKey).1.keys().unwrap_err().message.contains("cannot list them"));
}
