//! What /proc says about real processes in each state.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use pmishim::observe::inspect::{self, Activity, State};
use rustix::process::{Pid, Signal};
use rustix::thread::Uid;

use crate::harness::{PMISHIM, client, existing, output_of, root, scratch};

/// A shell command, in a folder that has a FIFO named `fifo`. `$STATES` is `tests/c/states.c`.
struct Subject {
    child: Child,
    folder: String,
    _guard: tempfile::TempDir,
}

impl Subject {
    fn start(script: &str) -> Self {
        let (_guard, folder) = scratch();
        output_of(Command::new("mkfifo").arg(format!("{folder}/fifo")));
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(&folder).process_group(0);
        command.env("STATES", client("states")).env("COMMAND", PMISHIM);
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
        Self { child, folder, _guard }
    }

    /// Waits for the state, in which `FOLDER` stands for the folder.
    #[track_caller]
    fn reaches(&self, state: &str) -> Activity {
        let state = state.replace("FOLDER", &self.folder);
        let start = Instant::now();
        loop {
            match inspect::activity(self.child.id()) {
                Some(activity) if activity.state.to_string() == state => return activity,
                other => {
                    assert!(start.elapsed() < Duration::from_secs(20), "expected {state}, not {other:?}")
                }
            }
        }
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        _ = rustix::process::kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        _ = self.child.wait();
    }
}

const OPENING_FIFO: &str = r#"blocked in openat("FOLDER/fifo")"#;

/// Inspects `pid` from a thread that belongs to another user, as do the threads that it starts.
fn as_another_user(pid: u32) -> Option<Activity> {
    let thread = std::thread::spawn(move || {
        rustix::thread::set_thread_uid(Uid::from_raw(65534)).unwrap();
        inspect::activity(pid)
    });
    thread.join().unwrap()
}

