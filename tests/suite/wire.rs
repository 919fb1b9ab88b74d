//! The wire back end against servers that misbehave, which are stand-ins on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use crate::harness::{Job, Launcher, Missing, Outcome, PMISHIM, Placement, client, on_path, scratch};
use crate::run_protocol::RAW_CLIENT;

/// A server that keeps one value. Like Flux, it refuses each block of a spawn.
#[derive(Default)]
struct Server {
    value: String,
    /// A command, and what to send in place of its reply. To send nothing is to hang up.
    replaced: Option<(&'static str, String)>,
    /// What follows the value in the reply to a get.
    get_trailer: &'static str,
}

impl Server {
    fn replacing(command: &'static str, reply: &str) -> Self {
        Self { replaced: Some((command, reply.to_owned())), ..Self::default() }
    }

    /// Runs `command` as rank 0 of `size`, with this server on `PMI_FD`.
    fn run(self, size: &str, command: &[&str]) -> Result<Outcome, Missing> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || self.serve(listener.accept().unwrap().0));
        let connect = format!("exec 9<>/dev/tcp/127.0.0.1/{port}; exec \"$@\"");
        let job = Job::alone().env("PMI_FD", "9").env("PMI_RANK", "0").env("PMI_SIZE", size).time_limit(15);
        job.run(&[&["bash", "-c", &connect, "bash"], command].concat())
    }

    fn serve(mut self, mut stream: TcpStream) {
        let requests = BufReader::new(stream.try_clone().unwrap());
        for request in requests.lines().map_while(Result::ok) {
            let command = match request.strip_prefix("cmd=") {
                Some(rest) => rest.split(' ').next().unwrap(),
                None if request == "endcmd" => "spawn",
                None => continue,
            };
            let reply = match &self.replaced {
                Some((replaced, reply)) if *replaced == command => reply.clone(),
                _ => self.usual_reply(command, &request) + "\n",
            };
            if reply.is_empty() || stream.write_all(reply.as_bytes()).is_err() {
                return;
            }
        }
    }

    fn usual_reply(&mut self, command: &str, request: &str) -> String {
        let trailer = self.get_trailer;
        match command {
            "init" => "cmd=response_to_init pmi_version=1 pmi_subversion=2".to_owned(),
            "get_maxes" => "cmd=maxes vallen_max=1024 kvsname_max=256 keylen_max=64".to_owned(),
            "get_my_kvsname" => "cmd=my_kvsname kvsname=\u{192}job".to_owned(),
            "get_appnum" => "cmd=appnum appnum=-1".to_owned(),
            "get_universe_size" => "cmd=universe_size size=-1".to_owned(),
            "put" => {
                self.value = request.split_once(" value=").unwrap().1.to_owned();
                "cmd=put_result rc=0".to_owned()
            }
            "get" if request.ends_with("mapping") => {
                format!("cmd=get_result rc=0 value=(vector,[(0,2,1)]x2){trailer}")
            }
            "get" if request.ends_with("key=0") => {
                format!("cmd=get_result rc=0 value={}{trailer}", self.value)
            }
            "get" => format!("cmd=get_result rc=1 msg=not_found value=unknown{trailer}"),
            "barrier_in" => "cmd=barrier_out".to_owned(),
            "spawn" => "cmd=spawn_result rc=-1".to_owned(),
            _ => "cmd=finalize_ack".to_owned(),
        }
    }
}

fn replay_with(command: &'static str, reply: &str) -> Result<Outcome, Missing> {
    Server::replacing(command, reply).run("1", &[&client("flux_replay")])
}

/// How many gets rank 0 sends to Hydra in so many rounds that each put a key again.
fn gets_in(rounds: &str) -> Result<usize, Missing> {
    let trace_rank_0 =
        "[ $PMI_RANK = 0 ] || exec \"$@\"; strace -f -o calls \"$@\" && grep -c 'cmd=get ' calls >&2";
    let job = Launcher::Hydra.with(Placement::Blocks(&[2]));
    let outcome = job.run(&["sh", "-c", trace_rank_0, "sh", &client("features"), "put-again", rounds])?;
    Ok(outcome.all_ok().stderr.trim().parse().unwrap())
}

