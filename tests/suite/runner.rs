//! Collects the tests and runs them. A test that lacks something on this machine is reported as ignored.

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use crate::harness::{Missing, Test};

pub struct Case {
    pub path: &'static str,
    pub body: fn() -> Test,
}

inventory::collect!(Case);

/// Defines tests whose bodies use `?` on whatever may be missing from the machine.
macro_rules! tests {
    ($($(#[$attribute:meta])* fn $name:ident() $body:block)*) => {$(
        $(#[$attribute])*
        fn $name() -> $crate::harness::Test {
            $body;
            Ok(())
        }
        inventory::submit! {
            $crate::runner::Case { path: concat!(module_path!(), "::", stringify!($name)), body: $name }
        }
    )*};
}

pub fn run_all() -> ! {
    let mut arguments = Arguments::from_args();
    if arguments.test_threads.is_none() {
        arguments.test_threads = Some(thread_count());
    }
    let mut trials = Vec::new();
    for case in inventory::iter::<Case> {
        let name = case.path.trim_start_matches("suite::");
        trials.push(Trial::ignorable_test(name, || run_one(case)));
    }
    trials.sort_by(|a, b| a.name().cmp(b.name()));
    libtest_mimic::run(&arguments, trials).exit()
}

fn thread_count() -> usize {
    match std::env::var("RUST_TEST_THREADS") {
        Ok(count) => count.parse().expect("RUST_TEST_THREADS is a number"),
        // Many tests only wait for a stall report or a timeout.
        Err(_) => std::thread::available_parallelism().unwrap().get() * 2,
    }
}

fn run_one(case: &Case) -> Result<Completion, Failed> {
    let Err(Missing(what)) = (case.body)() else {
        return Ok(Completion::Completed);
    };
    // No registry has Flux, so CI cannot install it.
    if std::env::var("CI").as_deref() == Ok("true") && what != "flux" {
        return Err(format!("{what} is missing, which CI does not allow").into());
    }
    Ok(Completion::ignored_with(format!("{what} is missing")))
}