tests!(
    fn each_state_is_named() {
        for (mode, state) in [
            ("sleep", "sleeping"),
            ("compute", "computing"),
            ("compute-in-thread", "computing"),
            ("open fifo", OPENING_FIFO),
            ("open-in-thread ./fifo", OPENING_FIFO),
            ("idle-child $PWD/fifo", OPENING_FIFO),
            ("read fifo", r#"blocked in read("FOLDER/fifo")"#),
            ("join", "waiting for a lock or another thread"),
            ("flock lock", r#"waiting for a lock on "FOLDER/lock""#),
            ("connect socket", r#"blocked in connect(Unix socket "socket")"#),
            ("dlopen ./fifo", r#"still loading libraries, blocked in openat("FOLDER/fifo")"#),
            ("stop", "stopped by a signal"),
            ("crash", "killed by SIGSEGV"),
            ("exit", "exited with status 3"),
        ] {
            let subject = Subject::start(&format!("exec $STATES {mode}"));
            assert_eq!(subject.reaches(state).pid, subject.child.id(), "{mode}");
        }
        Subject::start("exit 0").reaches("exited with status 0");
        Subject::start("exec $STATES debugged").reaches("stopped in a debugger (states)");
        Subject::start("LD_PRELOAD=$PWD/fifo exec $STATES sleep")
            .reaches(&format!("still loading libraries, {OPENING_FIFO}"));
    }

    fn a_socket_is_named_by_its_peer() {
        for call in ["recv", "poll"] {
            let mut subject = Subject::start(&format!("exec $STATES {call}"));
            let port = BufReader::new(subject.child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
            subject.reaches(&format!("blocked in {call}(TCP socket to 127.0.0.1:{port})"));
        }
    }

    fn the_culprit_is_found_below_scripts_and_wrappers() {
        for script in [
            "$STATES open fifo; true",
            "$STATES open fifo | cat",
            "sleep 60 & $STATES open fifo; true",
            "$STATES open fifo & wait",
            "answer=$($STATES open fifo)",
            "exec timeout --foreground 60 $STATES open fifo",
            "exec $COMMAND run -- $STATES open fifo",
            "$COMMAND run -- sh -c '$STATES open fifo; true'; true",
        ] {
            let subject = Subject::start(script);
            let activity = subject.reaches(OPENING_FIFO);
            assert_eq!(activity.command, client("states"), "{script}");
            assert_ne!(activity.pid, subject.child.id(), "{script}");
        }
    }

    fn names_stay_text() {
        let name = "a\u{1b}[2J\n\u{9b}\u{202e}) Z";
        let script = format!("mv fifo '{name}'; ln -s $STATES '{name}x'; exec './{name}x' open '{name}'");
        let shown = r"a\x1b[2J\n\u{9b}\u{202e}) Z";
        let activity = Subject::start(&script).reaches(&format!("blocked in openat(\"FOLDER/{shown}\")"));
        assert_eq!(activity.command, format!("./{shown}x"));

        Subject::start("ln -s $STATES ') 1 2'; exec './) 1 2' exit").reaches("exited with status 3");
    }

    fn names_need_not_be_utf_8() {
        let start = |mode: &str| {
            let program =
                r#"name=$(printf 'a:\377'); cp $STATES "$name"; export NAME="$name"; exec "./$name""#;
            Subject::start(&format!("{program} {mode}"))
        };
        assert_eq!(start("open fifo").reaches(OPENING_FIFO).command, "./a:\u{fffd}");
        start("dlopen ./fifo").reaches(&format!("still loading libraries, {OPENING_FIFO}"));
        start("debugged").reaches("stopped in a debugger (a:\u{fffd})");
        assert_eq!(start("exit").reaches("exited with status 3").command, "a:\u{fffd}");
    }

    fn ranks_with_one_cause_are_equal_and_keep_their_order() {
        let mut subject =
            Subject::start("for rank in $(seq 128); do $STATES open fifo & echo $!; done; wait");
        let mut pids = Vec::new();
        for line in BufReader::new(subject.child.stdout.take().unwrap()).lines().take(128) {
            pids.push(line.unwrap().parse().unwrap());
        }
        let expected = subject.reaches(OPENING_FIFO).state;
        pids.insert(5, u32::MAX);

        let start = Instant::now();
        let mut activities = inspect::activities(&pids);
        while activities.iter().flatten().filter(|activity| activity.state == expected).count() < 128 {
            assert!(start.elapsed() < Duration::from_secs(20), "{activities:?}");
            activities = inspect::activities(&pids);
        }
        for (pid, activity) in pids.into_iter().zip(activities) {
            assert_eq!(activity.map_or(u32::MAX, |activity| activity.pid), pid);
        }
    }

    fn a_lost_file_server_is_named_and_holds_up_no_other_answer() {
        root()?;
        existing("/dev/fuse".to_owned())?;
        let start =
            |mode| Subject::start(&format!("mkdir mount; exec {} mount {mode}", client("hung_mount")));
        let in_lookup = start("lookup");
        let expected = in_lookup.reaches(r#"blocked in openat("FOLDER/mount/mesh.dat")"#);

        // To read the path from this one's memory blocks us too, so only its short name is known.
        let in_page_fault = start("fault");
        let since = Instant::now();
        while inspect::activity(in_page_fault.child.id()).is_none_or(|seen| seen.command != "hung_mount") {
            assert!(since.elapsed() < Duration::from_secs(20), "it never hung");
        }
        let activities = inspect::activities(&[in_page_fault.child.id(), in_lookup.child.id()]);
        assert!(matches!(activities[0].as_ref().unwrap().state, State::InKernel(None) | State::Waiting));
        assert_eq!(activities[1], Some(expected));
    }

    fn of_another_users_process_less_is_said() {
        root()?;
        for (mode, state, state_for_others) in [
            ("open fifo", OPENING_FIFO, State::Waiting),
            ("exit", "exited with status 3", State::Exited(None)),
            ("stop", "stopped by a signal", State::Stopped),
        ] {
            let subject = Subject::start(&format!("exec $STATES {mode}"));
            subject.reaches(state);
            assert_eq!(as_another_user(subject.child.id()).unwrap().state, state_for_others);
        }
    }
);
