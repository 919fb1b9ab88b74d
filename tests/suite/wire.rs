//! The wire back end against servers that misbehave, which are stand-ins on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::harness::{Job, Launcher, Missing, Outcome, Placement, client, scratch};

/// Runs a client against a server of one rank that keeps one value. `twist` may replace a reply; an
/// empty one hangs up.
fn served(twist: impl Fn(&str, &str) -> Option<String> + Send + 'static) -> Result<Outcome, Missing> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect =
        format!("exec 9<>/dev/tcp/127.0.0.1/{}; exec \"$0\"", listener.local_addr().unwrap().port());
    std::thread::spawn(move || {
        let (mut stream, mut value) = (listener.accept().unwrap().0, String::new());
        for request in BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok) {
            let command = request["cmd=".len()..].split(' ').next().unwrap();
            let reply = match command {
                "init" => "cmd=response_to_init pmi_version=1 pmi_subversion=2".to_owned(),
                "get_maxes" => "cmd=maxes vallen_max=1024 kvsname_max=256 keylen_max=64".to_owned(),
                "get_my_kvsname" => "cmd=my_kvsname kvsname=\u{192}job".to_owned(),
                "get_appnum" => "cmd=appnum appnum=-1".to_owned(),
                "get_universe_size" => "cmd=universe_size size=-1".to_owned(),
                "put" => {
                    value = request.split_once(" value=").unwrap().1.to_owned();
                    "cmd=put_result rc=0".to_owned()
                }
                "get" if request.ends_with("mapping") => {
                    "cmd=get_result rc=0 value=(vector,[(0,2,1)]x2)".to_owned()
                }
                "get" if request.ends_with("key=0") => format!("cmd=get_result rc=0 value={value}"),
                "get" => "cmd=get_result rc=1 msg=not_found value=unknown".to_owned(),
                "barrier_in" => "cmd=barrier_out".to_owned(),
                _ => "cmd=finalize_ack".to_owned(),
            };
            let reply = twist(command, &reply).unwrap_or(reply);
            if reply.is_empty() || writeln!(stream, "{reply}").is_err() {
                return;
            }
        }
    });
    Job::alone().env("PMI_FD", "9").env("PMI_RANK", "0").env("PMI_SIZE", "1").run(&[
        "bash",
        "-c",
        &connect,
        &client("flux_replay"),
    ])
}

fn replacing(command: &'static str, reply: String) -> Result<Outcome, Missing> {
    served(move |asked, _| (asked == command).then(|| reply.clone()))
}

tests!(
    fn servers_oddities_are_absorbed() {
        let outcome = served(|command, reply| (command == "get").then(|| format!("{reply} found=TRUE")))?;
        outcome.all_ok().is_quiet().prints("mapping (vector,(0,1,1))\n");
    }

    fn a_server_that_hangs_up_or_talks_nonsense_gives_an_error() {
        replacing("barrier_in", String::new())?.exits(99).says("hung up before it sent barrier_out");
        replacing("init", "HTTP/1.1 400 Bad Request".into())?
            .exits(99)
            .says("sent \"HTTP/1.1 400 Bad Request\" where response_to_init was due");
        replacing("init", "cmd=response_to_init rc=-1".into())?.exits(99).says("refused init");
        replacing("get_maxes", "cmd=maxes keylen_max=0".into())?.exits(99).says("leave no room");
        replacing("put", "cmd=put_result rc=1".into())?.exits(99).says("refused the put of \"0\"");
        replacing("barrier_in", "cmd=barrier_out rc=-1".into())?.exits(99).says("refused barrier_in");
        replacing("get", "x".repeat(3 << 20))?.exits(99).says("longer than the limit");
    }

    fn a_pmi_fd_that_is_no_socket_is_never_written_to() {
        let (_guard, folder) = scratch();
        let job = Job::alone().env("PMI_FD", "9").env("PMI_RANK", "0");
        let with_file = ["sh", "-c", &format!("exec \"$0\" 9>{folder}/precious"), &client("flux_replay")];
        job.clone().env("PMI_SIZE", "1").run(&with_file)?.all_ok().says("PMI_FD=9 is not a socket");
        job.clone()
            .env("PMI_SIZE", "4")
            .run(&with_file)?
            .exits(99)
            .says("PMI_FD=9 is not a socket")
            .says("PMI_RANK=0, PMI_SIZE=4");
        assert_eq!(std::fs::read(format!("{folder}/precious")).unwrap(), b"");
        job.env("PMI_SIZE", "4").run(&[&client("flux_replay")])?.exits(99).says("PMI_FD=9 is not open");
    }

    fn a_program_that_a_rank_executes_cannot_speak_for_it() {
        let nested = format!("! {}", client("flux_replay"));
        Launcher::Hydra
            .with(Placement::ONE_NODE)
            .run(&[&client("features"), "shell", &nested])?
            .all_ok()
            .says("is not open");
    }

    fn a_mapping_that_does_not_fit_is_absent() {
        let job = Launcher::Hydra.with(Placement::CYCLIC).env("PMISHIM_VALUE_MAX", "24");
        job.run(&[&client("features"), "no-mapping"])?.all_ok();
    }
);