tests!(
    fn servers_oddities_are_absorbed() {
        let server = Server { get_trailer: " found=TRUE", ..Server::default() };
        let outcome = server.run("1", &[&client("flux_replay")])?;
        outcome.all_ok().is_quiet().prints("mapping (vector,(0,1,1))\n");
    }

    fn a_server_that_hangs_up_or_talks_nonsense_gives_an_error() {
        replay_with("barrier_in", "")?.exits(99).says("hung up before it sent barrier_out");
        replay_with("init", "HTTP/1.1 400 Bad Request\n")?
            .exits(99)
            .says("sent \"HTTP/1.1 400 Bad Request\" where response_to_init was due");
        replay_with("init", "cmd=response_to_init rc=-1\n")?.exits(99).says("refused init");
        replay_with("get_maxes", "cmd=maxes keylen_max=0\n")?.exits(99).says("leave no room");
        replay_with("put", "cmd=put_result rc=1\n")?.exits(99).says("refused the put of \"0\"");
        replay_with("barrier_in", "cmd=barrier_out rc=-1\n")?.exits(99).says("refused barrier_in");
        replay_with("get", &"x".repeat(3 << 20))?.exits(99).says("longer than the limit");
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

    fn a_refusal_of_each_block_of_a_spawn_leaves_the_connection_usable() {
        Server::default().run("1", &[&client("features"), "no-spawn"])?.all_ok().says("refused spawn");
    }

    /// Slurm's, when it cannot forward the spawn: six columns for the length, and no newline.
    fn a_refusal_of_a_spawn_in_pmi2_framing_is_a_failure_and_no_hang() {
        let body = "cmd=spawn-response;rc=-1;errmsg=spawn failed;";
        let server = Server::replacing("spawn", &format!("{:<6}{body}", body.len()));
        server.run("1", &[&client("features"), "spawn-with", "word"])?.all_ok().prints("spawn gave -1\n");
    }

    fn a_job_name_that_is_not_ascii_passes_through_run() {
        let script = format!("{RAW_CLIENT} ask cmd=get_my_kvsname; echo \"$reply\"; ask cmd=finalize");
        let outcome = Server::default().run("1", &[PMISHIM, "run", "--serve=pmi", "bash", "-c", &script])?;
        outcome.exits(0).prints(" kvsname=\u{192}job\n");
    }

    fn without_a_mapping_the_clique_is_this_rank_alone() {
        let server = Server::replacing("get", "cmd=get_result rc=1\n");
        server.run("4", &[&client("features"), "clique"])?.exits(0).prints("clique: 0\nok 0/4\n");
    }

    fn gets_grow_linearly_when_a_key_is_put_again_in_every_round() {
        on_path("strace")?;
        let few = gets_in("10")?;
        let many = gets_in("100")?;
        assert!(few >= 10 && many <= 15 * few, "{few} gets in 10 rounds, but {many} in 100");
    }

    fn a_node_asks_for_a_key_about_once() {
        on_path("strace")?;
        let count_gets = "strace -f -o calls.$PMI_RANK \"$@\" && grep -c 'cmd=get ' calls.$PMI_RANK >&2";
        let job = Launcher::Hydra.with(Placement::Blocks(&[6]));
        let outcome = job.run(&["sh", "-c", count_gets, "sh", &client("bench"), "all", "50"])?;
        let gets: u32 = outcome.exits(0).stderr.lines().map(|count| count.parse::<u32>().unwrap()).sum();
        // Each rank alone would ask for 250 of the 300.
        outcome.check((300..750).contains(&gets), "less than half of 1,500 gets");
    }

    fn shared_answers_stay_right_when_keys_are_put_again() {
        for launcher in [Launcher::Hydra, Launcher::SlurmWire, Launcher::SlurmLibpmi2] {
            launcher.with(Placement::UNEVEN).run(&[&client("rounds"), "6"])?.all_ok().is_quiet();
        }
    }

    fn no_answer_passes_from_one_session_to_another() {
        Launcher::SlurmLibpmi.with(Placement::Blocks(&[3])).run(&[&client("uneven_sessions")])?.all_ok();
    }

    fn a_mapping_that_does_not_fit_is_absent() {
        let job = Launcher::Hydra.with(Placement::CYCLIC).env("PMISHIM_VALUE_MAX", "24");
        job.run(&[&client("features"), "no-mapping"])?.all_ok();
    }
);
